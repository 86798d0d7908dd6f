"""`stepscope compare`, on constructed runs, so that nothing depends on timing."""

import dataclasses
import random
from collections import Counter

import pytest

from stepscope._cli import main
from stepscope._cli.sources import RunStore
from stepscope._errors import InputError
from stepscope._reports.comparison import render
from stepscope._run import Code, Cpu, FunctionTime, Rank, Run, Window
from stepscope.advisor._comparison import Change, Comparison, compare

COSTS = {"data": 0.004, "forward": 0.005, "backward": 0.01, "other": 0.001}


def job(extra=lambda step: {}, steps=600, wander=0.0, seed=0, costs=COSTS, name="job", **rank):
    """Steps of 20 ms, cut into windows by time. Each second, the machine's speed `wander`s."""
    draw = random.Random(seed)
    total, warmup, window, windows = Counter(), Counter(), Counter(), []
    speed, in_window = 1.0, 0
    for step in range(1, steps + 1):
        speed = draw.gauss(1, wander) if step % 50 == 1 else speed
        spent = Counter({p: cost * speed * draw.uniform(0.95, 1.05) for p, cost in costs.items()})
        spent.update(extra(step))
        total.update(spent)
        window.update(spent)
        warmup.update(spent if step <= 3 else {})
        in_window += 1
        if window.total() >= max(total.total() / 10, 0.25) or step == steps:
            windows.append(Window(total.total(), in_window, dict(window)))
            window, in_window = Counter(), 0
    about = {"phases": dict(total), "warmup_steps": 3, "warmup": dict(warmup)}
    return Run(name, (Rank(steps=steps, windows=tuple(windows), **about, **rank),))


def every(period, phase, seconds):
    return lambda step: {} if step % period else {phase: seconds}


def sampled(phase, **seconds_and_lines):
    return tuple(
        FunctionTime(Code(name, "train.py", line), phase, seconds)
        for name, (seconds, line) in seconds_and_lines.items()
    )


def changed(comparison):
    return {phase.name: phase.culprit for phase in comparison.phases if phase.is_real}


@pytest.mark.parametrize("extra", [every(10**9, "other", 0), every(70, "other", 0.4)])
def test_the_same_code_passes_on_an_unsteady_machine(extra):
    runs = [job(extra, wander=0.1, seed=seed) for seed in range(100)]
    comparisons = [compare(old, new) for old, new in zip(runs[::2], runs[1::2], strict=True)]
    assert sum(comparison.growth > 0.02 for comparison in comparisons) >= 10
    assert sum(comparison.is_slower_by(0.02) for comparison in comparisons) <= 2


@pytest.mark.parametrize(
    ("phase", "extra"),
    [
        *((phase, every(1, phase, 0.002)) for phase in (*COSTS, "optimizer", "compile")),
        *(("other", every(period, "other", 0.002 * period)) for period in (7, 30, 100, 300)),
        ("checkpoint", every(400, "checkpoint", 1.2)),
        ("evaluation", every(200, "evaluation", 0.4)),
        ("data", lambda step: {"data": 0.004 * (step > 300)}),
        ("forward", lambda step: {"forward": 0.004 * step / 600}),
    ],
)
def test_a_tenth_more_is_caught_wherever_and_whenever_it_falls(phase, extra):
    old, new = job(), job(extra, seed=1)
    comparison = compare(old, new)
    assert comparison.growth == pytest.approx(0.1, abs=0.005)
    assert comparison.is_slower_by(0.05)
    assert not comparison.is_slower_by(0.15)
    assert list(changed(comparison)) == [phase]
    assert not compare(new, old).is_slower_by(0)
    assert "FASTER" in render(new, old, compare(new, old)).plain


@pytest.mark.parametrize("period", [20, 50, 100, 200])
@pytest.mark.parametrize("phase", ["other", "checkpoint"])
def test_a_periodic_cost_of_both_runs_does_not_hide_its_own_growth(phase, period):
    old, new = (job(every(period, phase, per_step * period)) for per_step in (0.005, 0.009))
    assert compare(old, new).is_slower_by(0.1)


def test_a_new_cost_shows_through_the_noise_of_the_other_phases():
    old, new = job(wander=0.2), job(every(400, "checkpoint", 1.2), wander=0.2)
    comparison = compare(old, new)
    assert comparison.step.difference < comparison.step.noise
    assert comparison.is_slower_by(0.05)
    assert "checkpoint takes 2 ms more per step" in render(old, new, comparison).plain


def test_a_trifle_is_not_named_as_the_cause_of_a_change_that_noise_spreads_over_the_phases():
    phases = (Change("forward", 2.0, 1.0, noise=1.1), Change("checkpoint", 0.01, 0.03, noise=0.01))
    comparison = Comparison(Change("step", 2.01, 1.03, noise=0.5), phases, ())
    shown = render(job(), job(), comparison).plain
    assert "FASTER" in shown
    assert "Changed" not in shown


