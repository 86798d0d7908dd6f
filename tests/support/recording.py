"""A recorder on a fake clock, with its output in memory."""

import contextlib
from unittest import mock

from stepscope import testing
from stepscope._steps import track

TICK = 1 / 1024  # exact in binary, so that no sum depends on its order


class Clock:
    now = 1024.0

    def __call__(self):
        return self.now


class Recording(contextlib.ExitStack):
    def __enter__(self):
        self.clock = Clock()
        self.captured = self.enter_context(testing.capture())
        self.enter_context(mock.patch.object(track, "perf_counter", self.clock))
        self.enter_context(mock.patch.object(track, "on_arm", []))
        self.enter_context(mock.patch.dict("stepscope._steps.iterators._times", clear=True))
        self.loop = track.local.track
        return self

    def summary(self):
        spans = self.captured.spans()
        self.captured._collect()
        metrics = {
            " ".join([name, *map(str, point.labels.values())]): _figure(name, point.value)
            for name in self.captured._metrics
            if name not in ("stepscope.host", "stepscope.state")
            for point in self.captured.points(name)
        }
        return {"metrics": metrics, "traces": _traces(spans)}


def _figure(name, value):
    if hasattr(value, "bucket_counts"):
        return f"{value.sum} in {' '.join(map(str, value.bucket_counts))}"
    # These are rounded to microseconds once a batch.
    return round(value / 1e6 / TICK) if name.endswith(("_busy", "_lifetime")) else value


def _traces(spans):
    """A line for each, with times in ticks from the start of the first."""
    lines, origin = {}, spans[0].start_time
    for span in spans:
        times = (round((t - origin) / 1e9 / TICK) for t in (span.start_time, span.end_time))
        notes = [f"{k}={v}" for k, v in span.attributes.items() if k[10:] not in ("run", "rank")]
        line = " ".join([span.name, *map(str, times), *notes]).replace("stepscope.", "")
        lines.setdefault(span.context.trace_id, []).append(line)
    return [", ".join(line) for line in lines.values()]
