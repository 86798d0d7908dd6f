"""When PyTorch training is another loop, and when it is not."""

import copy
import threading

import pytest
import torch

import stepscope
from stepscope import _names as names


@pytest.fixture
def captured(stepscope_capture):
    stepscope.instrument()
    yield stepscope_capture
    stepscope.uninstrument()


def by_loop(captured, metric="stepscope.steps", **labels):
    return {p.labels.get(names.LOOP, "1"): p.value for p in captured.points(metric, **labels)}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.01)


def train(model, optimizer=None, steps=4, **options):
    optimizer = optimizer or sgd(model)
    for batch in torch.utils.data.DataLoader(torch.ones(steps, 2), **options):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    return model, optimizer


def linear():
    return torch.nn.Linear(2, 2)


def trials_that_are_dropped():
    for _ in range(3):
        train(linear())


def trials_that_are_kept():
    return [train(linear(), steps=1) for _ in range(3)]


def folds_from_one_template():
    template = linear()
    template(torch.ones(2))
    for _ in range(2):
        train(copy.deepcopy(template))


def a_shape_check_before_the_second_optimizer():
    train(linear())
    model = linear()
    model(torch.ones(2))
    train(model)


def a_new_optimizer_for_each_epoch():
    model = linear()
    for _ in range(3):
        train(model)


def a_backbone_that_thaws():
    model = torch.nn.Sequential(linear(), linear())
    train(model, sgd(model[1]))
    train(model, sgd(model[0]))


def bare_tensors_with_a_new_optimizer():
    weights = torch.ones(2, requires_grad=True)
    for _ in range(2):
        train(weights.mul, torch.optim.SGD([weights], 0.01))


def two_gans():
    for _ in range(2):
        pairs = [(model, sgd(model)) for model in (linear(), linear())]
        for _ in range(4):
            for model, optimizer in pairs:
                model(torch.ones(2)).sum().backward()
                optimizer.step()


def a_probe_after_each_epoch():
    model = linear()
    optimizer = sgd(model)
    for _ in range(2):
        train(model, optimizer)
        train(linear(), steps=2)


def inner_loops_in_marked_steps():
    for _ in range(3):
        with stepscope.step():
            train(linear())


def an_adversarial_example_in_each_step():
    model = linear()
    optimizer = sgd(model)
    for _ in range(4):
        noise = torch.zeros(2, requires_grad=True)
        torch.optim.SGD([noise], 0.1)
        train(model, optimizer, steps=1)


def a_task_in_each_step_of_a_meta_learner():
    model = linear()
    optimizer = sgd(model)
    for _ in range(10):
        train(model, optimizer, steps=1)
        train(copy.deepcopy(model), steps=3)


def a_rerun_after_an_update_that_raised():
    _, optimizer = train(linear())
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    train(linear())


def a_trial_on_each_thread():
    for _ in range(2):
        thread = threading.Thread(target=train, args=[linear()])
        thread.start()
        thread.join()


@pytest.mark.parametrize(
    ("job", "steps"),
    [
        (trials_that_are_dropped, [4, 4, 4]),
        (trials_that_are_kept, [1, 1, 1]),
        (folds_from_one_template, [4, 4]),
        (a_shape_check_before_the_second_optimizer, [4, 4]),
        (a_new_optimizer_for_each_epoch, [12]),
        (a_backbone_that_thaws, [8]),
        (bare_tensors_with_a_new_optimizer, [8]),
        (two_gans, [4, 4]),
        (a_probe_after_each_epoch, [8, 2, 2]),
        (inner_loops_in_marked_steps, [3]),
        (an_adversarial_example_in_each_step, [4]),
        (a_task_in_each_step_of_a_meta_learner, [37, 3]),
        (a_rerun_after_an_update_that_raised, [5, 4]),
        (a_trial_on_each_thread, [4, 4]),
    ],
)
def test_a_loop_starts_with_a_new_model_and_a_new_optimizer(captured, job, steps):
    job()
    assert by_loop(captured) == {str(number): n for number, n in enumerate(steps, 1)}


def test_each_trial_has_its_own_loader_settings_and_workers(captured):
    train(linear(), num_workers=0)
    train(linear(), num_workers=1)

    assert by_loop(captured, "stepscope.loader.setting", setting="num_workers") == {"1": 0, "2": 1}
    assert by_loop(captured, "stepscope.loader.batches", part="starting") == {"2": 1}


def test_a_trained_models_parameters_can_still_be_swapped(captured):
    model, _ = train(linear())
    train(linear())
    model.zero_grad()
    torch.utils.swap_tensors(model.weight, torch.nn.Parameter(torch.zeros(2, 2)))
    assert not model.weight.any()
