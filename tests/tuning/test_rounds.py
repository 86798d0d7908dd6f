"""The rounds and their statistics, on a simulated job and clock."""

import math
import random
from itertools import accumulate
from types import SimpleNamespace

import pytest

from stepscope._dry_run.protocol import Site
from stepscope._errors import InputError
from stepscope._reports import tuning
from stepscope._run import Loader
from stepscope._tuning import Result, rounds, timing
from stepscope._tuning.judge import Judge
from stepscope._tuning.record import Batch, Ending, Record
from stepscope._tuning.trial import Trial
from stepscope._tuning.variants import Variant

WORKERS = Variant.of("loader", Loader("Images"), num_workers=4, persistent_workers=True)
ANOMALY = Variant.of("process", detect_anomaly=False)
FREEZE = Variant.of("process", gc_freeze=True)
FUSED = Variant.of("optimizer", fused=True)


class Job:
    """`effects` has each setting's speed-up, or a function that spoils a run's record."""

    def __init__(self, effects, noise=0.0, seed=0, start=4.0):
        self.effects, self.noise, self.start = effects, noise, start
        self.random, self.now, self.order = random.Random(seed), 0.0, []

    def record(self, settings, steps):
        effects = [self.effects.get(name, 1) for name in settings]
        pace = 0.05 * math.exp(self.random.gauss(0, self.noise))
        pace /= math.prod(effect for effect in effects if not callable(effect))
        ends = [self.now + self.start + pace * n for n in range(steps)]
        record = Record(self.now, ends[-1] - self.now, ends, ending=Ending("", Site("", 0)))
        record.passes["loader", "Images"] = [0, 20, 40]
        record.batches["loader"], record.losses = [Batch(1, 7, [[1.0, 2.0]])], [2.0, 1.0]
        self.now = ends[-1]
        for spoil in filter(callable, effects):
            spoil(record)
        return record

    def run(self, plan, patience, deadline):
        self.order.append(settings := [n for own in plan.settings.values() for n in own])
        return self.record(settings or ["unchanged"], plan.steps)


@pytest.fixture
def play(monkeypatch):
    def play(job, *variants, budget=120):
        monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: job.now))
        candidates = SimpleNamespace(variants=variants, workers=0)
        played = rounds.Rounds(job, job.record([], 200), candidates, budget, lambda _: None)
        played.play()
        return played.trials

    return play


def failing(**fields):
    return lambda record: vars(record).update(ending=None, **fields)


def test_variants_alternate_with_the_original_until_the_interval_is_narrow(play):
    (trial,) = play(job := Job({"gc_freeze": 2}), FREEZE)
    assert job.order == [[], ["gc_freeze"], ["gc_freeze"], [], [], ["gc_freeze"]]
    assert trial.gain.low < trial.gain.speedup == pytest.approx(2)


def test_winners_are_tried_together_and_a_loser_is_left_out(play):
    job = Job({"num_workers": 3, "detect_anomaly": 1.3, "gc_freeze": 0.8})
    *single, together = play(job, WORKERS, ANOMALY, FREEZE)
    assert [trial.outcome for trial in single] == ["gain", "gain", "slower"]
    assert together.variant.settings == WORKERS.settings | ANOMALY.settings
    assert together.has_won
    assert together.gain.speedup == pytest.approx(3.9)
    assert job.now <= 120


@pytest.mark.parametrize("noise", [0.02, 0.1, 0.3])
def test_noise_is_rarely_a_gain_and_the_interval_holds_the_truth(play, noise):
    idle = [play(Job({}, noise, seed), FREEZE)[0] for seed in range(200)]
    assert sum(trial.has_won for trial in idle) <= 8
    gains = [play(Job({"gc_freeze": 2}, noise, seed), FREEZE)[0].gain for seed in range(200)]
    assert sum(low <= 2 <= high for _, low, high in gains) >= 182


def test_a_wide_interval_is_no_proof_that_nothing_is_to_be_gained(play):
    def verdict(noise):
        trials = play(Job({}, noise), FREEZE)
        return tuning.as_text(Result(trials, None, [], [], [], [], 0)).plain

    assert "Nothing to gain" in verdict(0.01)
    assert "vary too much" in verdict(0.8)


@pytest.mark.parametrize(
    ("failures", "is_diagnosed", "verdict"),
    [
        ([], False, "No verdict: the job made too few steps"),
        ([], True, "Nothing was tried"),
        (["crashed"], True, "No verdict: no setting could be measured"),
        (["crashed", "out of time"], True, "No verdict: there was no time"),
    ],
)
def test_what_was_not_measured_is_not_said_to_gain_nothing(failures, is_diagnosed, verdict):
    trials = [Trial(FREEZE, failure=failure) for failure in failures]
    assert verdict in tuning.as_text(Result(trials, None, [], [], [], [], 0, is_diagnosed)).plain


