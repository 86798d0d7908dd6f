"""What becomes of a live job's failed exports: a warning for each cause, and a count."""

import contextlib
import logging
import sys
from typing import Any, Protocol

from opentelemetry.sdk.metrics.export import MetricsData
from opentelemetry.sdk.trace.export import SpanExportResult

from stepscope._export import sdk_logs
from stepscope._export.batches import Batch, count_items
from stepscope._metrics.registry import Registry
from stepscope._runtime.guard import warn_once
from stepscope._wording import one_line, printable


class Sends(Protocol):
    def send(self, batch: Batch) -> int:
        """Returns how many of its items were not accepted."""

    def shutdown(self) -> None: ...


class Failures:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._is_failing = self._is_given_up = self._has_lost = False

    def complain(self, cause: str, message: str) -> None:
        self._is_failing = True
        if not self._is_given_up:  # or one trouble would be told as two
            said = f"cannot export, and will keep trying; the job is not affected: {message}"
            warn_once(("export", cause), printable(said))

    def overhear(self, record: logging.LogRecord) -> None:
        self.complain(f"{record.name} {record.msg}", one_line(record.getMessage()))

    def explain_delay(self) -> None:
        """A flush has run out of time."""
        if not self._is_failing:
            self.complain("late", "the collector did not answer in time")
            self._is_given_up = True

    def settle(self, batch: Batch, lost: int) -> None:
        self._is_given_up = False
        if lost:
            item = "metric points" if isinstance(batch, MetricsData) else "spans"
            self._registry.count_dropped(item, "export", lost)
            self._has_lost = True
        else:
            self._is_failing = False

    def take_news_of_loss(self) -> bool:
        has_lost, self._has_lost = self._has_lost, False
        return has_lost


class Destination:
    def __init__(self, sender: Sends, failures: Failures) -> None:
        self._sender, self._failures = sender, failures

    def send(self, batch: Batch) -> None:
        with _unmeasured():
            self._failures.settle(batch, self._sender.send(batch))

    def shutdown(self) -> None:
        self._sender.shutdown()


class OtherSpanExporter:
    """One that is not OTLP's, as a sender."""

    def __init__(self, exporter: Any, failures: Failures) -> None:
        self._exporter, self._failures = exporter, failures

    def send(self, batch: Batch) -> int:
        try:
            with sdk_logs.overheard(self._failures.overhear):
                is_sent = self._exporter.export(batch) is SpanExportResult.SUCCESS
        except OSError as error:  # some exporters, such as Zipkin's, raise when nobody listens
            self._failures.complain(type(error).__name__, one_line(error))
            is_sent = False
        return 0 if is_sent else count_items(batch)

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _unmeasured() -> Any:
    """Every instrumentor has imported that module. It cannot be, under a bad `OTEL_PROPAGATORS`."""
    utils = sys.modules.get("opentelemetry.instrumentation.utils")
    return getattr(utils, "suppress_instrumentation", contextlib.nullcontext)()
