"""Finds stored runs, and reads their manifests."""

import itertools
import json
import os
from pathlib import Path

from stepscope._errors import InputError
from stepscope._readers import lines
from stepscope._runtime import settings
from stepscope_exporters._layout import DEFAULT_ROOT, FORMAT_VERSION, MANIFEST, run_folder

_MAX_MANIFEST_BYTES = 1 << 16
_MANIFESTS = (MANIFEST, MANIFEST + lines.GZIPPED)
_PROCESS = "*-*-" + "[0-9a-f]" * 6  # its host, pid and id
_SIGNS_OF_A_RUN = (*_MANIFESTS, f"metrics-{_PROCESS}*.jsonl*", f"traces-{_PROCESS}*.jsonl*")


def store_root() -> Path:
    return Path(settings.DIR.get() or DEFAULT_ROOT)


def is_run_folder(path: Path) -> bool:
    return os.path.isdir(path) and any(any(path.glob(sign)) for sign in _SIGNS_OF_A_RUN)


def stored_runs(root: Path) -> list[Path]:
    """Oldest first, by their last write. The root may also be a job's folder, or a run's own."""
    folders = _runs_in(root) or _runs_in(root / DEFAULT_ROOT) or [root] * is_run_folder(root)
    return sorted(
        folders, key=lambda run: max(file.stat().st_mtime for file in run.glob("*.json*"))
    )


def find_run(name_or_folder: str | None) -> Path:
    """The folder of the run with this name or at this path; by default, of the latest."""
    root, advice = store_root(), "record one with `stepscope run train.py`"
    if name_or_folder is not None:
        stored, given = run_folder(root, name_or_folder), Path(name_or_folder)
        if found := next(filter(is_run_folder, (stored, given)), None):
            return found
        if os.path.isfile(given):
            raise InputError(f"{given} is a file, but a run is a folder; give that, unpacked")
        if not os.path.isdir(given):
            raise InputError(f"no run named {name_or_folder!r} in {root}; try `stepscope list`")
        root, advice = given, f"a run's folder has {MANIFEST} and metrics-*.jsonl"
    if runs := stored_runs(root):
        return runs[-1]
    raise InputError(f"no runs in {root}; {runs_nearby(root) or advice}")


def runs_nearby(root: Path) -> str:
    """Says where, if there are some further down, or in the store of a folder beside it."""
    beside = [f"*/{DEFAULT_ROOT}/*/{MANIFEST}"] * (root.name == DEFAULT_ROOT)
    found = itertools.chain(
        root.glob(f"*/*/{MANIFEST}"), root.glob(f"*/*/*/{MANIFEST}"), *map(root.parent.glob, beside)
    )
    return next((f"there are some in {path.parents[1]}" for path in found), "")


def run_name(folder: Path) -> str:
    """Refuses a run that this version cannot read."""
    if not (path := next(filter(os.path.isfile, map(folder.joinpath, _MANIFESTS)), None)):
        raise InputError(f"{folder / MANIFEST} is missing. {_how_to_mend(folder)}")
    try:
        with lines.open_stored(path) as file:
            manifest = json.loads(lines.as_text(file.read(_MAX_MANIFEST_BYTES)))
        newer, name = manifest["format"] > FORMAT_VERSION, str(manifest["run"])
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is damaged: {lines.NOT_UTF8}") from error
    except (*lines.WRONG_SHAPE, *lines.BAD_GZIP) as error:
        cause = "it does not give a format and a run, in UTF-8 JSON"
        raise InputError(f"{path} is damaged: {cause}. {_how_to_mend(folder)}") from error
    if newer:
        raise InputError(
            f"{path} has format {manifest['format']}, but this stepscope reads up to format "
            f"{FORMAT_VERSION}; upgrade stepscope"
        )
    return name


def _runs_in(root: Path) -> list[Path]:
    return [*filter(is_run_folder, root.glob("*"))]


def _how_to_mend(folder: Path) -> str:
    manifest = json.dumps({"format": FORMAT_VERSION, "run": folder.resolve().name})
    return f"Copy it again with the run's other files, or write it anew: {manifest}"
