import json

import pytest

from support import jobs, versions

JAX = pytest.param("jax", marks=versions.since(*versions.KERAS_ON_JAX))

JOB = """
import json, os, time
import keras, numpy as np
import stepscope

x = np.ones((80, 4), "float32")
y, seen = x[:, :1], {}

class Slow(keras.utils.PyDataset):
    def __len__(self): return 10
    def __getitem__(self, index):
        time.sleep(0.03)
        return x[:8], y[:8]

def case(name, call, optimizer="sgd", **options):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(optimizer, "mse", **options)
    before, started = stepscope.report().to_dict(), time.perf_counter()
    call(model)
    wall, after = time.perf_counter() - started, stepscope.report().to_dict()
    steps = after["steps"] - before["steps"]
    assert steps == keras.ops.convert_to_numpy(model.optimizer.iterations), name
    assert len(after["loops"]) == sum(case["steps"] > 0 for case in seen.values()) + bool(steps)
    seen[name] = {phase: s - before["phases"].get(phase, 0) for phase, s in after["phases"].items()}
    seen[name] |= {"steps": steps, "wall": wall}

case("alone", lambda m: (m.evaluate(x, y, verbose=0), m.predict(x, verbose=0)))
saving = keras.callbacks.ModelCheckpoint("model.keras")
options = dict(epochs=2, validation_data=(x, y), callbacks=[saving], verbose=0)
case("slow", lambda m: m.fit(Slow(), **options))
group = {"steps_per_execution": int(os.environ["GROUP"])}
case("groups", lambda m: m.fit(x, y, batch_size=8, epochs=2, verbose=0), **group)
case("unsized", lambda m: m.fit(((x, y) for _ in range(7)), verbose=0), **group)
accumulating = keras.optimizers.SGD(gradient_accumulation_steps=2)
case("accumulating", lambda m: m.fit(x, y, batch_size=8, verbose=0), accumulating)
if keras.config.backend() == "torch":
    import torch
    data = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    case("loader", lambda m: m.fit(torch.utils.data.DataLoader(data, 8), verbose=0))
print(json.dumps(seen))
"""


@pytest.mark.parametrize(
    "back_end", [JAX, pytest.param("torch", marks=pytest.mark.long), "tensorflow"]
)
def test_fit(tmp_path, back_end):
    script = jobs.write_script(tmp_path, JOB)
    refuses_groups = back_end == "torch" and versions.is_older("keras", "3.16")
    variables = {"KERAS_BACKEND": back_end, "GROUP": "1" if refuses_groups else "4"}
    done = jobs.run([*jobs.STEPSCOPE_RUN, script], tmp_path, **variables)
    seen = json.loads(done.stdout.splitlines()[-1])
    expected = {"alone": 0, "slow": 20, "groups": 20, "unsized": 7, "accumulating": 5}
    if back_end == "torch":
        # Newer Keras uses up two batches to build the model.
        expected |= {"loader": 10, "unsized": 7 if refuses_groups else 5}
    assert {name: case.pop("steps") for name, case in seen.items()} == expected
    slow = seen["slow"]
    assert slow.pop("wall") >= sum(slow.values())
    assert min(slow[phase] for phase in ("data", "compute", "evaluation", "checkpoint")) > 0
    if back_end != "tensorflow":  # which prefetches
        assert slow["data"] >= 20 * 0.03
    if back_end == "torch":
        assert min(slow[phase] for phase in ("forward", "backward", "optimizer")) > 0
    report = jobs.report(tmp_path)
    assert report["steps"] == sum(expected.values())
    unseen = any("cannot be seen" in note for note in report["notes"])
    assert unseen == (back_end == "tensorflow")


@versions.since(*versions.KERAS_ON_JAX)
def test_dispatch_stays_asynchronous_and_a_slow_callback_is_named(tmp_path):
    source = """
    import threading, time
    import keras, numpy as np

    class Where(keras.callbacks.Callback):
        async_safe = True
        def on_train_batch_end(self, batch, logs=None):
            assert threading.current_thread() is not threading.main_thread()

    class Uploader(keras.callbacks.Callback):
        def on_train_batch_begin(self, batch, logs=None):
            time.sleep(0.03)

    x = np.ones((100, 4), "float32")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(x, x[:, :1], batch_size=1, callbacks=[Where(), Uploader()], verbose=0)
    """
    script = jobs.write_script(tmp_path, source)
    jobs.run([*jobs.STEPSCOPE_RUN, script], tmp_path, KERAS_BACKEND="jax")
    culprits = {f["id"]: f["culprit"] for f in jobs.report(tmp_path)["findings"]}
    assert "Uploader.on_train_batch_begin" in culprits["host_overhead"]


SOURCES = """
import json, time
import keras, numpy as np
import stepscope

x = np.ones((8, 4), "float32")

class Slow(keras.utils.PyDataset):
    def __len__(self): return 50
    def __getitem__(self, index):
        time.sleep(0.04 * self.workers)
        return x, x

def generate():
    for index in range(50):
        time.sleep(0.04)
        yield x, x

def model():
    made = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    made.compile("sgd", "mse")
    return made

scorer = model()
for _ in range(3):
    scorer.predict(x, verbose=0)
scorer.predict(Slow(), verbose=0)
print(json.dumps(stepscope.report().to_dict()))
for source in (Slow(), Slow(workers=2), generate()):
    model().fit(source, verbose=0)
"""


@pytest.mark.parametrize(
    "back_end",
    [
        pytest.param("jax", marks=[*JAX.marks, pytest.mark.long]),
        pytest.param("tensorflow", marks=versions.since(*versions.KERAS_FETCHES_IN_PYTHON)),
    ],
)
def test_the_users_source_is_named_with_keras_own_setting(tmp_path, back_end):
    script = jobs.write_script(tmp_path, SOURCES)
    done = jobs.run([*jobs.STEPSCOPE_RUN, script], tmp_path, KERAS_BACKEND=back_end)
    predicting = json.loads(done.stdout.splitlines()[-1])
    assert (predicting["steps"], predicting["inference"]) == (53, True)
    loops = (predicting, *jobs.report(tmp_path)["loops"])
    *datasets, generator = (
        next(finding for finding in loop["findings"] if finding["id"] == "input_bound")
        for loop in loops
    )
    for finding, workers in zip(datasets, (1, 1, 2), strict=True):
        assert finding["culprit"].startswith("Slow.__getitem__ (")
        assert f"The loader has workers={workers}," in finding["evidence"]
        assert finding["action"]["settings"]["workers"] > workers
    assert loops[2]["context"]["workers"] == 2
    assert generator["culprit"].startswith("generate (")


@pytest.mark.long
def test_a_source_that_never_rests_is_named_where_the_wait_is_inside_the_graph(tmp_path):
    in_groups = SOURCES.replace('"mse")', '"mse", steps_per_execution=2)')
    script = jobs.write_script(tmp_path, in_groups.replace("scorer.predict(Slow(), verbose=0)", ""))
    jobs.run([*jobs.STEPSCOPE_RUN, script], tmp_path, KERAS_BACKEND="tensorflow")
    culprits = [
        finding["culprit"].partition(" (")[0]
        for loop in jobs.report(tmp_path)["loops"]
        for finding in loop["findings"]
        if finding["title"] == "Training probably waits for its data"
    ]
    assert culprits == ["Slow.__getitem__", "Slow.__getitem__", "generate"]
