"""Reads a stored run's metrics into a `Run`."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from stepscope import _names as names
from stepscope._readers import otlp
from stepscope._readers.attempts import OF_A_PROCESS, Process
from stepscope._readers.builder import OUR_METRICS, RunBuilder
from stepscope._readers.files import run_name
from stepscope._readers.lives import Origin, as_of_now, cut_short, origin_of
from stepscope._readers.otlp import rank_and_labels, required
from stepscope._readers.requests import Requests
from stepscope._readers.totals import Labels
from stepscope._run import UNTOLD, Histogram, Run

_UNTOLD_NOTE = (
    "A process that trained off its main thread left no ending. Workers such as Ray's are killed "
    "when they finish, so it may have finished or failed. Up to a second of its steps is missing."
)

Progress = Callable[[list[Path]], Iterable[Path]]
# The builder's method that takes a point and its arguments, the unit, and the process it tells of
_Point = tuple[Callable[..., None], int, float, str, Labels, Any, str, Origin | None]


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._heard = _Heard(run_name(folder))
        self._damage: list[str] = []
        self._metrics = Requests(folder, "metrics", self._damage.append)

    def read(self, progress: Progress = iter, is_last: bool = False) -> Run:
        """The run so far. A later call reads only what has been added."""
        traces = Requests(self._folder, "traces", lambda _: None)
        traced = traces.paths()  # first, since a live process writes its metrics first
        heard, paths = self._heard, self._metrics.paths()
        for path in progress(paths):
            for points in self._metrics.read(path, _parse):
                heard.add(points)
        tails = {origin_of(writer): tail for writer, tail in self._metrics.tails(_parse).items()}
        if not is_last and any(tail.news for tail in tails.values()):
            heard = copy.deepcopy(heard)  # a line may yet replace a tail
        for tail in tails.values():
            heard.add(tail.news)
        processes = {o: as_of_now(o, p, tails.get(o)) for o, p in heard.processes.items()}
        run = heard.builder.build([*processes.values()])
        if any(rank.state == UNTOLD for rank in run.ranks):
            run = run.with_notes([_UNTOLD_NOTE])
        gaps = [*self._damage, *self._metrics.unread(), *self._without_metrics(traces, traced)]
        if not (gaps or paths):  # it may be whole, with the spans of a job that does not train
            said = [f"{self._folder} has no metrics-*.jsonl file"]
            return run.with_notes(said) if traced else run.with_gaps(said)
        return run.with_gaps([*gaps, *cut_short(run, processes, tails)])

    def _without_metrics(self, traces: Requests, traced: list[Path]) -> Iterator[str]:
        """A process that has traced a step has counted it too."""
        counted = self._metrics.writers
        known = {origin_of(writer) for writers in counted.values() for writer in writers}
        for path in traced:
            twin = path.with_name(path.name.replace("traces", "metrics", 1))
            has_steps = twin not in counted and any(map(any, traces.read(path, _are_steps)))
            if has_steps and (unknown := set(map(origin_of, traces.writers[path])) - known):
                known |= unknown
                yield f"{twin} is missing, though that process's traces are there"


def read_run(folder: Path, progress: Progress = iter) -> Run:
    return StoredRun(folder).read(progress, is_last=True)


class _Heard:
    """What the lines so far come to."""

    def __init__(self, name: str) -> None:
        self.builder = RunBuilder(name)
        self.processes: dict[Origin, Process] = defaultdict(Process)

    def add(self, points: list[_Point]) -> None:
        builder = self.builder
        for add, rank, at, name, labels, value, unit, origin in points:
            add(builder, rank, at, name, labels, value)
            if unit:
                builder.set_unit(name, unit)
            if origin:
                self.processes[origin].hear(rank, at, name, labels, value)


def _parse(request: otlp.Request) -> Iterator[_Point]:
    writer = origin_of(otlp.writer_of(request))
    add: Callable[..., None]
    data: otlp.Data[Any] | None
    value: float | Histogram
    for metric in otlp.metrics(request):
        name = required(metric.name)
        is_ours = name in OUR_METRICS
        unit = "" if is_ours else metric.unit  # ours are known
        origin = writer if name in OF_A_PROCESS and not metric.histogram else None
        if data := metric.histogram or metric.sum:
            is_delta = data.aggregation_temporality == otlp.DELTA
            if is_ours and not is_delta:
                raise ValueError("the store keeps changes, not totals")
            add = RunBuilder.add_delta if is_delta else RunBuilder.set_gauge
            add = RunBuilder.add_histogram if metric.histogram else add
        elif data := metric.gauge:
            add = RunBuilder.set_gauge
        else:  # another library's exponential histogram or summary
            continue
        for stored in required(data.data_points):
            rank, labels = rank_and_labels(bytes(stored.attributes))
            at = required(stored.time_unix_nano) / 1e9
            if isinstance(stored, otlp.NumberPoint):
                size = value = stored.value()
            else:
                size = stored.sum
                value = Histogram(stored.explicit_bounds, required(stored.bucket_counts), size)
            if math.isfinite(size):
                yield add, rank, at, name, labels, value, unit, origin


def _are_steps(request: otlp.Request) -> Iterator[bool]:
    return (span.name == names.STEP_SPAN for span in otlp.spans(request))
