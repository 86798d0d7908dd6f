"""Gives each export request of a stored run once, however many of its files hold it."""

import bisect
import contextlib
import json
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from stepscope._readers import lines, otlp
from stepscope._readers.lines import GZIPPED, Lines
from stepscope._readers.otlp import Request, Writer
from stepscope_exporters._layout import signal_files, tail_file

T = TypeVar("T")

Parse = Callable[[Request], Iterable[T]]
_UNUSABLE = (OSError, *lines.WRONG_SHAPE, *lines.BAD_GZIP)


@dataclass(frozen=True)
class Tail(Generic[T]):
    written: float
    writers: set[Writer]
    news: list[T]  # what it adds to the lines read
    is_ahead: bool = False  # of them, so that some are missing


@dataclass
class _Past:
    """Of one writer. It grows by eight bytes for a line of some ten thousand."""

    digests: "array[int]" = field(default_factory=lambda: array("q"))  # sorted
    latest: int = 0

    def add(self, stamp: otlp.Stamp) -> bool:
        """Whether it is new."""
        place = bisect.bisect_left(self.digests, stamp.digest)
        if place < len(self.digests) and self.digests[place] == stamp.digest:
            return False
        self.digests.insert(place, stamp.digest)
        self.latest = max(self.latest, stamp.time)
        return True


class Requests:
    """Of `metrics` or of `traces`. Each read of a file goes on from the last."""

    def __init__(self, folder: Path, signal: str, warn: Callable[[str], object]) -> None:
        self.writers: dict[Path, set[Writer]] = defaultdict(set)  # of what was read in each file
        self._folder, self._signal, self._warn = folder, signal, warn
        self._files: dict[Path, Lines] = {}
        self._pasts: dict[Writer, _Past] = defaultdict(_Past)

    def paths(self) -> list[Path]:
        """The files that there are now."""
        gzipped = sorted(self._folder.glob(f"{self._signal}-*.jsonl{GZIPPED}"))
        return signal_files(self._folder, self._signal) + gzipped

    def count_lines(self) -> int:
        return sum(Lines(path, self._warn).count() for path in self.paths())

    def read(self, path: Path, parse: Parse[T], among_many: bool = False) -> Iterator[list[T]]:
        """A list for each line, empty for a repeat. `among_many` that are read side by side."""

        def parse_line(line: str) -> tuple[otlp.Stamp, list[T]]:
            request = otlp.decode(line)
            return otlp.stamp(request), list(parse(request))

        writers = self.writers[path]
        file = self._files.setdefault(path, Lines(path, self._warn))
        for stamp, parsed in file.read(parse_line, among_many):
            writers.add(stamp.writer)
            yield parsed if self._pasts[stamp.writer].add(stamp) else []

    def tails(self, parse: Parse[T]) -> dict[Writer, Tail[T]]:
        """Each writer's latest. Ask for them when all files have been read."""
        tails = [tail for file in self._files.values() if (tail := self._tail(file, parse))]
        tails.sort(key=lambda tail: (tail.written, not tail.is_ahead))
        return {writer: tail for tail in tails for writer in tail.writers}

    def unread(self) -> Iterator[str]:
        """Names the files that have given nothing, unless they are copies or `warn` was told."""
        blank = [f for path, f in self._files.items() if not (self.writers[path] or f.damaged)]
        heads = [f.head() for path, f in self._files.items() if blank and self.writers[path]]
        for file in blank:
            if not (head := file.head()).strip():
                yield f"{file.path} is empty"
            elif not any(other.startswith(head) for other in heads):
                yield f"{file.path} ends within its first line"
        for path in sorted(self._folder.glob(f"{self._signal}-*.jsonl?*")):
            stem = path.name.rpartition(".jsonl")[0]
            if not any(
                path.with_name(f"{stem}.jsonl{end}") in self._files for end in ("", GZIPPED)
            ):
                yield f"{path} is left out: only .jsonl and .jsonl{GZIPPED} files are read"

    def _tail(self, file: Lines, parse: Parse[T]) -> Tail[T] | None:
        """A damaged one counts as none, and one in an old copy is behind its writer's lines."""
        plain = tail_file(file.path.with_name(file.path.name.removesuffix(GZIPPED)))
        for path in filter(os.path.exists, (plain, plain.with_name(plain.name + GZIPPED))):
            with contextlib.suppress(*_UNUSABLE), lines.open_stored(path) as stored:
                first, _, line = lines.as_text(stored.read(lines.MAX_LINE_BYTES)).partition("\n")
                head = json.loads(first)
                written, grown = float(head["time"]), file.offset - head["follows"]
                if line and grown >= 0:
                    stamp = otlp.stamp(request := otlp.decode(line))
                    # A file also grows when its line ends are converted.
                    if stamp.time >= self._pasts[stamp.writer].latest + bool(grown):
                        return Tail(written, {stamp.writer}, list(parse(request)))
                return Tail(written, self.writers[file.path], [], is_ahead=grown < 0)
        return None
