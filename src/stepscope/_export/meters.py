"""Presents the streams to an OTel meter."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Histogram, Meter, Observation

from stepscope._export.encoding import as_number
from stepscope._metrics.registry import Labels, Stream
from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime

# Under a sampled span, the SDK would draw from the job's `random` stream to pick exemplars.
_NO_SPAN = trace.set_span_in_context(trace.INVALID_SPAN, Context())


class MeterBinding:
    """Counters and gauges as observable instruments, samplers as histograms.

    An instrument cannot be taken back, so a binding that is no longer in use stays silent.
    """

    def __init__(
        self, runtime: "Runtime", meter: Meter, in_use: Callable[["MeterBinding"], bool]
    ) -> None:
        self._runtime, self._meter = runtime, meter
        self._bound: set[Stream] = set()
        self._in_use = in_use
        self._histograms: dict[Stream, Histogram] = {}
        self._observed: dict[Stream, list[Observation]] = {}
        # Callbacks run in the order of creation. This one exports nothing: it reads for them all.
        self._meter.create_observable_gauge("stepscope.collection", [self._begin_collection])

    def bind(self, stream: Stream) -> None:
        if stream in self._bound:
            return
        self._bound.add(stream)
        about = (stream.unit, stream.description)
        kind, meter = stream.definition.kind, self._meter
        if kind == "histogram":
            self._histograms[stream] = meter.create_histogram(
                stream.name, *about, explicit_bucket_boundaries_advisory=stream.definition.bounds
            )
        else:
            is_sum = kind == "counter"
            create = meter.create_observable_counter if is_sum else meter.create_observable_gauge
            create(stream.name, [functools.partial(self._observe, stream)], *about)

    def record(
        self, stream: Stream, labels: Labels, samples: Sequence[float], exemplar: Context | None
    ) -> bool:
        if stream not in self._histograms:
            return False
        if not self._runtime.output.sinks.detail.has_histogram(stream):
            return True
        record = self._histograms[stream].record
        attributes = {**dict(labels), **self._runtime.identity.attributes()}
        context = exemplar or _NO_SPAN
        for sample in samples:
            record(sample, attributes, context)
        return True

    def _observe(self, stream: Stream, _: CallbackOptions) -> list[Observation]:
        return self._observed.get(stream, [])

    def _begin_collection(self, _: CallbackOptions) -> list[Observation]:
        self._observed = self._read() or {}
        return []

    @guarded
    def _read(self) -> dict[Stream, list[Observation]]:
        observed: dict[Stream, list[Observation]] = defaultdict(list)
        if not self._in_use(self):
            return observed
        run_and_rank = self._runtime.identity.attributes()
        for point in self._runtime.output.sinks.detail.collect():
            if point.stream.definition.kind != "histogram":
                labels, value = as_number(point)
                observation = Observation(value, {**labels, **run_and_rank}, _NO_SPAN)
                observed[point.stream].append(observation)
        for stream in list(self._histograms):
            for waiting, sample in stream.take_backlog():
                self.record(stream, waiting, [sample], None)
        return observed
