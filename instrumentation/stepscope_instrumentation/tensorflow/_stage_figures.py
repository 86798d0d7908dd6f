"""The figures of one `tf.data` stage."""

from collections.abc import Mapping
from typing import Any

from stepscope.instrumentation._internal import StageMeter
from stepscope_instrumentation.tensorflow._declared import Declared

Sources = list[tuple["Stage", float]]  # inputs, with how many of their elements make one


class Stage:
    """One stage's figures, over all passes."""

    def __init__(self, loader: str, name: str, declared: Declared) -> None:
        self.inner_cost = 0.0  # seconds an element in the datasets that it makes and reads
        self._sources: Sources = []
        self._most_made = 1
        self._name, self._sinks = name, declared.sinks
        self._meter = StageMeter(f"{loader}::{name}", declared.function)
        self._seconds, self._elements, self._buffered = 0.0, 0, 0
        self._recent_seconds = self._recent_elements = 0.0

    def add(self, seconds: float, elements: int) -> None:
        """Work that a node shows."""
        if elements:
            self._recent_seconds = self._recent_seconds / 2 + seconds
            self._recent_elements = self._recent_elements / 2 + elements
        self._count(seconds, elements)

    def assume(self, elements: int) -> None:
        """Work that TensorFlow has forgotten with its node, at the cost of recent elements."""
        self._count(elements * self._recent_seconds / (self._recent_elements or 1), elements)

    def intake(self, passed_on: int, buffered: int) -> int:
        """The elements that it has made since it was last asked, those in its buffer included."""
        growth, self._buffered = buffered - self._buffered, buffered
        return max(passed_on + growth, 0)

    def note_sources(self, sources: Sources, made: int) -> None:
        """The ratios of the longest pass seen are kept: a few elements say little of a filter."""
        if made >= self._most_made:
            self._sources, self._most_made = sources, made

    def assume_input(self, taken: float) -> None:
        for source, ratio in self._sources:
            elements = round(taken * ratio)
            source.assume(elements)
            source.assume_input(source.intake(elements, buffered=0))

    def note_settings(self, node: Any) -> None:
        figures = {}
        settings = {p.name: p.state_value if p.tunable else p.value for p in node.parameters}
        if "parallelism" in settings:
            figures["num_parallel_calls"] = calls = max(settings["parallelism"], 1)
            self._meter.set_parallelism(calls)
        if node.name == "Prefetch":
            capacity = max(settings.get("buffer_size", 1), 1)
            self._meter.set_buffer(capacity)
            figures |= {"buffer_capacity": capacity, "buffer_size": node.buffered_elements}
        self._show(figures)

    def _count(self, seconds: float, elements: int) -> None:
        self._meter.add(seconds, elements)
        self._seconds += seconds
        self._elements += elements
        self._show({"processing_time": self._seconds, "elements": self._elements})

    def _show(self, figures: Mapping[str, float]) -> None:
        for aggregator, prefix in self._sinks:
            for figure, value in figures.items():
                aggregator._set_scalar(f"{prefix}{self._name}::{figure}", value)
