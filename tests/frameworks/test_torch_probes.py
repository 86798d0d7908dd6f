"""Probed steps of PyTorch models, instrumented in this process."""

import gc
import warnings
import weakref

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import stepscope
from stepscope._runtime.current import local, runtime
from stepscope_instrumentation.torch import TorchInstrumentor, _batches, _probe
from support.device import Machine

STEPS = 14


@pytest.fixture
def seen(stepscope_capture, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime(), "live", type(runtime().live)(runtime()))
    TorchInstrumentor().instrument()
    yield stepscope_capture
    TorchInstrumentor().uninstrument()


@pytest.fixture
def ticks(monkeypatch):
    """The probe's clock, which only the test's modules move."""
    now = [0.0]
    monkeypatch.setattr(_probe, "perf_counter", lambda: now[0])
    return now


def train(model, inputs, loss=torch.sum, steps=STEPS, **backward):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
    for _ in range(steps):
        optimizer.zero_grad()
        losses.append(loss(model(inputs)))
        losses[-1].backward(**backward)
        optimizer.step()
    return [each.item() for each in losses]


def model_seen():
    runtime().catch_up()
    rank = runtime().live.current().typical  # with the totals of earlier tests' loops
    return (rank.loops or [rank])[0].model


def rows(model):
    return {
        str(module): (module.forward, module.backward, module.calls)
        for outermost in model.modules
        for module in outermost.walk()
    }


class Costs(nn.Module):
    """Takes exactly these times on the probe's clock."""

    def __init__(self, now, forward, backward):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))
        self.now, self.seconds = now, (forward, backward)

    def forward(self, inputs):
        self.now[0] += self.seconds[0]
        return Spends.apply(inputs * self.weight, self)


class Spends(torch.autograd.Function):
    @staticmethod
    def forward(context, inputs, module):
        context.module = module
        context.save_for_backward(inputs)
        return inputs.clone()

    @staticmethod
    def backward(context, gradient):
        assert context.saved_tensors
        context.module.now[0] += context.module.seconds[1]
        return gradient, None


class Block(nn.Module):
    def __init__(self, now):
        super().__init__()
        self.cheap, self.dear = Costs(now, 1, 2), Costs(now, 3, 20)

    def forward(self, inputs):
        return self.dear(self.cheap(inputs))


class Stack(nn.Module):
    def __init__(self, now, run=lambda block, hidden: block(hidden)):
        super().__init__()
        self.stem, self.run = Costs(now, 5, 7), run
        self.blocks = nn.ModuleList(Block(now) for _ in range(3))

    def forward(self, inputs):
        hidden = self.stem(inputs)
        for block in self.blocks:
            hidden = self.run(block, hidden)
        return hidden


def test_each_module_gets_its_own_time_both_ways_and_like_blocks_are_folded(seen, ticks):
    loss = Costs(ticks, 0, 9)
    train(Stack(ticks), torch.ones(2), lambda outputs: Spends.apply(outputs, loss).sum())
    assert rows(model_seen()) == {
        "Stack": (17, 73, 1),
        "Stack.blocks.* (Block)": (12, 66, 3),
        "Stack.blocks.*.dear (Costs)": (9, 60, 3),
        "Stack.blocks.*.cheap (Costs)": (3, 6, 3),
        "Stack.stem (Costs)": (5, 7, 1),
        "(outside modules)": (0, 9, 1),
    }


@pytest.mark.parametrize("reentrant", [True, False])
def test_what_a_checkpoint_computes_again_is_each_modules_own_backward(seen, ticks, reentrant):
    model = Stack(ticks, lambda block, hidden: checkpoint(block, hidden, use_reentrant=reentrant))
    train(model, torch.ones(2))
    found = rows(model_seen())
    assert found["Stack.blocks.*.cheap (Costs)"] == (3, 6 + 3, 3)
    assert found["Stack.blocks.*.dear (Costs)"] == (9, 60 + 9, 3)


def test_an_evaluation_is_not_taken_for_the_steps_own_passes(seen, ticks):
    model = Stack(ticks)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(1, STEPS):
        model.train()(torch.ones(2)).sum().backward()
        optimizer.step()
        if step < 9:
            with torch.no_grad():
                model.eval()(torch.ones(2))
    assert rows(model_seen())["Stack"] == (17, 73, 1)


