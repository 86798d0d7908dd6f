"""Keeps the SDK off the job's `random` stream, and lets us choose a span's ids.

This is the only module that reaches past OpenTelemetry's public API. Each use is checked, so a
release that has changed is left alone.
"""

import random
import sys
import threading

from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Tracer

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

    def choose(self, trace_id: int | None = None) -> None:
        self.trace_id = trace_id or self._source.getrandbits(128) or 1
        self.span_id = self._source.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


def use_ids(tracer: Tracer, ids: NextIds) -> Tracer:
    """The SDK keeps a tracer for each scope, so this touches no spans but ours."""
    if isinstance(getattr(tracer, "id_generator", None), IdGenerator):
        tracer.id_generator = ids  # type: ignore[attr-defined]
    return tracer


def isolate_exporters() -> None:
    """The OTLP exporters draw the jitter of their back-off from the global stream."""
    for name in _MODULES_WITH_JITTER:
        module = sys.modules.get(name)
        if getattr(module, "random", None) is random:
            module.random = random.Random()  # type: ignore[union-attr]
