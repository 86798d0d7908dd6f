"""TensorFlow jobs in real processes, judged by what they record."""

import json
from types import SimpleNamespace

import pytest

from support import jobs, versions

SET_UP = """
import json, os, time
import keras, numpy as np, tensorflow as tf
import stepscope
from stepscope._runtime.current import runtime

Dataset = tf.data.Dataset
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
weights = model.trainable_weights
rows = np.ones((32, 4), np.float32)

def gradients(batch):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(model(batch) ** 2)
    return tape.gradient(loss, weights)

def totals(metric):
    runtime().catch_up()
    return {
        "|".join(str(value) for _, value in point.labels): point.value
        for point in runtime().registry.collect() if point.stream.name == metric
    }
"""

LOOPS = """
seen, data = {}, Dataset.from_tensor_slices(rows).batch(4)

def count(name):
    seen[name] = sum(totals("stepscope.steps").values()) - sum(seen.values())

first = keras.optimizers.SGD()
for batch in data:
    first.apply_gradients(zip(gradients(batch), weights))
for batch in Dataset.from_tensor_slices(rows).batch(16):
    model(batch, training=False)
tf.train.CheckpointManager(tf.train.Checkpoint(model=model), "saved", 1).save()
count("eager")

@tf.function
def accumulate(batch, update):
    found = gradients(batch)
    if update:
        first.apply(found, weights)

for number, batch in enumerate(data):
    accumulate(batch, number % 2 == 1)
count("accumulated by hand")

inner = tf.function(lambda batch: first.apply(gradients(batch), weights))
inner.get_concrete_function(tf.TensorSpec([4, 4]))
outer = tf.function(lambda iterator: inner(tf.ensure_shape(next(iterator), [4, 4])))
iterator = iter(data)
for _ in range(8):
    outer(iterator)
count("nested, with the fetch inside")

second = keras.optimizers.SGD()
for batch in data:
    first.apply(gradients(batch), weights)
    second.apply(gradients(batch), weights)
count("two optimizers")

lazy = keras.optimizers.SGD(gradient_accumulation_steps=4)
for batch in data:
    lazy.apply(gradients(batch), weights)
count("accumulated by Keras")

@tf.function
def ragged_step(batch, secret):
    first.apply(gradients(batch), weights)

for size in range(1, 6):
    ragged_step(tf.ones((size, 4)), "hunter2")
by_shape = list(totals("stepscope.compile.reason").values())
ragged_step(tf.ones((5, 4)), "hunter3")
count("retraced")

strategy = tf.distribute.MirroredStrategy(["CPU:0"])
with strategy.scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    weights, mirrored = model.trainable_weights, keras.optimizers.SGD()

def replica_step(batch):
    mirrored.apply(gradients(batch), weights)

@tf.function
def distributed_step(batch):
    strategy.run(replica_step, (batch,))

for batch in strategy.experimental_distribute_dataset(data):
    distributed_step(batch)
count("mirrored")

module = tf.Module()
module.variable = tf.Variable(1.0)
tf.saved_model.save(module, "exported")
print(json.dumps([seen, by_shape]))
"""

PIPELINES = """
from stepscope.pipeline import StatsAggregator
from stepscope_instrumentation.tensorflow import attach_stats

def nap(index):
    time.sleep(0.005)
    return index

def napping(index):
    return tf.ensure_shape(tf.py_function(nap, [index], tf.int64), [])

def naps():
    yield from map(nap, range(40))

def double(index):
    return index * 2

def same(index):
    return index

def inner(index):
    return Dataset.range(4).map(napping)

optimizer, stats = keras.optimizers.SGD(), StatsAggregator()
step = tf.function(lambda: optimizer.apply(gradients(rows), weights))
pipelines = {
    "maps": Dataset.range(40).map(double).map(napping).map(same).map(double).batch(2),
    "generator": Dataset.from_generator(naps, output_signature=tf.TensorSpec((), tf.int64)),
    "repeated": Dataset.range(7).map(napping).repeat().take(40),
    "interleaved": Dataset.range(10).interleave(inner, cycle_length=2),
}
for name, data in pipelines.items():
    attach_stats(data, stats, name)
    for _ in data:
        step()
untuned = tf.data.Options()
untuned.autotune.enabled = False
for _ in Dataset.range(3).with_options(untuned):
    step()
summary = tf.compat.v1.Summary.FromString(stats.get_summary())
scalars = {value.tag: value.simple_value for value in summary.value}
print(json.dumps([totals("stepscope.stage.time"), scalars, totals("stepscope.note")]))
"""