def test_two_optimizers_make_one_probed_step(seen, ticks):
    maker, judge = Block(ticks), Costs(ticks, 1, 1)
    optimizers = [torch.optim.SGD(part.parameters(), 0.01) for part in (judge, maker)]
    for _ in range(STEPS + 4):
        made = maker(torch.ones(2))
        for optimizer, shown in zip(optimizers, (made.detach(), made), strict=True):
            judge(shown).sum().backward()
            optimizer.step()
    model = model_seen()
    assert (rows(model)["Block"], rows(model)["Costs"]) == ((4, 22, 1), (2, 2, 2))
    assert model.earlier_nodes == 0


def test_a_probed_steps_modules_are_spans_under_their_phases_and_it_is_never_slow(seen):
    train(nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 1)), torch.ones(64, 64))
    spans = {span.context.span_id: span for span in seen.spans()}
    probed = [s.attributes for s in spans.values() if s.attributes.get("stepscope.probed")]
    assert [(a["stepscope.step"], a["stepscope.slow"]) for a in probed] == [
        (5, False),
        (8, False),
        (11, False),
    ]
    parents = {
        (spans[span.parent.span_id].name, span.name, span.attributes["stepscope.module"])
        for span in spans.values()
        if "stepscope.module" in span.attributes
    }
    assert parents == {
        ("forward", "Sequential", "Sequential"),
        ("backward", "Sequential", "Sequential"),
        ("Sequential", "Linear", "Sequential/* (Linear)"),
    }


class Looping(nn.Module):
    def __init__(self, turn):
        super().__init__()
        self.inner, self.turn = nn.Linear(4, 4), turn

    def forward(self, inputs):
        carried = inputs[0] * self.inner.bias
        for row in inputs:
            carried = self.turn(self, carried, row)
        return carried


@pytest.mark.parametrize(
    ("turn", "is_chain"),
    [
        (lambda self, total, row: total + self.inner(row).tanh(), False),
        (lambda self, total, row: total + (row * self.inner.bias).tanh(), False),
        (lambda self, state, row: self.inner(state + row).tanh(), True),
        (lambda self, state, row: (state * self.inner.bias + row).tanh(), True),
    ],
)
def test_a_loops_graph_shows_whether_its_turns_need_each_other(seen, turn, is_chain):
    train(Looping(turn), torch.ones(50, 4))
    (loop,) = model_seen().loops
    assert loop.code.file == "test_torch_probes.py"
    assert loop.nodes >= 150
    assert loop.depth >= 100 if is_chain else loop.depth <= 5


def attack(model, inputs):
    for _ in range(10):
        inputs = inputs.detach().requires_grad_()
        inputs = inputs + torch.autograd.grad(model(inputs).sum(), inputs)[0].sign()
    return model(inputs.detach())


def attack_in_place(model, inputs):
    change = torch.zeros_like(inputs, requires_grad=True)
    for _ in range(10):
        model(inputs + change).sum().backward()
        change.data += change.grad.sign()
    return model(inputs + change.detach())


def adapt(model, inputs):
    weights = dict(model.named_parameters())
    for _ in range(10):
        loss = torch.func.functional_call(model, weights, inputs).square().sum()
        found = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        weights = {name: w - g / 99 for (name, w), g in zip(weights.items(), found, strict=True)}
    return torch.func.functional_call(model, weights, inputs)


def each_sample(model, inputs):
    for row in inputs:
        model(row).sum().backward()
    return model(inputs)


def jacobian(model, inputs):
    outputs = model(inputs := inputs.clone().requires_grad_())
    return sum(torch.autograd.grad(row.sum(), inputs, create_graph=True)[0] for row in outputs)


@pytest.mark.parametrize(
    ("step", "inner_loop", "graph_loops"),
    [(attack, 1, 0), (attack_in_place, 1, 0), (adapt, 1, 0), (each_sample, 0, 1), (jacobian, 0, 0)],
)
def test_turns_that_gradients_link_are_not_called_independent(seen, step, inner_loop, graph_loops):
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(STEPS):
        step(model, torch.ones(10, 4)).sum().backward()
        optimizer.step()
    assert (model_seen().inner_loop, len(model_seen().loops)) == (inner_loop, graph_loops)


