"""Finds stored runs, and reads their lines without trusting them."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from stepscope._errors import InputError
from stepscope._runtime import settings
from stepscope_exporters._layout import (
    DEFAULT_ROOT,
    FORMAT_VERSION,
    MANIFEST,
    run_folder,
    tail_file,
)

T = TypeVar("T")

MAX_LINE_BYTES = 64 << 20
MAX_DAMAGED_LINES = 100
_MAX_MANIFEST_BYTES = 1 << 16
_BUFFER_BYTES = 1 << 16  # several lines, where the default holds less than one
_WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def store_root() -> Path:
    return Path(settings.DIR.get() or DEFAULT_ROOT)


def is_run_folder(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST)


def stored_runs(root: Path) -> list[Path]:
    """Oldest first, by their last write."""
    folders = [manifest.parent for manifest in root.glob(f"*/{MANIFEST}")]
    return sorted(
        folders, key=lambda run: max(file.stat().st_mtime for file in run.glob("*.json*"))
    )


def find_run(name_or_folder: str | None) -> Path:
    """The folder of the run with this name or at this path; by default, of the latest."""
    root = store_root()
    if name_or_folder is not None:
        stored, given = run_folder(root, name_or_folder), Path(name_or_folder)
        if found := next(filter(is_run_folder, (stored, given)), None):
            return found
        if not os.path.isdir(given):
            raise InputError(f"no run named {name_or_folder!r} in {root}; try `stepscope list`")
        root = given
    if runs := stored_runs(root):
        return runs[-1]
    raise InputError(f"no runs in {root}; record one with `stepscope run train.py`")


def run_name(folder: Path) -> str:
    """Refuses a run that this version cannot read."""
    path = folder / MANIFEST
    try:
        with path.open("rb") as file:
            manifest = json.loads(file.read(_MAX_MANIFEST_BYTES))
        newer, name = manifest["format"] > FORMAT_VERSION, str(manifest["run"])
    except _WRONG_SHAPE as error:
        raise InputError(f"{path} is damaged: it does not give a format and a run") from error
    if newer:
        raise InputError(
            f"{path} has format {manifest['format']}, but this stepscope reads up to format "
            f"{FORMAT_VERSION}; upgrade stepscope"
        )
    return name


class Lines:
    """A file of JSON lines that may still be growing. Each read goes on from the last."""

    def __init__(self, path: Path, warn: Callable[[str], object]) -> None:
        self._path = path
        self._warn = warn
        self._offset = self._number = self._damaged = 0

    def read(self, parse: Callable[[bytes], Iterable[T]]) -> Iterator[list[T]]:
        """A damaged line costs only itself. A torn last one, as a kill leaves, goes unremarked."""
        if self._damaged >= MAX_DAMAGED_LINES:
            return
        with self._path.open("rb", _BUFFER_BYTES) as file:
            file.seek(self._offset)
            while line := file.readline(MAX_LINE_BYTES):
                number = self._number + 1
                if len(line) == MAX_LINE_BYTES:
                    return self._give_up(f"line {number} is over {MAX_LINE_BYTES >> 20} MiB")
                try:
                    parsed = [list(parse(line))] if line.strip() else []
                except _WRONG_SHAPE:
                    if not line.endswith(b"\n"):
                        return None
                    parsed = []
                    self._damaged += 1
                    if self._damaged == 1:
                        self._warn(f"{self._path}: line {number} is damaged, and left out")
                self._offset += len(line)
                self._number += line.endswith(b"\n")
                yield from parsed
                if self._damaged == MAX_DAMAGED_LINES:
                    return self._give_up(f"{MAX_DAMAGED_LINES} lines are damaged")
        return None

    def tail(self, parse: Callable[[bytes], Iterable[T]]) -> tuple[float, list[T]] | None:
        """When it was written, and what it adds to the lines read. A damaged one counts as none."""
        with contextlib.suppress(OSError, *_WRONG_SHAPE), tail_file(self._path).open("rb") as file:
            head, line = json.loads(file.readline(_MAX_MANIFEST_BYTES)), file.read(MAX_LINE_BYTES)
            is_next = line and head["follows"] == self._offset
            return float(head["time"]), list(parse(line)) if is_next else []
        return None

    def _give_up(self, cause: str) -> None:
        self._damaged = MAX_DAMAGED_LINES
        self._warn(f"{self._path}: {cause}, so the rest of the file is left out")
