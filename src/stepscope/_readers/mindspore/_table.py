"""The named columns of a CSV file, as its profiler wrote it or as a spreadsheet saved it."""

import csv
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import NamedTuple

from stepscope._readers.mindspore._numbers import Notation, readings
from stepscope._readers.mindspore._text import Source, require_fields

Columns = Mapping[str, int | None]  # each name, with the position that stands in for it, if any

_DELIMITERS = ",;\t"
_MAX_TITLE_LINES = 50
_FIXED_COLUMNS = 9  # after these, a step trace has stream columns that a row may lack
_SUMMARY = re.compile(r"(grand |sub)?totals?:?|(sum|average|avg|mean):?", re.IGNORECASE)


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


class Table:
    """Iterates over the cells of `columns`, without the blank rows and those that sum up others."""

    def __init__(self, source: Source, columns: Columns) -> None:
        self._source = source
        lines = source.lines()
        top = list(islice(lines, _MAX_TITLE_LINES + 1))
        header = _find_header(top, columns)
        source.line = header.line
        positions = _positions(header.names, columns)
        width = min(len(header.names), _FIXED_COLUMNS)
        reader = csv.reader(
            chain(top[header.line :], lines), delimiter=header.delimiter, skipinitialspace=True
        )
        self._rows: list[tuple[int, list[str]]] = []
        marks: set[str] = set()
        for row in reader:
            source.line = header.line + reader.line_num
            cells = [cell.strip() for cell in row]
            if not (label := next(filter(None, cells), "")) or _SUMMARY.fullmatch(label):
                continue
            width = width if self._rows else min(width, len(cells))
            require_fields(cells, max(width, max(positions) + 1))
            if any(cells[len(header.names) :]):
                raise ValueError(
                    f"found {len(cells)} fields under {len(header.names)} names; put a value that "
                    f"holds {header.delimiter!r} in quotes"
                )
            self._rows.append((source.line, [cells[position] for position in positions]))
            marks.update(_decimal_marks(cells))
        if not self._rows:
            raise ValueError("the table has no rows")
        self.notation = Notation(marks.pop() if len(marks) == 1 else None, header.delimiter)

    def __iter__(self) -> Iterator[list[str]]:
        for line, cells in self._rows:
            self._source.line = line
            yield cells


def _find_header(top: list[str], columns: Columns) -> _Header:
    """The first of the lines with the most of the columns' names, or else with other names."""

    def fit(header: _Header) -> tuple[int, bool]:
        known = sum(name in header.names for name in columns)
        return known, len(header.names) > 1 and all(name[:1].isalpha() for name in header.names)

    headers = [
        _Header(line, delimiter, _names(text, delimiter))
        for line, text in enumerate(top, start=1)
        if text.strip()
        for delimiter in _DELIMITERS
    ]
    if not headers:
        raise ValueError("the file is empty")
    return max(headers, key=fit)


def _names(line: str, delimiter: str) -> list[str]:
    [cells] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return ["_".join(cell.lower().split()) for cell in cells]


def _positions(names: list[str], columns: Columns) -> list[int]:
    """A column under another name is at its usual position, unless the header shows a move."""
    if twice := next((name for name in columns if names.count(name) > 1), None):
        raise ValueError(f"the header has two columns {twice}; remove one")
    found = {name: names.index(name) for name in columns if name in names}
    named = {position for position, name in enumerate(names) if name[:1].isalpha()}
    is_in_order = 0 in named and all(columns[name] == at for name, at in found.items())
    for name, usual in columns.items():
        if name not in found:
            if usual is None or usual not in named or not is_in_order:
                raise ValueError(f"the header has no column {name}")
            found[name] = usual
    return [found[name] for name in columns]


def _decimal_marks(cells: list[str]) -> Iterator[str]:
    """Of the numbers that can be read in one way only."""
    for cell in cells:
        if ("." in cell or "," in cell) and len(marks := readings(cell)) == 1:
            yield from marks
