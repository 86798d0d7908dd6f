"""Each part of the recording API, in explicit steps."""

import time

import stepscope
from stepscope import monitoring, profiling, runtime_metrics
from stepscope.pipeline import Pipeline, StatsAggregator

rows = monitoring.Counter("/job/rows", "Rows read", "split", unit="{row}")
sizes = monitoring.Sampler("/job/sizes", monitoring.ExplicitBuckets([1, 10]), "Sizes").get_cell()
monitoring.IntGauge("/job/epoch", "Epoch").get_cell().set(3)
monitoring.StringGauge("/job/stage", "Stage").get_cell().set("wärm <up>")
monitoring.BoolGauge("/job/resumed", "Resumed").get_cell().set(True)
runtime_metrics.get_tf_data_bytes_read_counter("Reader").increase_by(4096)


def decode(number):
    time.sleep(0.01)
    return b"x" * number


profiler = profiling.Profiler()
profiler.start_profiling()
data = (
    Pipeline(range(120))
    .map(decode)
    .latency_stats("record_latency")
    .bytes_produced_stats("bytes_produced")
    .batch(4)
    .prefetch(2)
    .with_stats(StatsAggregator(), prefix="train")
)
with stepscope.scope("set up"):
    time.sleep(0.01)
for number, batch in enumerate(data):
    with stepscope.step(samples=len(batch)), stepscope.phase("compute"):
        with stepscope.scope("tokenize"), profiling.ScopedProfile(profiler, "inner"):
            rows.get_cell("train" if number % 3 else "test").increase_by(len(batch))
        with profiling.ScopedOperatorProfile(profiler, "Conv", 1):
            sizes.add(number - 1)
