"""The part that each line of a loop plays, from real stacks. `at` notes one, as a sample would."""

import sys
from types import SimpleNamespace

import pytest

from stepscope._diagnostics import locations, parts, stacks


class Job:
    def __init__(self):
        self.calls, self.samples = frozenset(), []

    def model(self, *inputs, **named):
        self.calls |= {parts.chain_of(stacks.from_frame(sys._getframe(1)))}
        return Anything()

    def at(self, expected, *_):
        self.samples.append((expected, stacks.from_frame(sys._getframe())))
        return Anything()

    def stream(self, expected):
        for _ in range(2):
            yield self.at(expected)


class Anything:
    def __getattr__(self, name):
        return self

    def __call__(self, *_):
        return self

    def __sub__(self, other):
        return self

    def __iter__(self):
        return iter([self, self])


def a_generator(model, at, stream):
    for number, (x, y) in enumerate(stream("input")):
        loss = model(x, y)
        at("", loss)
        if number % 2:
            score = at("", x)
            at("", score)


def a_function_that_fetches_for_the_next_turn(model, at, stream):
    x, y = Anything()
    done = 0
    while done < 2:
        rate = at("", done)
        for _ in range(2):
            loss = model(x, labels=y)
            x, y = at("input")
            at("", loss, rate)
        done += 1


def an_argument(model, at, stream):
    for _ in range(2):
        at("", model(at("input")))


def a_chain_with_branches(model, at, stream):
    for turn in range(2):
        if turn:  # noqa: SIM108
            rows = at("input")
        else:
            rows = [at("input") for _ in range(2)]
        batch = {}
        batch["x"] = at("input", rows)
        model(**batch)


def the_same_names_elsewhere(model, at, stream):
    for _ in range(2):
        for x in stream("input"):
            model(x)
        for x in stream(""):
            at("", x)


def results_of_the_model(model, at, stream):
    hidden = None
    for x in stream("input"):
        hidden = at("", hidden)
        out, hidden = model(x, hidden)
        out = at("", out)
        target = at("input")
        model(out, target)


def an_engine(model, at, stream):
    def run(self):
        for _ in range(2):
            self.state.batch = at("input")
            self.process(self, self.state.batch)
            self.state.metrics = at("")

    run(SimpleNamespace(state=SimpleNamespace(), process=lambda _, batch: model(batch)))


def a_score_that_steers_training(model, at, stream):
    def validate():
        return at("")

    best = None
    for _ in range(2):
        model(best)
        best = validate()


def a_buffer_that_is_filled_first(model, at, stream):
    for _ in range(2):
        seen = []
        for _ in range(2):
            seen.append(at("input"))
            at("input", seen)
        for batch in seen:
            model(batch)
        at("", seen)


def arguments_that_do_not_reach_the_model(model, at, stream):
    def train(net, teacher, rows, scale, *, log):
        scaled = Anything()(rows, scale)
        log.append(net(scaled), teacher)

    teacher, history = None, Anything()
    for _ in range(2):
        teacher, notes = at("", teacher), at("")
        x = at("input")
        train(model, teacher, x, scale=at("input"), log=history)
        train(model, notes, at("input"), 1, log=at("", history))


def a_log_that_is_filled_afterwards(model, at, stream):
    train, history = lambda *given: model(*given), {}
    for turn in range(2):
        train(at("input"), history)
        figure = at("")
        history[turn] = at("", figure)


def input_that_needs_the_present_weights(model, at, stream):
    def train(net, rows):
        net(rows)

    for x in stream("input"):
        x = at("", model, x)
        train(model, x)


def an_attack_that_follows_the_gradient(model, at, stream):
    change = Anything()
    for x in stream("input"):
        model(x, change)
        direction = at("", change.grad)
        change = at("", direction)


def a_step_with_three_results_that_is_no_environment(model, at, stream):
    def run_step(trains):
        return model() if trains else at(""), 0, 0

    def step(trains):
        return run_step(trains)

    trainer = SimpleNamespace(step=step)
    for _ in range(2):
        _loss, _right, _count = trainer.step(True)
        for _ in range(2):
            _loss, _right, _count = trainer.step(False)
            _loss, _right, _count = run_step(False)


def an_agent(model, at, stream):
    world = SimpleNamespace(step=lambda _: [at("environment")] * 5)
    scheduler = SimpleNamespace(step=lambda: at(""))

    def collect():
        for _ in range(2):
            action = at("rollout")
            _seen, _reward, _done, _cut, _info = world.step(action)

    def evaluate_policy():
        envs = SimpleNamespace(step=lambda: at(""))
        envs.step()

    for _ in range(2):
        collect()
        model()
        scheduler.step()
        evaluate_policy()


def an_agent_that_learns_at_every_step(model, at, stream):
    env = SimpleNamespace(step=lambda: at("environment"))
    for env_step in range(2):
        env.step()
        model()
        at("", env_step)


def an_agent_that_acts_with_gradients(model, at, stream):
    game, state = SimpleNamespace(step=lambda _: [at("environment")] * 3), None
    for _ in range(2):
        action = model(state)
        state, _reward, _done = game.step(action)


def updates_by_hand(model, at, stream):
    def descend(weights):
        for weight in weights:
            step = at("update", weight.grad)
            weight.data.add_(step)

    def log(weights):
        for weight in weights:
            at("", weight.grad)

    for _ in range(2):
        weights = model()
        for weight in weights:
            weight -= at("update", weight.grad)
        descend(weights)
        log(weights)
        at("")


@pytest.mark.parametrize(
    "loop",
    [
        a_generator,
        a_function_that_fetches_for_the_next_turn,
        an_argument,
        a_chain_with_branches,
        the_same_names_elsewhere,
        results_of_the_model,
        an_engine,
        a_score_that_steers_training,
        a_buffer_that_is_filled_first,
        arguments_that_do_not_reach_the_model,
        a_log_that_is_filled_afterwards,
        input_that_needs_the_present_weights,
        an_attack_that_follows_the_gradient,
        a_step_with_three_results_that_is_no_environment,
        an_agent,
        an_agent_that_learns_at_every_step,
        an_agent_that_acts_with_gradients,
        updates_by_hand,
    ],
)
def test_each_line_gets_its_part(loop):
    job = Job()
    loop(job.model, job.at, job.stream)
    found = [
        parts.refine(locations.of_stack(stack), stack, job.calls, loop is updates_by_hand).part
        for _, stack in job.samples
    ]
    assert found == [expected for expected, _ in job.samples]
