"""Keeps the SDK off the job's `random` stream, and lets us choose a span's ids.

This is the only module that reaches past OpenTelemetry's public API. Each use is checked, so a
release that has changed is left alone.
"""

import random
import sys
import threading
from types import FrameType

from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.metrics import TraceBasedExemplarFilter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Tracer

from stepscope._export.record import Ids

_MODULES_WITH_JITTER = (
    "opentelemetry.exporter.otlp.common.http",
    "opentelemetry.exporter.otlp.proto.grpc.exporter",
)


class NextIds(threading.local, IdGenerator):
    """Gives out the ids last chosen on this thread, so that all tracers agree on a span's."""

    trace_id = 0
    span_id = 0

    def __init__(self, source: random.Random) -> None:
        self._source = source

    def draw(self, trace_id: int | None = None) -> Ids:
        bits = self._source.getrandbits
        return Ids(trace_id or bits(128) or 1, bits(64) or 1)

    def choose(self, ids: Ids | None = None) -> None:
        self.trace_id, self.span_id = ids or self.draw()

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


def use_ids(tracer: Tracer, ids: NextIds) -> Tracer:
    """The SDK keeps a tracer for each scope, so this touches no spans but ours."""
    if isinstance(getattr(tracer, "id_generator", None), IdGenerator):
        tracer.id_generator = ids  # type: ignore[attr-defined]
    return tracer


def draw_as_for_a_root(asker: FrameType) -> None:
    """The job's tracer draws a root's trace id from the job's stream, but not a child's.

    So where a step adopts a span, the same draw keeps a seeded job's shuffles as they were.
    """
    if _is_in(asker, sdk.Tracer, "start_span"):
        generator = getattr(asker.f_locals.get("self"), "id_generator", None)
        if generator and not isinstance(generator, NextIds):
            generator.generate_trace_id()


def picks_exemplars(asker: FrameType) -> bool:
    """Under a sampled span, each write to the job's own counters would draw from its stream."""
    return _is_in(asker, TraceBasedExemplarFilter, "should_sample")


def _is_in(frame: FrameType, owner: type, method: str) -> bool:
    return frame.f_code is getattr(getattr(owner, method, None), "__code__", None)


def isolate_exporters() -> None:
    """The OTLP exporters draw the jitter of their back-off from the global stream."""
    for name in _MODULES_WITH_JITTER:
        module = sys.modules.get(name)
        if getattr(module, "random", None) is random:
            module.random = random.Random()  # type: ignore[union-attr]