@pytest.mark.parametrize(
    ("more", "own_cpu", "fails"), [(0.004, 5, False), (0.004, 28, True), (0.008, 5, True)]
)
def test_only_the_wait_that_other_programs_cause_is_excused(more, own_cpu, fails):
    cpu = Cpu(process=own_cpu, wait=600 * 0.004, host_busy=29)
    comparison = compare(job(), job(every(1, "backward", more), cpu=cpu))
    assert comparison.is_slower_by(0.05) == fails
    assert any("Other programs" in caveat for caveat in comparison.caveats) == (own_cpu == 5)


def test_what_other_programs_add_to_the_noise_is_a_part_of_the_noise_that_is_shown():
    crowded = job(every(1, "backward", 0.06), cpu=Cpu(process=5, wait=24, host_busy=96))
    comparison = compare(crowded, job())
    assert comparison.step.noise / comparison.step.old == pytest.approx(0.5, abs=0.01)
    assert any("adds 50%" in caveat for caveat in comparison.caveats)


def test_the_warm_up_is_left_out():
    cold = job(lambda step: {"compile": 30.0, "data": 5.0} if step == 1 else {})
    assert compare(job(), cold).growth == pytest.approx(0)


def test_the_culprit_is_the_function_that_grew_even_if_lines_moved():
    old = job(every(1, "other", 0.009), functions=sampled("other", score=(6, 10)))
    new = job(every(1, "other", 0.013), functions=sampled("other", score=(6, 14), log=(2.4, 30)))
    assert changed(compare(old, new)) == {"other": "log (train.py:30)"}
    assert changed(compare(new, old)) == {"other": "log (train.py:30)"}


def test_with_no_old_samples_only_a_function_that_must_have_grown_is_named():
    old = job(every(1, "data", 0.006))
    unclear = job(every(1, "data", 0.01), functions=sampled("data", read=(6, 1), warp=(2.4, 9)))
    clear = job(every(1, "data", 0.05), functions=sampled("data", read=(6, 1), warp=(26, 9)))
    assert changed(compare(old, unclear)) == {"data": None}
    assert changed(compare(old, clear)) == {"data": "warp (train.py:9)"}


def test_a_straggler_is_not_taken_for_a_slower_backward_pass():
    old = Run("old", tuple(job(number=number).typical for number in range(3)))
    waiting = job(every(1, "backward", 0.01), communication={"backward": 5.97}).typical
    straggler = job(every(1, "data", 0.01), number=2, functions=sampled("data", read=(8, 5)))
    new = Run("new", (waiting, dataclasses.replace(waiting, number=1), straggler.typical))
    assert changed(compare(old, new)) == {"other ranks": "rank 2, in data, read (train.py:5)"}
    assert compare(old, new).is_slower_by(0.4)


def test_runs_that_are_not_alike_get_a_note():
    new = job(every(1, "forward", 0.01), steps=20, samples=20 * 64)
    notes = " ".join(compare(job(steps=14, samples=14 * 32), new).caveats)
    for expected in ("too brief", "32 samples and now has 64", "differ in length"):
        assert expected in notes
    assert not compare(job(), job(seed=1)).caveats


@pytest.mark.parametrize("short", [job(steps=12, name="short"), Run("short")])
def test_too_few_steps_are_an_input_error(short):
    for runs in ((job(), short), (short, job())):
        with pytest.raises(InputError, match=r"'short' has \d steps after its warm-up"):
            compare(*runs)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("old same --fail-above 0", 0, "NO CHANGE"),
        ("old slow", 0, "SLOWER"),
        ("old slow --fail-above 10%", 1, "[bold]\\x1b[2Jlog (train.py:3)"),
        ("old slow --fail-above 60", 0, "PASS"),
        ("slow old --fail-above 0", 0, "FASTER"),
        ("old crashed", 0, "NO CHANGE"),
        ("old crashed --fail-above 50", 1, "The job raised ValueError after 600 steps"),
        ("crashed old --fail-above 50", 0, "PASS"),
        ("old killed --fail-above 50", 1, "The job was killed"),
        ("killed old --fail-above 50", 2, "has no ending"),
        ("old stopped --fail-above 50", 1, "stopped by SIGTERM"),
        ("stopped stopped --fail-above 50", 0, "PASS"),
        ("old short", 2, "a comparison needs 10"),
        ("old slow --fail-above nan", 2, "takes a percentage"),
        ("old slow --fail-above -5", 2, "takes a percentage"),
    ],
)
def test_the_command(arguments, status, said, monkeypatch, capsys):
    functions = sampled("other", **{"[bold]\x1b[2Jlog": (6, 3)})
    slow = job(every(1, "other", 0.01), functions=functions)
    runs = {"old": job(), "same": job(seed=1), "slow": slow, "short": job(steps=5)}
    endings = {"crashed": "ValueError", "killed": "killed", "stopped": "SIGTERM"}
    runs |= {name: job(state=state) for name, state in endings.items()}
    monkeypatch.setattr(RunStore, "reader", lambda _, name: lambda: runs[name])
    assert main(["compare", *arguments.split()]) == status
    assert said in "".join(capsys.readouterr())