def test_a_deep_model_and_a_librarys_own_recurrence_are_no_loop(seen):
    model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(80)], nn.GRU(4, 4))
    train(model, torch.ones(30, 4), lambda outputs: outputs[0].sum())
    assert model_seen().nodes > 300
    assert model_seen().loops == ()


def test_a_graph_that_reaches_into_earlier_steps_names_what_keeps_it(seen):
    class Remembers(nn.Linear):
        state = 0

        def forward(self, inputs):
            self.state = self.state + super().forward(inputs)
            return self.state

    train(nn.Sequential(Remembers(2, 2), nn.Tanh()), torch.ones(1, 2), retain_graph=True)
    model = model_seen()
    assert model.first_nodes < model.earlier_nodes < model.nodes
    assert model.graph_keeper.startswith("Remembers.forward (test_torch_probes.py:")


@pytest.mark.parametrize(("tied", "not_looked_up"), [(False, (100 - 3) * 8), (True, 0)])
def test_the_models_size_and_precision(seen, tied, not_looked_up):
    model = nn.Sequential(nn.Embedding(100, 8), nn.Linear(8, 100), nn.LayerNorm(100)).double()
    model[2].requires_grad_(False)
    if tied:
        model[1].weight = model[0].weight
    train(model, torch.arange(3))
    context = stepscope.report().to_dict()["loops"][0]["context"]
    trainable = 900 + 800 * (not tied)
    assert (context["device"], context["precision"]) == ("cpu", "float64")
    assert (context["parameters"], context["trainable_parameters"]) == (trainable + 200, trainable)
    assert model_seen().not_looked_up == not_looked_up


@pytest.mark.parametrize(
    ("steps", "modes"), [(range(STEPS), {"anomaly_detection"}), ([10], set()), (range(9), set())]
)
def test_a_mode_counts_only_while_it_stays_on(seen, steps, modes):
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(STEPS):
        with torch.autograd.set_detect_anomaly(step in steps):
            model(torch.ones(2)).sum().backward()
        optimizer.step()
    assert model_seen().modes == modes


