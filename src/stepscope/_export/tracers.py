"""The private pipelines' tracers, and the queues that their spans wait in."""

from collections import deque
from collections.abc import Callable, Iterator

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, Tracer, sampling
from opentelemetry.sdk.trace.id_generator import IdGenerator

from stepscope._export.encoding import SCOPE
from stepscope._metrics.registry import Registry
from stepscope._runtime import settings

SPAN_BATCH = 512
MAX_QUEUED_SPANS = 8192


def configured_sampler() -> sampling.Sampler:
    name = settings.SAMPLER.get()
    root: sampling.Sampler = sampling.ALWAYS_OFF if name.endswith("off") else sampling.ALWAYS_ON
    if name.endswith("ratio"):
        root = sampling.TraceIdRatioBased(settings.SAMPLER_RATIO.get())
    return sampling.ParentBased(root) if name.startswith("parentbased") else root


def private_tracer(
    sampler: sampling.Sampler, resource: Resource, queue: "SpanQueue", ids: IdGenerator
) -> Tracer:
    """A provider would add a warnings filter, and start threads in each forked child."""
    return Tracer(sampler, resource, queue, ids, None, SpanLimits(), SCOPE)  # type: ignore[arg-type]


class SpanQueue(SpanProcessor):
    """Holds ended spans for a periodic worker, and counts those that do not fit."""

    def __init__(self, registry: Registry, sink: str, on_full_batch: Callable[[], None]) -> None:
        self._registry, self._sink = registry, sink
        self._on_full_batch = on_full_batch
        self._spans: deque[ReadableSpan] = deque()

    def on_end(self, span: ReadableSpan) -> None:
        if len(self._spans) >= MAX_QUEUED_SPANS:
            self._registry.count_dropped("spans", self._sink)
            return
        self._spans.append(span)
        if len(self._spans) == SPAN_BATCH:
            self._on_full_batch()

    def put_back(self, batch: list[ReadableSpan]) -> None:
        self._spans.extendleft(reversed(batch))

    def batches(self) -> Iterator[list[ReadableSpan]]:
        """What is queued now; later spans wait, so that a round of work always ends."""
        left = len(self._spans)
        while left:
            size = min(left, SPAN_BATCH)
            left -= size
            yield [self._spans.popleft() for _ in range(size)]
        if len(self._spans) >= SPAN_BATCH:
            self._on_full_batch()
