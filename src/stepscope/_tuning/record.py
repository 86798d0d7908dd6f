"""What one dry run did, read from its processes' events."""

import itertools
import json
import re
import signal
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from stepscope._dry_run import protocol
from stepscope._dry_run.protocol import Site
from stepscope._wording import short_paths

_ERROR = re.compile(
    r"^(?:\[rank\d+\]: )?((?:\w+\.)*\w*(?:Error|Exception)\b(?:: *\n *)?.*)", re.MULTILINE
)
_NO_MEMORY = re.compile(
    r"out of memory|MemoryError|ResourceExhausted|allocate memory|signal: Killed|SIGKILL|"
    r"insufficient shared memory",
    re.IGNORECASE,
)


class Ending(NamedTuple):
    about_to: str  # empty where the run had made its steps
    site: Site

    def __str__(self) -> str:
        return short_paths(f"{self.about_to} ({self.site.place})")


class Batch(NamedTuple):
    epoch: int
    key: int | None  # of its indices
    parts: list[list[float]]  # a number for each row


@dataclass
class Record:
    """With several ranks, the steps, passes, batches and losses are the first one's."""

    began: float = field(default_factory=time.monotonic)
    seconds: float = 0.0
    steps: list[float] = field(default_factory=list)  # when each ended
    sites: dict[str, list[Site]] = field(default_factory=lambda: defaultdict(list))
    facts: set[tuple[str, str]] = field(default_factory=set)
    targets: dict[str, str] = field(default_factory=dict)  # by the loader's name
    loaders: Counter[str] = field(default_factory=Counter)  # made, by target
    passes: dict[tuple[str, str], list[int]] = field(default_factory=lambda: defaultdict(list))
    batches: dict[str, list[Batch]] = field(default_factory=lambda: defaultdict(list))
    epoch_samples: dict[tuple[str, int], int] = field(default_factory=dict)  # of finished passes
    losses: list[float] = field(default_factory=list)
    temporary: list[tuple[str, bool]] = field(default_factory=list)
    is_instrumented: bool = False
    ending: Ending | None = None
    status: int | None = None  # if it ended by itself
    is_cut_off: bool = False
    silence: float = 0.0  # since its last step
    log: str = ""

    @property
    def longest_wait(self) -> float:
        """For a step, the first included."""
        return max(b - a for a, b in itertools.pairwise([self.began, *self.steps]))

    @property
    def has_failed(self) -> bool:
        return bool(self.status and not self.ending)

    @property
    def could_go_on(self) -> bool:
        return bool(self.ending and not self.ending.about_to)

    @property
    def cause(self) -> str:
        """Of an early end."""
        return f"it was about to {self.ending}" if self.ending else self.error

    @property
    def is_out_of_memory(self) -> bool:
        return self.status == -signal.SIGKILL or bool(_NO_MEMORY.search(self.error))

    @property
    def exceptions(self) -> list[str]:
        """In its output, without a launcher's word that a rank has failed."""
        return [
            found[:300] for found in _ERROR.findall(self.log) if "ChildFailedError" not in found
        ]

    @property
    def error(self) -> str:
        if self.status and self.status < 0:
            return f"killed by signal {-self.status}"
        last = (
            self.exceptions
            or re.findall(r"Signal \d+ \(\w+\)", self.log)
            or self.log.strip().splitlines()
        )
        return ": ".join([f"exit status {self.status}", *(line[:300] for line in last[-1:])])


class EventReader:
    def __init__(self, folder: Path) -> None:
        self.record = Record()
        self.steps: list[float] = []  # of all ranks, so far
        self.ended_at = 0.0
        self._folder = folder
        self._offsets: dict[Path, int] = defaultdict(int)
        self._events: dict[Path, list[list[Any]]] = defaultdict(list)
        self._ranks: dict[Path, int] = {}
        self._ended: set[Path] = set()

    def read(self) -> None:
        """What is new. Steps and batches join the record at the end, once the ranks are known."""
        for path in self._folder.glob(f"{protocol.EVENTS}*"):
            self.record.is_instrumented = True
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                lines = [line for line in file if line.endswith(b"\n")]
            self._offsets[path] += sum(map(len, lines))
            for line in lines:
                self._note(path, json.loads(line))

    def have_all_ended(self) -> bool:
        return self._ended.issuperset(self._ranks)

    def is_past(self, steps: int, seconds: float) -> bool:
        """Whether each rank has made those steps, and the first is that long ago."""
        has_enough = len(self.steps) >= steps * max(len(self._ranks), 1)
        return has_enough and time.monotonic() > self.steps[0] + seconds

    def finish(self) -> Record:
        self.read()
        self.record.seconds = time.monotonic() - self.record.began
        first = min(
            self._ranks, key=lambda p: (self._ranks[p], -len(self._events[p])), default=None
        )
        own = (events for p, events in self._events.items() if p == first or p not in self._ranks)
        for kind, at, *details in sorted(itertools.chain(*own), key=lambda event: event[1]):
            self._add(kind, at, details)
        return self.record

    def _note(self, path: Path, event: list[Any]) -> None:
        kind, at, *details = event
        record = self.record
        if kind == protocol.RANK:
            self._ranks[path] = details[0]
        elif kind == protocol.END:
            self._ended.add(path)
            if not record.ending:
                record.ending, self.ended_at = Ending(details[0], Site(*details[1])), at
        elif kind == protocol.SITE:
            if (site := Site(*details[1])) not in record.sites[details[0]]:
                record.sites[details[0]].append(site)
        elif kind == protocol.FACT:
            record.facts.add((details[0], details[1]))
        elif kind == protocol.TEMPORARY:
            record.temporary.append((details[0], details[1]))
        else:
            self._events[path].append(event)
            if kind == protocol.STEP:
                self.steps.append(at)

    def _add(self, kind: str, at: float, details: list[Any]) -> None:
        record = self.record
        if kind == protocol.STEP:
            record.steps.append(at)
        elif kind == protocol.LOADER:
            record.loaders[details[0]] += 1
        elif kind == protocol.PASS:
            target, name, steps = details
            record.targets[name] = target
            record.passes[target, name].append(steps)
        elif kind == protocol.BATCH:
            record.batches[details[0]].append(Batch(*details[1:]))
        elif kind == protocol.PASS_END:
            record.epoch_samples[details[0], details[1]] = details[2]
        elif kind == protocol.LOSSES:
            record.losses = details[0] or record.losses
