"""Steps that no optimizer's hook ends: updates by hand, and inference."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import stepscope
from stepscope._reports.notebook import Report, with_what_was_seen
from stepscope._runtime.current import runtime


@pytest.fixture(autouse=True)
def captured(stepscope_capture, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    gc.collect()  # the optimizers of earlier tests
    stepscope.instrument()
    runtime().live.begin_part()  # a report is on the whole process
    yield stepscope_capture
    stepscope.uninstrument()


def reported():
    runtime().catch_up()
    return Report(with_what_was_seen(runtime().live.end_part())).to_dict()


def network():
    return nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))


def loader(count=12):
    return DataLoader(torch.randn(count * 4, 3), 4)


def in_place(weight):
    with torch.no_grad():
        weight -= 0.01 * weight.grad
    weight.grad = None


def through_data(weight):
    weight.data.add_(weight.grad.data, alpha=-0.01)
    weight.grad.data.zero_()


def by_assignment(weight):
    weight.data = weight.data - 0.01 * weight.grad
    weight.grad.zero_()


@pytest.mark.parametrize("update", [in_place, through_data, by_assignment])
@pytest.mark.parametrize("accumulated", [1, 3])
@pytest.mark.parametrize("source", [iter, list])
def test_updates_by_hand_end_steps(update, accumulated, source):
    model = network()
    for _ in range(2):
        for number, batch in enumerate(source(loader(6 * accumulated)), 1):
            model(batch).square().mean().backward()
            if number % accumulated == 0:
                for weight in model.parameters():
                    update(weight)
        with torch.no_grad():
            for batch in loader():
                model(batch)
    report = reported()
    assert (report["steps"], report["inference"]) == (12, False)
    assert report["phases"]["evaluation"] > 0


def test_a_model_of_bare_tensors_has_steps():
    weight = torch.ones(3, requires_grad=True)
    for _ in range(12):
        (gradient,) = torch.autograd.grad((torch.randn(4, 3) @ weight).square().sum(), weight)
        weight.data -= 0.01 * gradient
    assert reported()["steps"] == 12


def test_gradients_with_no_update_are_no_steps_and_the_report_says_what_was_seen():
    model = network()
    for batch in loader():
        model.zero_grad()
        model(batch).sum().backward()
    torch.func.grad(lambda x: x.sum())(torch.ones(2))
    report = reported()
    assert report["steps"] == 0
    assert "13 gradients" in report["notes"][0]
    assert "with stepscope.step():" in report["findings"][0]["advice"]


def test_an_optimizer_that_holds_copies_of_the_weights_is_counted_once():
    model = network()
    copies = [weight.detach().clone() for weight in model.parameters()]
    optimizer = torch.optim.SGD(copies, 0.01)
    for batch in loader():
        model(batch).sum().backward()
        for copy, weight in zip(copies, model.parameters(), strict=True):
            copy.grad, weight.grad = weight.grad, None
        optimizer.step()
        for copy, weight in zip(copies, model.parameters(), strict=True):
            weight.data.copy_(copy)
    assert reported()["steps"] == 12


def attack(model, batch):
    change = torch.zeros_like(batch, requires_grad=True)
    model.requires_grad_(False)
    for _ in range(3):
        model(batch + change).sum().backward()
        in_place(change)
    model.requires_grad_(True)
    return batch + change.detach()


@pytest.mark.parametrize("attacks_first", [False, True])
def test_an_inner_loop_by_hand_adds_no_step_to_an_optimizers(attacks_first):
    model = network()
    for batch in loader(4 * attacks_first):
        attack(model, batch)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in loader():
        model(attack(model, batch)).sum().backward()
        optimizer.step()
    assert [loop["steps"] for loop in reported()["loops"]] == [12] * (1 + attacks_first)


@pytest.mark.parametrize("steps", [0, 12])
def test_watched_weights_go_with_their_model_and_can_be_swapped(steps):
    def train():
        model = network()
        for batch in loader(steps or 1):
            model(batch).sum().backward()
            for weight in model.parameters() if steps else ():
                in_place(weight)
        assert not any(map(weakref.getweakrefcount, model.parameters()))
        return [weakref.ref(weight) for weight in model.parameters()]

    assert [weight() for weight in train()] == [None] * 4
    assert reported()["steps"] == steps


def scoring():
    model, loss = network().eval(), nn.MSELoss()
    with torch.inference_mode():
        for batch in loader():
            loss(model(batch), model(-batch))


def embedding_with_no_loader():
    encoder, head, transform = network(), nn.Linear(1, 1), nn.Tanh()
    with torch.no_grad():
        for _ in range(12):
            head(encoder(torch.stack([transform(row) for row in torch.randn(4, 3)])))


def with_gradients_left_on():
    model = network().eval()
    for batch in loader():
        model(batch)


def compiled():
    model = torch.compile(network(), backend="eager")
    with torch.no_grad():
        for batch in loader():
            model(batch)


@pytest.mark.parametrize(
    "job", [scoring, embedding_with_no_loader, with_gradients_left_on, compiled]
)
def test_a_batch_of_inference_is_a_step(job):
    job()
    report = reported()
    assert (report["steps"], report["inference"]) == (12, True)
    assert "evaluation" not in report["phases"]


@pytest.mark.parametrize("has_optimizer", [True, False])
def test_inference_before_training_is_part_of_the_start(has_optimizer):
    scoring()
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01) if has_optimizer else None
    for batch in loader(15):
        model(batch).sum().backward()
        if optimizer:
            optimizer.step()
        else:
            in_place(model[2].bias)
    scoring()
    report = reported()
    assert (report["steps"], report["inference"], len(report["loops"])) == (15, False, 1)


def test_a_few_calls_of_a_model_start_nothing(captured):
    model = network().eval()
    for batch in loader(5):
        model(batch)
    assert not captured.points("stepscope.steps")