HALF_A_BATCH = """
import threading
from stepscope.pipeline import StatsAggregator
from stepscope_instrumentation.tensorflow import attach_stats

was_read, get_model = threading.Event(), tf.data.experimental.get_model_proto

def get_model_late(iterator):
    deadline = time.monotonic() + 60
    while True:
        model = get_model(iterator)
        batching = [node for node in model.nodes.values() if node.name == "MapAndBatch"]
        if any(node.num_elements + node.buffered_elements == 2 for node in batching):
            was_read.set()
        if was_read.is_set() or not batching or time.monotonic() > deadline:
            return model
        time.sleep(0.001)

def load(index):
    if index == 3:  # the second half of the second batch
        was_read.wait(60)
    return index

def loading(index):
    return tf.ensure_shape(tf.py_function(load, [index], tf.int64), [])

tf.data.experimental.get_model_proto, stats = get_model_late, StatsAggregator()
data = Dataset.range(40).map(loading).map(lambda index: -index).batch(2)
attach_stats(data, stats)
list(data)
summary = tf.compat.v1.Summary.FromString(stats.get_summary())
print(json.dumps([was_read.is_set(), {value.tag: value.simple_value for value in summary.value}]))
"""

ENDING_STAGES = """
from stepscope.pipeline import StatsAggregator
from stepscope_instrumentation.tensorflow import attach_stats

def nap(index):
    time.sleep(0.002)
    calls[name] += 1
    return index

def napping(count):
    return Dataset.range(count).map(lambda index: tf.py_function(nap, [index], tf.int64))

pipelines = {
    "repeat": napping(13).repeat(3),
    "take": napping(100).take(60),
    "skip": napping(60).skip(30),
    "filter": napping(120).filter(lambda index: index % 2 == 0).batch(2),
    "shuffle": napping(60).shuffle(20),
    "shuffle and repeat": napping(30).shuffle(5).repeat(2),
    "prefetch": napping(60).prefetch(10).batch(2),
    "concatenate": napping(20).concatenate(Dataset.range(100)).batch(2),
    "cache": napping(30).cache().repeat(9).batch(2),
}
calls, stats = dict.fromkeys(pipelines, 0), StatsAggregator()
for name, data in pipelines.items():
    attach_stats(data, stats, name)
    for epoch in range(2):
        for _ in data:
            time.sleep(0.003 * epoch)  # the second time, the pipeline ends ahead of the loop
summary = tf.compat.v1.Summary.FromString(stats.get_summary())
print(json.dumps([calls, {value.tag: value.simple_value for value in summary.value}]))
"""

PROFILED = """
optimizer = keras.optimizers.SGD()
step = tf.function(lambda batch: optimizer.apply(gradients(batch), weights))
iterator = iter(Dataset.from_tensor_slices(rows).batch(2))
for number in range(1, 13):
    step(iterator.get_next_as_optional().get_value())
    time.sleep(0.02)
    if number in (6, 9):  # after ours has started, and before it is due
        tf.profiler.experimental.start("users")
    if number in (7, 11):
        tf.profiler.experimental.stop()
"""

NATIVE = """
import psutil
from stepscope_instrumentation.tensorflow._native_registry import Registry

tf.function(lambda x: x + 1, jit_compile=True)(tf.ones(2))
gaps = totals("tensorflow.data.iterator_gap")[""]

registry, process = Registry(tf), psutil.Process()
def grown(reads):
    before = process.memory_info().rss
    for _ in range(reads):
        registry.read({"/tensorflow/data/getnext_duration"})
    return process.memory_info().rss - before
grown(50)
print(json.dumps({"gaps": gaps.sum, "grown": grown(500)}))
"""


