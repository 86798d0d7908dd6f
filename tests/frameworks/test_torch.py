"""Plain PyTorch loops, instrumented in this process."""

import copy
import io
import itertools
import pickle
import queue
import threading
import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import stepscope
from stepscope_instrumentation.torch import TorchInstrumentor


@pytest.fixture
def seen(stepscope_capture, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    TorchInstrumentor().instrument()
    yield stepscope_capture
    TorchInstrumentor().uninstrument()


def phases(seen):
    return {p.labels["stepscope.phase"]: p.value for p in seen.points("stepscope.phase.time")}


def batches(count=10, **options):
    return DataLoader(TensorDataset(torch.randn(count * 4 - 1, 3)), batch_size=4, **options)


def trainee(kind=torch.optim.SGD):
    model = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 1))
    return model, kind(model.parameters(), lr=0.01)


def update(model, optimizer, inputs):
    optimizer.zero_grad()
    model(inputs).sum().backward()
    optimizer.step()


class Stream(IterableDataset):
    def __iter__(self):
        return iter(torch.randn(40, 3))


def plain():
    model, optimizer = trainee()
    for (inputs,) in batches():
        update(model, optimizer, inputs)


def accumulation():
    model, optimizer = trainee()
    for number, (inputs,) in enumerate(batches(30), 1):
        model(inputs).sum().backward()
        if number % 3 == 0:
            optimizer.step()
            optimizer.zero_grad()


def two_optimizers():
    first, second = trainee(), trainee()
    for (inputs,) in batches():
        update(*first, inputs)
        update(*second, inputs)


def a_fetch_for_each_optimizer():
    first, second, source = trainee(), trainee(), iter(batches(20))
    for _ in range(10):
        update(*first, next(source)[0])
        update(*second, next(source)[0])


def no_loader():
    model, optimizer = trainee()
    for _ in range(10):
        update(model, optimizer, torch.randn(4, 3))


def cached_batches():
    first, second = trainee(), trainee()
    for (inputs,) in itertools.islice(itertools.cycle(batches(3)), 10):
        update(*first, inputs)
        update(*second, inputs)


def iterable_dataset():
    model, optimizer = trainee()
    for inputs in DataLoader(Stream(), batch_size=4):
        update(model, optimizer, inputs)


