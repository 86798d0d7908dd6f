"""Presents the streams to an OTel meter."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation

from stepscope import _names as names
from stepscope._telemetry import identity, streams, text
from stepscope._telemetry.export import MetricExport
from stepscope._telemetry.guard import guarded
from stepscope._telemetry.streams import Labels, Point, Stream

# Under a sampled span, the SDK would draw from the job's `random` stream to pick exemplars.
_NO_SPAN = trace.set_span_in_context(trace.INVALID_SPAN, Context())


def as_number(point: Point) -> tuple[dict[str, str | bool], float]:
    """The attributes and the value of a counter's or a gauge's point."""
    if isinstance(point.value, str):
        return {**dict(point.labels), names.TEXT: point.value}, 1
    return dict(point.labels), text.number(point.value)


class MeterBinding:
    """Counters and gauges as observable instruments, samplers as histograms.

    An instrument cannot be taken back, so a binding that is no longer in use stays silent.
    """

    def __init__(
        self, provider: MeterProvider | MetricExport, in_use: Callable[["MeterBinding"], bool]
    ) -> None:
        self._meter = provider.get_meter(names.SCOPE_NAME)
        self._in_use = in_use
        self._histograms: dict[Stream, Histogram] = {}
        self._observed: dict[Stream, list[Observation]] = {}
        # Callbacks run in the order of creation. This one exports nothing: it reads for them all.
        self._meter.create_observable_gauge("stepscope.collection", [self._begin_collection])

    def bind(self, stream: Stream) -> None:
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
        record = self._histograms[stream].record
        attributes = {**dict(labels), **identity.attributes()}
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
        run_and_rank = identity.attributes()
        for point in streams.collect():
            if point.stream.definition.kind != "histogram":
                labels, value = as_number(point)
                observation = Observation(value, {**labels, **run_and_rank}, _NO_SPAN)
                observed[point.stream].append(observation)
        for stream in list(self._histograms):
            for waiting, sample in stream.take_backlog():
                self.record(stream, waiting, [sample], None)
        return observed
