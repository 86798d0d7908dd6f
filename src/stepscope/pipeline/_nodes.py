"""A stage as it was declared, and as it runs: its name, its clock and its statistics."""

import functools
from collections.abc import Callable
from time import perf_counter, thread_time
from typing import Any, NamedTuple

from stepscope._diagnostics.locations import Location
from stepscope._metrics.cells import CounterCell
from stepscope._metrics.families import Counter
from stepscope._names import Definition
from stepscope._recording.stages import StageMeter
from stepscope._runtime.current import runtime
from stepscope.pipeline._aggregator import StatsAggregator
from stepscope.pipeline._threads import END, Elements

Write = Callable[[float], None]

_WORTH_CPU_CLOCK = 200e-6  # reading that clock is a system call


class Options(NamedTuple):
    aggregator: StatsAggregator
    prefix: str
    counter_prefix: str
    latency_all_edges: bool


class Stage(NamedTuple):
    kind: str
    run: Callable[..., Elements]  # of the node, its input and the arguments
    arguments: tuple[Any, ...]
    place: Location | None = None  # of the user's function
    options: Options | None = None


class Node:
    """A stage in one pass. An inner pipeline's time belongs to the stage that reads it."""

    def __init__(self, stage: Stage, name: str, prefix: str, inner: bool) -> None:
        self.stage = stage
        self.name = name
        self.options = stage.options
        self.function = stage.place.function if stage.place else ""
        self.on_call: Write | None = None
        self._prefix = f"{prefix}::" if prefix else ""
        self._label = self._prefix + name
        self._slow = False
        self.meter = None if inner else StageMeter(self._label, stage.place)

    def call(self, function: Callable[..., Any], *arguments: Any, nothing: Any = END) -> Any:
        """Do the stage's own work, which makes one element unless it returns `nothing`."""
        core = thread_time() if self._slow else None
        start = perf_counter()
        result = function(*arguments)
        seconds = perf_counter() - start
        on_core = None if core is None else min(thread_time() - core, seconds)
        self._slow = seconds > _WORTH_CPU_CLOCK
        if meter := self.meter:
            meter.add(seconds, int(result is not nothing), on_core)
        if self.on_call:
            self.on_call(seconds)
        return result

    def passed_on(self) -> None:
        """Count an element that took no work."""
        if meter := self.meter:
            meter.add(0.0)

    def histogram(self, tag: str, metric: Definition, *labels: str, scale: float = 1) -> Write:
        """Takes samples in the metric's unit; the summary gets them times `scale`."""
        if not self.options:
            return _ignore
        summarize = self.options.aggregator._histogram(self._prefix + tag).add
        export = runtime().metrics.sampler(metric, self._label, *labels).add

        def add(sample: float) -> None:
            summarize(sample * scale)
            export(sample)

        return add

    def scalar(self, statistic: str, metric: Definition | None = None) -> Write:
        if not self.options:
            return _ignore
        aggregator, tag = self.options.aggregator, f"{self._label}::{statistic}"
        export = runtime().metrics.gauge(metric, self._label).set if metric else _ignore

        def set_value(value: float) -> None:
            aggregator._set_scalar(tag, value)
            export(value)

        return set_value

    def total(self, metric: Definition, *labels: str) -> Write:
        return (
            runtime().metrics.counter(metric, self._label, *labels).increase_by
            if self.options
            else _ignore
        )

    def counter(self, name: str, component: str) -> Callable[[int], None]:
        """One of the process-wide counters that `counter_prefix` names."""
        if not self.options:
            return _ignore
        start = self.options.counter_prefix or "/tensorflow"
        return _counter_cell(f"{start}/{self._prefix}{name}", component).increase_by


@functools.cache
def _counter_cell(name: str, component: str) -> CounterCell:
    return Counter(name, "Counted by a pipeline's stage", "component_descriptor").get_cell(
        component
    )


def _ignore(_: float) -> None:
    pass
