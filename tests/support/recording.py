"""A runtime on a fake clock, with no thread and with its output in memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from stepscope._metrics.registry import Registry
from stepscope._runtime.runtime import Runtime
from stepscope._runtime.scheduler import Scheduler

TICK = 1 / 1024  # exact in binary, so that no sum depends on its order


class Clock:
    now = 1024.0

    def __call__(self):
        return self.now


def new_runtime(clock=None):
    runtime = Runtime(Registry(), clock or Clock(), Scheduler(has_threads=False))
    runtime.registry.owner = runtime
    return runtime


class Recording:
    def __init__(self, clock=None):
        self.runtime = new_runtime(clock)
        self.clock, self.loop = self.runtime.clock, self.runtime.loops.create()
        self._spans, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        options = {"resource": Resource.get_empty(), "shutdown_on_exit": False}
        tracing = TracerProvider(**options)
        tracing.add_span_processor(SimpleSpanProcessor(self._spans))
        self.runtime.use_providers(tracing, MeterProvider([self._reader], **options))

    def spans(self):
        ended = self._spans.get_finished_spans()
        return sorted(ended, key=lambda span: (span.start_time, -span.end_time))

    def metrics(self):
        """By each series' name and label values, such as `stepscope.phase.time data`."""
        (resource,) = self._reader.get_metrics_data().resource_metrics
        return {
            " ".join([metric.name, *_labels(point).values()]): _figure(metric.name, point)
            for metric in resource.scope_metrics[0].metrics
            if metric.name not in ("stepscope.host", "stepscope.state", "stepscope.start.time")
            for point in metric.data.data_points
        }

    def summary(self):
        return {"metrics": self.metrics(), "traces": _traces(self.spans())}


def _labels(item):
    return {k: v for k, v in item.attributes.items() if k[10:] not in ("run", "rank")}


def _figure(name, point):
    if hasattr(point, "bucket_counts"):
        return f"{point.sum} in {' '.join(map(str, point.bucket_counts))}"
    # These are rounded to microseconds once a batch.
    return round(point.value / 1e6 / TICK) if name.endswith(("_busy", "_lifetime")) else point.value


def _traces(spans):
    """A line for each, with times in ticks from the start of the first."""
    lines, origin = {}, spans[0].start_time
    for span in spans:
        times = (round((t - origin) / 1e9 / TICK) for t in (span.start_time, span.end_time))
        notes = [f"{k}={v}" for k, v in _labels(span).items()]
        line = " ".join([span.name, *map(str, times), *notes]).replace("stepscope.", "")
        lines.setdefault(span.context.trace_id, []).append(line)
    return [", ".join(line) for line in lines.values()]
