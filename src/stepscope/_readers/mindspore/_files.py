"""Finds a profile's files by the names that MindSpore gives them."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from stepscope._readers.mindspore._text import Source, Warn, parse

T = TypeVar("T")

STEP_TRACE = "step_trace_raw_{}_detail_time.csv"
HOST_QUEUE = ("device_queue_profiling_{}.txt", "dataset_iterator_profiling_{}.txt")
DEVICE_QUEUE = ("minddata_aicpu_{}.txt", "minddata_getnext_profiling_{}.txt")
CPU = "minddata_cpu_utilization_{}.json"
PIPELINE = "minddata_pipeline_raw_{}.csv"
OF_A_DEVICE = (STEP_TRACE, *HOST_QUEUE, *DEVICE_QUEUE, CPU, PIPELINE)
TIMES = {
    mode: f"ascend_cluster_analyse_{mode}_{{}}_{{}}_{{}}.csv"  # stages, ranks, rank
    for mode in ("data-parallel", "model-parallel", "pipeline-parallel")
}
FLOPS = "flops_summary_{}.json"
LINKS = "hccl_raw_{}.csv"


class Files:
    """Those among `paths` that belong to a profile, whatever their letter case.

    A file whose name only starts as it should, as a compressed one's does, is there but not read.
    """

    def __init__(self, folder: Path, paths: Iterable[Path], warn: Warn) -> None:
        self._folder = folder
        self.warn = warn
        self._paths: dict[str, Path] = {}
        self._numbers: dict[str, set[tuple[str, ...]]] = {}
        stems = {
            pattern: re.compile(Path(pattern).stem.replace("{}", r"(\d+)"), re.IGNORECASE)
            for pattern in (*OF_A_DEVICE, *TIMES.values(), FLOPS, LINKS)
        }
        for path in paths:
            for pattern, stem in stems.items():
                if match := stem.match(path.name):
                    self._numbers.setdefault(pattern, set()).add(match.groups())
                    name = pattern.format(*match.groups())
                    known = self._paths.get(name, path)
                    self._paths[name] = max(known, path, key=lambda it: _likeness(it, name))

    @classmethod
    def directly_in(cls, folder: Path, warn: Warn) -> "Files":
        return cls(folder, sorted(folder.glob("*")), warn)

    @classmethod
    def at_any_depth(cls, folder: Path, warn: Warn) -> "Files":
        walk = sorted(os.walk(folder))
        return cls(
            folder, (Path(at, name) for at, _, names in walk for name in sorted(names)), warn
        )

    def __contains__(self, name: str) -> bool:
        return name in self._paths

    def numbers(self, *patterns: str) -> set[tuple[str, ...]]:
        """What stands for the braces, in each file of these kinds."""
        return {numbers for pattern in patterns for numbers in self._numbers.get(pattern, ())}

    def first(self, patterns: tuple[str, ...], device_id: str) -> str:
        """Of the names that a file may have, the first that is there, or else the usual one."""
        names = [pattern.format(device_id) for pattern in patterns]
        return next((name for name in names if name in self), names[0])

    def path(self, name: str) -> Path:
        return self._paths.get(name, self._folder / name)

    def has_all(self, pattern: str, ranks: range) -> bool:
        """Warns of the first rank that lacks its file."""
        missing = next((name for name in map(pattern.format, ranks) if name not in self), None)
        if missing:
            self.warn(f"{self.path(missing)} is missing; advice needs it for every rank")
        return not missing

    def parse(self, name: str, parser: Callable[[Source], T]) -> T | None:
        """None if the file is missing, or, with a warning, if it cannot be read."""
        if name not in self:
            return None
        if (path := self.path(name)).name.lower() != name.lower():
            self.warn(f"{path} is not read; unpack it or save it as {name}")
            return None
        return parse(path, parser, self.warn)


def _likeness(path: Path, name: str) -> tuple[bool, bool]:
    return path.name == name, path.name.lower() == name
