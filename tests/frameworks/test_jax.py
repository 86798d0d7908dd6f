import json

import pytest

from support import jobs

PRELUDE = """
import copy, functools, gc, json, weakref
import jax, jax.numpy as jnp, numpy as np
import stepscope

def loss_of(w, x):
    return jnp.mean(jnp.tanh(x @ w) ** 2)

def sgd(w, x):
    loss, gradient = jax.value_and_grad(loss_of)(w, x)
    return w - 0.1 * gradient, loss
"""


def run(folder, source):
    script = jobs.write_script(folder, PRELUDE + source)
    return jobs.run([*jobs.STEPSCOPE_RUN, script], folder).stdout, jobs.report(folder)


def test_loops_are_told_by_what_they_do(tmp_path):
    source = """
counts, x = {}, jnp.ones((4, 4))

def case(loop):
    before = stepscope.report().to_dict()["steps"]
    w = jnp.ones((4, 4))
    for step in range(6):
        w = loop(w)
    w.block_until_ready()
    counts[loop.__name__] = stepscope.report().to_dict()["steps"] - before

train_step = jax.jit(lambda w: jnp.tanh(w @ w))
saliency = jax.jit(jax.grad(loss_of, 1))
update = jax.jit(sgd, donate_argnums=0)
gradient, apply = jax.jit(jax.grad(loss_of)), jax.jit(lambda w, a, b: w - a - b)
first, second = jax.jit(lambda w: sgd(w, x)[0]), jax.jit(lambda w: sgd(w, 2 * x)[0])
either = jax.jit(lambda w, train: sgd(w, x)[0] if train else w + 0, static_argnames="train")
ahead = jax.jit(lambda w: sgd(w, 3 * x)[0]).lower(x).compile()
nested = jax.jit(lambda w: w - gradient(w, x))

@case
def sampling(w): return train_step(w)
@case
def attribution(w): saliency(w, x); return w
@case
def donating(w): return update(w, x)[0]
@case
def accumulating(w): return apply(w, gradient(w, x), gradient(w, x))
@case
def two_updates(w): return second(first(w))
@case
def with_flag(w): w = either(w, train=True); either(w, train=False); return w
@case
def ahead_of_time(w): return ahead(w)
@case
def traced_before(w): return nested(w)

class Model:
    @functools.partial(jax.jit, static_argnums=0)
    def double(self, x): return 2 * x

assert Model().double(2.0) == 4 and jax.vmap(train_step)(x[None]).shape == (1, 4, 4)
assert jax.grad(lambda w: train_step(w).sum())(x).shape == (4, 4)
assert isinstance(update, jax.stages.Wrapped) and update.__wrapped__ is sgd
assert copy.copy(train_step)(x).shape == (4, 4)
rebuild, arguments = update.__reduce_ex__(4)
assert type(rebuild(*arguments)).__name__ == "PjitFunction"
given = jnp.ones((4, 4))
result = update(given, x)[0].block_until_ready()
assert given.is_deleted()
print(json.dumps(counts))
"""
    out, report = run(tmp_path, source)
    trained = "donating accumulating two_updates with_flag ahead_of_time traced_before"
    assert json.loads(out) == {"sampling": 0, "attribution": 0, **dict.fromkeys(trained.split(), 6)}
    assert not report["notes"]


def test_time_is_the_devices_and_recompilation_is_named(tmp_path):
    source = """
update, evaluate = jax.jit(sgd), jax.jit(loss_of)
w, x = jnp.ones((900, 900)) / 900, np.ones((900, 900), "float32")
old = []
gc.disable()
for step in range(30):
    old.append(weakref.ref(w))
    w, loss = update(w, x[: 900 - step // 6])
    float(loss)
    jnp.ones(step % 5 + 1)
    if step == 20:
        float(evaluate(w, x))
assert not any(ref() is not None for ref in old[:-1])
"""
    _, report = run(tmp_path, source)
    phases = report["phases"]
    assert report["steps"] == 30
    assert phases["compute"] > 2 * phases["other"]
    assert phases["evaluation"] > 0
    (finding,) = [f for f in report["findings"] if f["id"] == "recompilation"]
    assert finding["culprit"].startswith("sgd (job.py")
    assert "again 4 times" in finding["evidence"]
    assert "the shape of x changed" in finding["evidence"]


@pytest.mark.parametrize("marked", [False, True])
def test_a_gradient_outside_jit_needs_marks(tmp_path, marked):
    source = f"""
import contextlib
gradient, w = jax.grad(loss_of), jnp.ones((4, 4))
for step in range(25):
    with stepscope.step() if {marked} else contextlib.nullcontext():
        w = w - gradient(w, w)
"""
    _, report = run(tmp_path, source)
    assert report["steps"] == 25 * marked
    assert any("stepscope.step()" in note for note in report["notes"]) != marked
    assert "jax.grad outside jax.jit" in [finding["culprit"] for finding in report["findings"]]


def test_an_update_outside_jit_makes_a_step_of_each_set_of_weights(tmp_path):
    source = """
def unrolled(w, x):
    for turn in range(40):
        x = x @ w
    return x.sum()

gradient, w, x = jax.jit(jax.grad(unrolled)), jnp.eye(4), jnp.ones((2, 4))
for step in range(22):
    w = w - 1e-9 * (gradient(w, x) - gradient(w, 2 * x))
for step in range(3):
    w = w - jax.jit(jax.grad(lambda w, x: loss_of(w, x)))(w, x)
"""
    probe_every_step = """
from stepscope._recording.probes import Prober
Prober._is_due = lambda prober: True
"""
    _, report = run(tmp_path, source.replace("\nfor step", f"{probe_every_step}for step", 1))
    assert (report["steps"], report["notes"]) == (25, [])
    assert report["context"]["trainable_parameters"] == 16
    model = jobs.stored_run(tmp_path).typical.model
    assert model.modes == {"update_outside_jit"}
    assert model.unrolled >= 40
    assert model.unrolled_in.startswith("unrolled (job.py:")


def test_orbax_saves_are_checkpoints_and_a_functions_batches_are_input(tmp_path):
    source = """
import os, time
import orbax.checkpoint as ocp

def read():
    time.sleep(0.03)
    return np.ones((4, 4), "float32")

update, w = jax.jit(sgd), jnp.ones((4, 4))
options = ocp.CheckpointManagerOptions(save_interval_steps=20)
with ocp.CheckpointManager(os.path.abspath("saved"), options=options) as manager:
    for step in range(80):
        batch = read()
        w, loss = update(w, batch)
        manager.save(step, args=ocp.args.StandardSave({"w": w}))
"""
    _, report = run(tmp_path, source)
    assert report["steps"] == 80
    assert jobs.stored_run(tmp_path).typical.checkpoints == 5  # with the wait at the end
    waiting = next(finding for finding in report["findings"] if finding["id"] == "input_bound")
    assert waiting["culprit"].startswith("read (")


def test_a_torch_model_that_only_infers_leaves_the_steps_to_jax(tmp_path):
    source = """
import torch

encoder = torch.nn.Linear(4, 4).eval().requires_grad_(False)
for _ in range(3):
    encoder(torch.ones(4))
update, w = jax.jit(sgd), jnp.ones((4, 4))
for step in range(30):
    w, loss = update(w, encoder(torch.ones(4, 4)).numpy())
"""
    _, report = run(tmp_path, source)
    assert (report["steps"], report["inference"], report["notes"]) == (30, False, [])
