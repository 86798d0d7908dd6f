"""A profile's file as lines, words or JSON, with the line number that a warning needs."""

import csv
import json
import logging
import reprlib
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, TypeVar

from stepscope._readers.mindspore._numbers import readings

T = TypeVar("T")
Warn = Callable[[str], None]

MAX_FILE_BYTES = 2**30
CUT_SHORT = "the file may be cut short"
_NOT_UTF_8 = "not UTF-8 text (it may be UTF-16, or compressed); save it as UTF-8"


def log_warning(message: str) -> None:
    logging.getLogger("stepscope").warning("%s", message)


class Source:
    """An open file that knows which line is being looked at."""

    def __init__(self, file: TextIO, note: Warn) -> None:
        self._file = file
        self._json_text = ""
        self.note = note  # for a file that is used, though it is not whole
        self.line = 0
        self.ends_mid_line = False

    def lines(self) -> Iterator[str]:
        for line, text in enumerate(self._file, start=1):
            self.line, self.ends_mid_line = line, not text.endswith("\n")
            if "\0" in text:  # UTF-16 decodes to these
                raise ValueError(_NOT_UTF_8)
            yield text

    def words(self) -> Iterator[list[str]]:
        """The fields of each line below the title, if there is one."""
        rows = filter(None, map(_fields, self.lines()))
        title = None
        for fields in rows:
            if readings(fields[0]) or (len(fields) > 2 and all(map(readings, fields[1:3]))):
                return chain([fields], rows)
            title = fields
        if title:
            raise ValueError(f"expected lines of numbers, found {reprlib.repr(' '.join(title))}")
        return rows

    def json(self) -> dict[str, Any]:
        self._json_text = "".join(self.lines())
        self.line = 1
        try:
            return expect(json.loads(self._json_text), dict)
        except json.JSONDecodeError as error:
            self.line = error.lineno
            raise ValueError(f"not JSON: {error.msg}") from error

    def member(self, parent: dict[str, Any], key: str) -> Any:
        """A value of the JSON document; later faults are reported at the line of its key."""
        if key not in parent:
            raise ValueError(f"{key} is missing")
        self.line = self._json_text.count("\n", 0, max(self._json_text.find(f'"{key}"'), 0)) + 1
        return parent[key]


def _fields(line: str) -> list[str]:
    """Split at blanks, or as a spreadsheet saves them."""
    words = line.split()
    if words and (delimiter := next((mark for mark in ";," if mark in words[0]), None)):
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter)) if cell]
    return words


def parse(path: Path, parser: Callable[[Source], T], warn: Warn) -> T | None:
    """What `parser` makes of the file, or None and a warning if it raises `ValueError`."""
    # Real files hold JSON in cells that pass the csv module's default limit.
    cell_limit = csv.field_size_limit(MAX_FILE_BYTES)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            fault = f": larger than {MAX_FILE_BYTES >> 20} MiB"
        elif not path.is_file():
            fault = ": not a regular file"
        else:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                source = Source(file, lambda note: warn(f"{path}: {note}"))
                return parser(source)
    except (ValueError, csv.Error, RecursionError) as error:
        fault = f", line {source.line or 1}: {error}"
    except OSError as error:
        fault = f": {error.strerror}"
    finally:
        csv.field_size_limit(cell_limit)
    warn(f"{path}{fault}; the file is ignored")
    return None


def expect(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        name = "an object" if kind is dict else "a list"
        raise ValueError(f"expected {name}, found {reprlib.repr(value)}")
    return value


def json_cell(text: str, kind: type[T]) -> T:
    try:
        return expect(json.loads(text), kind)
    except json.JSONDecodeError:
        raise ValueError(f"expected JSON, found {reprlib.repr(text)}") from None


def require_fields(fields: list[str], count: int) -> None:
    if len(fields) < count:
        raise ValueError(f"expected {count} fields, found {len(fields)}; {CUT_SHORT}")