def test_what_the_budget_has_no_room_for_is_not_begun(play):
    first, *others = play(job := Job({"num_workers": 3}, start=25), WORKERS, ANOMALY, FREEZE)
    assert first.has_won
    assert [trial.rounds for trial in others] == [0, 0]
    assert job.now <= 120 * rounds.OVERRUN
    assert not play(job := Job({}, start=60), WORKERS)[0].rounds
    assert not job.order


def test_the_budget_that_is_asked_for_has_room_for_a_variant_that_is_slow(monkeypatch):
    def played(budget):
        job = Job({"gc_freeze": 0.005}, start=15)
        monkeypatch.setattr(rounds, "time", SimpleNamespace(monotonic=lambda: job.now))
        candidates = SimpleNamespace(variants=[FREEZE], workers=0)
        found = rounds.Rounds(job, job.record([], 20), candidates, budget, lambda _: None)
        found.play()
        return found

    short = played(120)
    shown = tuning.as_text(Result([], None, [], [], short.trials, [], 0)).plain
    assert "gc_freeze=True (one round only)" in shown
    assert played(short.needed_budget).trials[0].outcome == "slower"


@pytest.mark.parametrize(
    ("spoil", "outcome", "detail"),
    [
        (failing(status=1, log="Traceback\nKeyError: '[bold]\x1b'\n====\n"), "crashed", "KeyError"),
        (failing(status=1, log="torch.OutOfMemoryError: CUDA"), "out of memory", "CUDA"),
        (failing(is_cut_off=True, silence=22, steps=[]), "hung", "none for 22 s"),
        (failing(status=0, steps=[1, 2]), "crashed", "ended after 2 steps"),
        (lambda record: vars(record).update(losses=[2.0, math.nan]), "crashed", "finite"),
    ],
)
def test_a_failure_is_a_row_and_the_rest_go_on(play, spoil, outcome, detail):
    failed, other = trials = play(Job({"fused": spoil, "gc_freeze": 2}), FUSED, FREEZE)
    assert (failed.outcome, other.outcome) == (outcome, "gain")
    text = tuning.as_text(Result(trials, other, [], [], [], [], 0)).plain
    assert outcome in text
    assert detail in text
    assert "\x1b" not in text


def test_workers_are_tried_again_without_the_persistence_that_changed_the_samples(play):
    def stale(record):
        record.batches["loader"] = [Batch(1, 7, [[1.0, 3.0]])]

    both, workers = play(Job({"num_workers": 3, "persistent_workers": stale}), WORKERS)
    assert both.outcome == "other samples"
    assert (workers.variant.settings, workers.outcome) == ({"num_workers": 4}, "gain")


def test_fewer_workers_are_tried_when_memory_runs_out(play):
    job = Job({"num_workers": failing(status=-9)})
    assert [trial.variant.workers for trial in play(job, WORKERS)] == [4, 2, 1]


def test_a_variant_gains_nothing_from_later_steps_that_are_faster_anyway():
    def run(steps):
        return Record(steps=list(accumulate(0.01 if n < 30 else 0.002 for n in range(steps))))

    judge, trial = Judge(run(200), workers=0), Trial(FREEZE)
    for _ in range(3):
        judge.add_round(trial, run(28), run(90))
    assert trial.gain.speedup == pytest.approx(1)


def test_a_loader_that_a_run_never_reads_gains_nothing(play):
    job = Job({"num_workers": 3, "persistent_workers": lambda record: record.passes.clear()})
    assert [trial.outcome for trial in play(job, WORKERS)] == ["not used"]


def test_an_original_that_fails_later_is_an_error(play):
    with pytest.raises(InputError, match=r"did not run again.*FileExistsError"):
        play(Job({"unchanged": failing(status=1, log="FileExistsError: out")}), FREEZE)


@pytest.mark.parametrize("steps", range(17, 90, 7))
def test_the_timed_steps_are_whole_bursts_of_the_workers_or_whole_epochs(steps):
    first, last = timing.window(steps, epoch=0, workers=8)
    assert (first >= 3, last, (last - first) % 8) == (True, steps, 0)
    first, last = timing.window(steps, epoch=13, workers=8)
    assert (first >= 3, last, (last - first) % 13) == (True, steps, 0)