def test_a_compiled_region_is_named_and_not_entered(seen):
    class Partly(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
            self.fast = torch.compile(lambda inputs: self.inner(inputs), backend="eager")

        def forward(self, inputs):
            return self.fast(inputs)

    train(Partly(), torch.ones(4))
    assert [module.kind for module in model_seen().modules[0].walk()] == ["Partly", "(compiled)"]


def test_probing_changes_no_result_moves_no_warning_and_keeps_nothing(seen):
    class Warns(nn.Module):
        def forward(self, inputs):
            warnings.warn("once", stacklevel=4)
            return inputs

    def outcome():
        torch.manual_seed(0)
        layer = nn.TransformerEncoderLayer(8, 2, 16)
        model = nn.Sequential(nn.Embedding(9, 8), layer, Warns(), layer, nn.BatchNorm1d(8))
        with warnings.catch_warnings(record=True) as shown:
            warnings.simplefilter("default")
            losses = train(model, torch.arange(9), lambda outputs: outputs[::2].square().mean())
        weights = [parameter.tolist() for parameter in model.parameters()]
        return (
            (losses, weights, torch.rand(1).item()),
            {(w.filename, w.lineno) for w in shown if str(w.message) == "once"},
            weakref.ref(layer),
        )

    probed, shown, layer = outcome()
    assert len(shown) == 1
    assert model_seen().modules
    gc.collect()
    assert layer() is None
    TorchInstrumentor().uninstrument()
    assert outcome()[0] == probed
    TorchInstrumentor().instrument()


def test_a_step_that_fails_in_a_probe_costs_only_that_probe(seen, ticks):
    model = Stack(ticks)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(1, STEPS):
        if step == 5:
            with pytest.raises(TypeError):
                model(None)
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    assert rows(model_seen())["Stack"] == (17, 73, 1)


def test_on_a_device_the_times_are_its_own_and_are_never_waited_for(seen, monkeypatch):
    machine, loop = Machine(monkeypatch), local.loop
    monkeypatch.setattr(_probe, "perf_counter", lambda: machine.host)
    monkeypatch.setattr(type(loop), "clock", machine.clock)
    monkeypatch.setattr(loop, "devices", [torch.device("xpu", 0)])

    class Launches(nn.Linear):
        def forward(self, inputs):
            machine.launch(self.out_features)
            return super().forward(inputs)

    model, probe = nn.Sequential(Launches(1, 2), nn.Tanh(), Launches(2, 5)), _probe.Probe(loop)
    model(torch.ones(1))
    probe.stop()
    assert not probe.is_ready()
    machine.item()
    assert probe.is_ready()
    figures = {labels: n for group in probe.anatomy().figures for (_, labels), n in group.items()}
    assert figures["Sequential/* (Launches)", "forward"] == pytest.approx(7, rel=0.001)


def test_the_setting_turns_probing_off(seen, monkeypatch):
    TorchInstrumentor().uninstrument()
    monkeypatch.setenv("STEPSCOPE_PROBE", "0")
    TorchInstrumentor().instrument()
    train(nn.Linear(2, 2), torch.ones(2))
    assert seen.value("stepscope.steps") == STEPS
    assert model_seen().modules == ()


def test_gradients_that_are_not_used_and_updates_that_have_none(seen):
    teacher, student, frozen = nn.Linear(4, 10), nn.Linear(4, 2), nn.Linear(4, 1)
    optimizer = torch.optim.SGD([*student.parameters(), *frozen.parameters()], 0.01)
    for parameter in frozen.parameters():
        parameter.grad = torch.zeros_like(parameter)
    for _ in range(STEPS):
        inputs = torch.ones(4) + frozen(torch.ones(4)).detach()
        (teacher(inputs).sum() - student(inputs).sum()).backward()
        optimizer.step()
    assert (model_seen().not_updated, model_seen().not_reached) == (50 - 5, 5)
    assert model_seen().not_updated_in == "Linear"


@pytest.mark.parametrize("from_loader", [True, False])
def test_padding_is_read_from_the_attention_mask(seen, from_loader):
    class Masked(nn.Linear):
        def forward(self, attention_mask):
            return super().forward(attention_mask)

    model, mask = Masked(6, 1), torch.ones(3, 6).tril(1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    batches = [{"attention_mask": mask}] * STEPS
    for batch in torch.utils.data.DataLoader(batches, None) if from_loader else batches:
        (model(mask) if from_loader else model(**batch)).sum().backward()
        optimizer.step()
    assert (model_seen().width, model_seen().longest, model_seen().mean_length) == (6, 4, 3)


@pytest.mark.parametrize("mask", [torch.zeros(2, 6), torch.full((2, 6), -1e9).triu(5)])
def test_a_mask_in_which_zero_means_keep_is_no_padding(mask):
    assert _batches.lengths({"attention_mask": mask}) is None


def test_a_loaders_transforms_are_no_part_of_the_model(seen, ticks):
    transform, model = Costs(ticks, 100, 0), Block(ticks)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    loader = torch.utils.data.DataLoader(torch.ones(STEPS, 2), None, collate_fn=transform)
    for batch in loader:
        model(batch.detach()).sum().backward()
        optimizer.step()
    assert [module.kind for module in model_seen().modules] == ["Block"]


def test_a_gradient_of_a_gradient_is_no_loop(seen):
    model = nn.Sequential(*[m for _ in range(20) for m in (nn.Linear(2, 2), nn.Tanh())])
    inputs = torch.ones(3, 2, requires_grad=True)

    def residual(outputs):
        return torch.autograd.grad(outputs.sum(), inputs, create_graph=True)[0].square().sum()

    train(model, inputs, residual)
    assert (model_seen().higher_order, model_seen().loops) == (1, ())


def test_an_embedding_that_is_also_multiplied_by_is_used_whole(seen):
    model = nn.Embedding(100, 8)
    train(model, torch.arange(3), lambda outputs: (outputs @ model.weight.T).tanh().sum())
    assert (model_seen().trainable, model_seen().not_looked_up) == (800, 0)


@pytest.mark.parametrize("place", ["note_batch", "watch_backward"])
def test_an_interrupt_in_a_probe_leaves_no_phase_open(seen, monkeypatch, place):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(_probe.Probe, place, interrupt)
        train(nn.Linear(2, 2), torch.ones(2))
    local.loop.aggregate()
    assert not local.loop.in_forward
    assert not local.loop.position().inside