def skipped_updates():
    (model, optimizer), scaler = trainee(), torch.amp.GradScaler("cpu")
    for number, (inputs,) in enumerate(batches()):
        optimizer.zero_grad()
        scaler.scale(model(inputs).sum() * (torch.inf if number % 2 else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    assert scaler.get_scale() < 2**16


def closures():
    model, optimizer = trainee(torch.optim.LBFGS)
    for (inputs,) in batches():

        def closure(inputs=inputs):
            optimizer.zero_grad()
            loss = model(inputs).square().sum()
            loss.backward()
            return loss

        optimizer.step(closure)


def subclassed_optimizer():
    class Clipped(torch.optim.SGD):
        def step(self):
            super().step()

    trainee()
    model, optimizer = trainee(Clipped)
    for (inputs,) in batches():
        update(model, optimizer, inputs)


def an_update_that_raises():
    model, optimizer = trainee()
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    for _ in range(9):
        update(model, optimizer, torch.randn(4, 3))


def left_in_evaluation_mode():
    model, optimizer = trainee()
    for (inputs,) in batches():
        update(model.eval(), optimizer, inputs)


def marked_by_hand():
    model, optimizer = trainee()
    for (inputs,) in batches():
        with stepscope.step():
            update(model, optimizer, inputs)
            update(model, optimizer, inputs)


@pytest.mark.parametrize(
    "loop",
    [
        plain,
        accumulation,
        two_optimizers,
        a_fetch_for_each_optimizer,
        no_loader,
        cached_batches,
        iterable_dataset,
        skipped_updates,
        closures,
        subclassed_optimizer,
        an_update_that_raises,
        left_in_evaluation_mode,
        marked_by_hand,
    ],
)
def test_steps_are_counted_exactly(seen, loop):
    loop()
    assert seen.value("stepscope.steps") == 10
    assert {"forward", "backward", "optimizer"} <= set(phases(seen))
    assert "evaluation" not in phases(seen)


def test_validation_and_checkpoints_have_their_phases_and_add_no_samples(seen):
    model, optimizer = trainee()
    for _ in range(2):
        for (inputs,) in batches():
            update(model.train(), optimizer, inputs)
        with torch.no_grad():
            for (inputs,) in batches():
                model.eval()(inputs)
                time.sleep(0.002)
        pickle.dumps(torch.ones(3))
        torch.save(model.state_dict(), io.BytesIO())
    stepscope.uninstrument()

    assert (seen.value("stepscope.steps"), seen.value("stepscope.samples")) == (20, 78)
    assert phases(seen)["evaluation"] >= 0.04
    assert seen.value("stepscope.checkpoints") == 2
    names = [span.name for span in seen.spans()]
    assert (names.count("evaluation"), names.count("checkpoint")) == (1, 1)


def test_a_loaders_settings_and_queue_are_recorded(seen):
    model, optimizer = trainee()
    for (inputs,) in batches(num_workers=1, prefetch_factor=3):
        update(model, optimizer, inputs)

    settings = {
        p.labels["stepscope.setting"]: p.value for p in seen.points("stepscope.loader.setting")
    }
    assert (settings["num_workers"], settings["prefetch_factor"], settings["batch_size"]) == (
        1,
        3,
        4,
    )
    assert seen.histogram("stepscope.loader.queue.utilization").count == 10
    assert seen.value("stepscope.loader.batches") == 10
    assert seen.value("tensorflow.data.elements") == 10


def test_the_wait_for_a_prefetching_thread_is_data(seen):
    model, optimizer = trainee()
    update(model, optimizer, torch.randn(4, 3))
    ready = queue.Queue(1)

    def prefetch():
        for batch in batches():
            time.sleep(0.05)
            ready.put(batch)
        ready.put(None)

    threading.Thread(target=prefetch).start()
    while batch := ready.get():
        update(model, optimizer, batch[0])

    assert seen.value("stepscope.steps") == 11
    assert phases(seen)["data"] > phases(seen)["other"]


class Broken(nn.Linear):
    def forward(self, inputs):
        inputs = super().forward(inputs)
        torch._dynamo.graph_break()
        return inputs.relu()


def compiled_job(part):
    """The graphs that the compiler made, and the last loss."""
    graphs = []

    def backend(graph, _):
        graphs.append(graph.code)
        return graph.forward

    def compiled(name, target, **options):
        return torch.compile(target, backend=backend, **options) if part == name else target

    torch.compiler.reset()
    torch.manual_seed(0)
    model, optimizer = trainee(torch.optim.Adam)
    if part == "breaks":
        model[0] = nn.Sequential(*[Broken(3, 3) for _ in range(12)])
    forward = compiled("breaks", compiled("module", model, fullgraph=True))
    loss_of = compiled("function", lambda inputs: forward(inputs).sin().sum(), fullgraph=True)
    step = compiled("optimizer", optimizer.step)

    def iteration(inputs):
        optimizer.zero_grad()
        loss = loss_of(inputs)
        loss.backward()
        step()
        return loss

    iteration = compiled("iteration", iteration)
    losses = [iteration(inputs).item() for (inputs,) in batches(drop_last=True)]
    return graphs, losses


@pytest.mark.parametrize("part", ["module", "breaks", "function", "optimizer", "iteration"])
def test_torch_compile_makes_the_same_graphs(stepscope_capture, part, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    without = compiled_job(part)
    TorchInstrumentor().instrument()
    try:
        assert compiled_job(part) == without
        assert stepscope_capture.value("stepscope.steps") == 9
        assert phases(stepscope_capture)["compile"] > 0
    finally:
        TorchInstrumentor().uninstrument()
    assert without[0]


def test_hooks_that_cannot_hide_give_way_to_torch_compile(stepscope_capture, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    without = compiled_job("breaks")
    with monkeypatch.context() as release:
        release.delattr(torch._C._dynamo.eval_frame, "set_code_exec_strategy")
        TorchInstrumentor().instrument()
    try:
        model, optimizer = trainee()
        for (inputs,) in batches():
            update(model, optimizer, inputs)
        assert compiled_job("breaks") == without
        assert stepscope_capture.value("stepscope.steps") == 10
        assert not hasattr(nn.Module.__call__, "__wrapped__")
        assert "after a call of torch.compile" in "".join(stepscope.report().to_dict()["notes"])
    finally:
        TorchInstrumentor().uninstrument()


def test_recompilation_is_named_with_its_reason_and_without_values(seen):
    torch.compiler.reset()
    model, optimizer = trainee()

    @torch.compile(backend="eager")
    def scaled_loss(inputs, secret):
        return model(inputs).sum() * len(secret)

    for number in range(5):
        scaled_loss(torch.randn(4, 3), f"password{number}").backward()
        optimizer.step()

    again = {"recompiled": "true", "code.function.name": "scaled_loss"}
    assert seen.value("stepscope.compilations", **again) == 4
    assert seen.value("stepscope.compile.reason") == "the value of secret changed"
    assert seen.value("tensorflow.core.graph_build_calls") == 5


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_models_and_loaders_still_pickle_script_and_export(seen):
    (model, optimizer), loader = trainee(), batches(num_workers=1)
    for (inputs,) in loader:
        update(model, optimizer, inputs)

    inputs = torch.randn(4, 3)
    for other in (
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        torch.jit.script(model),
        torch.jit.trace(model, inputs),
        torch.fx.symbolic_trace(model),
        torch.export.export(model, (inputs,), strict=True).module(),
        torch.export.export(model, (inputs,), strict=False).module(),
    ):
        assert torch.equal(other(inputs), model(inputs))
    assert pickle.loads(pickle.dumps(loader)).worker_init_fn is None
    assert pickle.loads(pickle.dumps(torch.save)) is torch.save


@pytest.fixture
def profiled(monkeypatch, request):
    monkeypatch.setenv("STEPSCOPE_PROFILE_STEPS", "3,25")
    return request.getfixturevalue("seen")


def test_operators_of_the_chosen_steps_are_spans_under_their_phase(profiled):
    model, optimizer = trainee()
    for (inputs,) in batches(30):
        update(model, optimizer, inputs)

    by_id = {span.context.span_id: span for span in profiled.spans()}
    parents = [by_id[span.parent.span_id] for span in profiled.spans("aten::linear")]
    assert [parent.name for parent in parents] == ["forward"] * 4
    steps = [by_id[parent.parent.span_id].attributes["stepscope.step"] for parent in parents]
    assert steps == [3, 3, 25, 25]
    assert profiled.value("stepscope.operator.calls", operator="aten::addmm") == 4


def test_the_users_own_profiler_wins(profiled):
    model, optimizer = trainee()
    for _ in range(2):
        update(model, optimizer, torch.randn(4, 3))
    with torch.profiler.profile() as users:  # ours has just started on step 3
        for _ in range(28):
            update(model, optimizer, torch.randn(4, 3))

    assert sum(event.name == "aten::linear" for event in users.events()) == 56
    assert not profiled.spans("aten::linear")
    assert profiled.value("stepscope.steps") == 30
