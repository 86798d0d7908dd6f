"""Sends through an official OTLP exporter, and tells what the collector made of it.

The exporters take a partial success for a whole one, and log each retry but not always its cause.
So each protocol's module watches the requests themselves.
"""

import importlib
import logging
import os
from collections.abc import Callable
from typing import Any

from stepscope._export import randomness, sdk_logs
from stepscope._export.batches import Batch, count_items, split
from stepscope._export.target import Target
from stepscope._runtime import settings
from stepscope._wording import one_line

Complain = Callable[[str, str], object]  # with a key for the cause, and what to say of it
CANNOT_BE_MADE = (ImportError, OSError, RuntimeError, ValueError)


class Watch:
    """Hears how each attempt at a request went."""

    def __init__(self, signal: str, complain: Complain) -> None:
        self.rejected = 0.0  # of the latest request's items
        self.has_complained = False
        self._signal, self._complain = signal, complain

    def failure(self, cause: str, detail: object) -> None:
        self.has_complained = True
        self._complain(cause, one_line(f"{cause}: {detail}"))

    def reply(self, reply: Any) -> None:
        partial = reply.partial_success
        items = partial.rejected_spans if self._signal == "traces" else partial.rejected_data_points
        if items > 0:
            self.rejection(items, partial.error_message or "no reason given")

    def rejection(self, items: float, reason: str) -> None:
        self.rejected = items
        self.failure("the collector rejected data", reason)


class Sender:
    """For one signal. The exporter retries each request, until its time-out."""

    def __init__(self, target: Target, complain: Complain) -> None:
        self.failures = 0  # requests in a row
        self._watch = Watch(target.signal, complain)
        make_exporter = load(target.exporter)
        with sdk_logs.overheard():  # of variables that it has no need to read
            self._exporter = make_exporter(target, self._watch)

    def send(self, batch: Batch) -> int:
        """Returns how many of its items were not accepted."""
        return sum(map(self._request, split(batch)))

    def shutdown(self) -> None:
        with sdk_logs.overheard():
            self._exporter.shutdown()

    def _request(self, batch: Batch) -> int:
        watch, logged = self._watch, list[logging.LogRecord]()
        watch.rejected, watch.has_complained = 0, False
        with sdk_logs.overheard(logged.append):
            is_sent = self._exporter.export(batch).name == "SUCCESS"
        if not (is_sent or watch.has_complained):
            watch.failure("the exporter failed", logged[-1].getMessage() if logged else "silently")
        size = count_items(batch)
        self.failures = 0 if is_sent and watch.rejected <= size else self.failures + 1
        return int(min(watch.rejected, size)) if is_sent else size


def load(exporter: str) -> Any:
    """The slow part of making a sender: the function that makes its exporter."""
    protocol = "grpc" if exporter == settings.GRPC else "http"
    module = importlib.import_module(f"stepscope._export.over_{protocol}")
    randomness.isolate_exporters()
    sdk_logs.listen_to("opentelemetry.exporter.", "opentelemetry.util.re")
    return module.make_exporter


def hide_bad_timeouts() -> None:
    """The gRPC exporters read these whatever they are given. Never call it in the job's process."""
    for signal in (settings.TRACES, settings.METRICS):
        if (timeout := signal.own["timeout"]).get() is None:
            os.environ.pop(timeout.variable, None)
