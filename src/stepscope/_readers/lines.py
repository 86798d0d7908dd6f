"""Reads one file of JSON lines without trusting it."""

import codecs
import contextlib
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

GZIPPED = ".gz"
MAX_LINE_BYTES = 64 << 20
MAX_DAMAGED_LINES = 100
WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
BAD_GZIP = (gzip.BadGzipFile, EOFError, zlib.error)
NOT_UTF8 = "it is not UTF-8 text. If it was saved as UTF-16, convert it back"
_BUFFER_BYTES = 1 << 16  # several lines, where the default holds less than one
_HEAD_BYTES = 1 << 12  # enough for the writer and a time


@contextlib.contextmanager
def open_stored(path: Path, among_many: bool = False) -> Iterator[io.BufferedIOBase]:
    with io.BufferedReader((_Unheld if among_many else io.FileIO)(path), _BUFFER_BYTES) as file:
        yield gzip.GzipFile(fileobj=file) if path.suffix == GZIPPED else file


def as_text(stored: bytes) -> str:
    return stored.removeprefix(codecs.BOM_UTF8).decode()  # the codec `utf-8-sig` is slow


class Lines:
    """The file may still be growing. Each read goes on from the last."""

    def __init__(self, path: Path, warn: Callable[[str], object]) -> None:
        self.path = path
        self.offset = self.damaged = 0
        self._warn = warn
        self._number = 0

    def read(self, parse: Callable[[str], T], among_many: bool = False) -> Iterator[T]:
        """A damaged line costs only itself. A torn last one, as a kill leaves, goes unremarked."""
        if self.damaged >= MAX_DAMAGED_LINES:
            return
        try:
            with open_stored(self.path, among_many) as file:
                file.seek(self.offset)
                yield from self._read(file, parse)
        except BAD_GZIP as error:
            self._give_up(f"it cannot be unpacked ({error})")

    def head(self) -> bytes:
        with contextlib.suppress(*BAD_GZIP), open_stored(self.path) as file:
            return file.read(_HEAD_BYTES)
        return b""

    def count(self) -> int:
        lines = 0
        with contextlib.suppress(*BAD_GZIP), open_stored(self.path) as file:
            while chunk := file.read(_BUFFER_BYTES):
                lines += chunk.count(b"\n")
        return lines

    def _read(self, file: io.BufferedIOBase, parse: Callable[[str], T]) -> Iterator[T]:
        while self.damaged < MAX_DAMAGED_LINES and (line := file.readline(MAX_LINE_BYTES)):
            number = self._number + 1
            if len(line) == MAX_LINE_BYTES:
                return self._give_up(f"line {number} is over {MAX_LINE_BYTES >> 20} MiB")
            try:
                parsed = [] if line.isspace() else [parse(as_text(line))]
            except WRONG_SHAPE as error:
                if _is_torn(line):
                    return None
                parsed = []
                self._leave_out(number, error)
            self.offset += len(line)
            self._number += line.endswith(b"\n")
            yield from parsed
        return None

    def _leave_out(self, number: int, error: Exception) -> None:
        self.damaged += 1
        if self.damaged == 1:
            # Where the very first line is at fault, it is probably the whole file's form.
            is_text = not isinstance(error, UnicodeDecodeError)
            cause = "each line must be one export request, in UTF-8 JSON" if is_text else NOT_UTF8
            hint = f": {cause}" if number == 1 else ""
            self._warn(f"{self.path}: line {number} is damaged, and left out{hint}")
        elif self.damaged == MAX_DAMAGED_LINES:
            self._give_up(f"{MAX_DAMAGED_LINES} lines are damaged")

    def _give_up(self, cause: str) -> None:
        self.damaged = MAX_DAMAGED_LINES
        self._warn(f"{self.path}: {cause}, so the rest of the file is left out")


def _is_torn(line: bytes) -> bool:
    """Whether it has no line end, and begins an object that it does not finish."""
    if line.endswith(b"\n") or not line.startswith(b"{"):
        return False
    with contextlib.suppress(*WRONG_SHAPE):
        json.JSONDecoder().raw_decode(line.decode(errors="replace"))
        return False
    return True


class _Unheld(io.RawIOBase):
    """Open only while a block is read, since a run may have more files than a process may open."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        with io.FileIO(self._path) as file:
            file.seek(self._position)
            size = file.readinto(buffer) or 0
        self._position += size
        return size