def run(folder, source, **variables):
    script = jobs.write_script(folder, SET_UP + source)
    if versions.is_older(
        "keras", "3.8"
    ):  # too old for Keras's own instrumentor, which would say so
        variables["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = "stepscope_keras"
    done = jobs.run([*jobs.STEPSCOPE_RUN, script], folder, KERAS_BACKEND="tensorflow", **variables)
    assert "is not measured" not in done.stderr
    return json.loads(done.stdout)


def test_a_new_model_with_a_new_optimizer_is_another_loop(tmp_path):
    source = """
def train(model, optimizer, steps, wrap=lambda function: function):
    @wrap
    def update():
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(rows) ** 2)
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    for _ in range(steps):
        update()

def another():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])

train(model, keras.optimizers.SGD(), 3)
train(model, second := keras.optimizers.SGD(), 4)
train(another(), keras.optimizers.SGD(), 5, tf.function)
train(another(), keras.optimizers.SGD(), 6)
train(model, second, 1)
print(json.dumps([loop["steps"] for loop in stepscope.report().to_dict()["loops"]]))
"""
    assert run(tmp_path, source) == [8, 5, 6]


def test_steps_phases_and_retracing_in_each_kind_of_loop(tmp_path):
    steps, by_shape = run(tmp_path, LOOPS)

    assert steps == {
        "eager": 8,
        "accumulated by hand": 4,
        "nested, with the fetch inside": 8,
        "two optimizers": 8,
        "accumulated by Keras": 2,
        "retraced": 6,
        "mirrored": 8,
    }
    report = jobs.report(tmp_path)
    assert set(report["phases"]) == {
        *("data", "forward", "backward", "optimizer", "compute", "compile"),
        *("checkpoint", "evaluation", "other"),
    }
    assert "the shape of batch changed from (4, 4) to (5, 4)" in by_shape
    (finding,) = [found for found in report["findings"] if found["id"] == "recompilation"]
    assert finding["culprit"].startswith("ragged_step (job.py:")
    assert "again 5 times" in finding["evidence"]
    assert "the argument secret was another Python value" in finding["evidence"]
    assert not any("hunter" in path.read_text() for path in tmp_path.glob(".stepscope/*/*.jsonl"))
    assert "fetched inside a tf.function" in json.dumps(report)
    assert jobs.stored_total(tmp_path, "stepscope.checkpoints") == 2
    assert jobs.stored_total(tmp_path, "tensorflow.core.graph_build_calls") >= 10


def test_time_goes_to_the_users_function_in_each_kind_of_pipeline(tmp_path):
    seconds, scalars, notes = run(tmp_path, PIPELINES)

    slow = {
        "maps": ("tf.data", "MapDataset/_2", "nap"),
        "generator": ("tf.data #2", "GeneratorDataset/_1", "naps"),
        "repeated": ("tf.data #3", "MapDataset/_1", "nap"),
        "interleaved": ("tf.data #4", "InterleaveDataset/_1", "nap"),
    }
    for name, (loader, stage, function) in slow.items():
        own = {key: value for key, value in seconds.items() if key.startswith(f"{loader}::")}
        slowest = max(own, key=own.get)
        assert slowest.startswith(f"{loader}::{stage}|{function}|job.py|")
        assert own[slowest] > 0.8 * 40 * 0.005
        assert scalars[f"{name}::{stage}::processing_time"] == pytest.approx(own[slowest], 1e-3)
    assert scalars["maps::MapDataset/_2::elements"] == 40
    assert "autotune" in notes["tf.data stages"]
    assert jobs.stored_total(tmp_path, "tensorflow.data.getnext_duration") == 20 + 3 * 40 + 3


def test_a_half_filled_batch_adds_no_element_to_the_stage_before_it(tmp_path):
    was_read_half_filled, scalars = run(tmp_path, HALF_A_BATCH)

    assert was_read_half_filled
    assert scalars["MapDataset/_1::elements"] == 40


def test_a_stage_that_has_ended_keeps_its_last_elements(tmp_path):
    calls, scalars = run(tmp_path, ENDING_STAGES)

    counted = {name: scalars.get(f"{name}::MapDataset/_1::elements", 0) for name in calls}
    assert 0 < counted.pop("cache") <= calls.pop("cache") == 30
    assert counted.pop("concatenate") < 1.5 * calls.pop("concatenate")
    assert counted == pytest.approx(calls, rel=0.1)
    for name, elements in counted.items():
        assert scalars[f"{name}::MapDataset/_1::processing_time"] > 0.8 * elements * 0.002


def test_native_metrics_count_once_and_operators_give_way(tmp_path):
    is_read = not versions.is_older("tensorflow-cpu", "2.22")  # else the hooks count
    source = PROFILED + (NATIVE if is_read else "print(0)")
    seen = run(tmp_path, source, STEPSCOPE_TF_NATIVE="1", STEPSCOPE_PROFILE_STEPS="3,7,11")

    assert jobs.stored_total(tmp_path, "tensorflow.data.getnext_duration") == 12
    assert jobs.stored_total(tmp_path, "tensorflow.data.bytes_fetched") == 12 * 2 * 4 * 4
    if is_read:
        assert jobs.stored_total(tmp_path, "tensorflow.core.xla_compilations") == 1
        assert 11 * 0.02e6 < seen["gaps"] < jobs.TIMEOUT * 1e6
        assert seen["grown"] < 500 * 4096  # unfreed, a reading leaks over 60 KiB

    spans = jobs.stored_spans(tmp_path)
    by_id = {span["spanId"]: span for span in spans}
    steps = {
        s["traceId"]: s["attributes"]["stepscope.step"] for s in spans if s["name"] == "train step"
    }
    products = [span for span in spans if "MatMul" in span["name"]]
    assert {steps[span["traceId"]] for span in products} == {3}
    assert {by_id[span["parentSpanId"]]["name"] for span in products} == {"compute"}
    assert list(tmp_path.glob("users/**/*.xplane.pb"))


def test_the_example_is_told_to_map_in_parallel(tmp_path):
    example = jobs.ROOT / "examples" / "tensorflow_job.py"
    jobs.run([*jobs.STEPSCOPE_RUN, example], tmp_path, KERAS_BACKEND="tensorflow")

    report = jobs.report(tmp_path)
    (finding,) = [found for found in report["findings"] if found["id"] == "input_bound"]
    assert report["steps"] == 60
    assert finding["culprit"].startswith("read_record (tensorflow_job.py:10)")
    assert "num_parallel_calls" in finding["advice"]
    assert "prefetch" in finding["advice"]


def test_an_unchecked_build_is_not_read_and_stand_ins_keep_a_histogram(tmp_path):
    source = """
from types import SimpleNamespace as Fields
from stepscope.instrumentation import Patches
from stepscope_instrumentation.tensorflow import _native_metrics as native

os.environ["STEPSCOPE_TF_NATIVE"] = "1"
native.install(Fields(__version__="9.9.9"), Patches())
limits = [2, 4, 8, 1e308]
old = Fields(bucket_limit=limits, bucket=[1, 0, 0, 0], sum=1)
new = Fields(bucket_limit=limits, bucket=[1, 2, 0, 1], sum=1 + 2.5 + 3 + 20, min=1, max=20)
print(json.dumps({"reading": native.reading, "samples": list(native.stand_ins(old, new))}))
"""
    done = jobs.run([*jobs.PLAIN, jobs.write_script(tmp_path, SET_UP + source)], tmp_path)

    seen = SimpleNamespace(**json.loads(done.stdout))
    assert "9.9.9 has not been checked" in done.stderr
    assert not seen.reading
    assert sum(seen.samples) == pytest.approx(25.5)
    assert [2 < sample < 4 for sample in seen.samples] == [True, True, False]
