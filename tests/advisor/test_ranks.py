"""Stragglers and hangs whose waits no hook has seen, on constructed runs."""

from dataclasses import replace

import pytest

from stepscope._run import Code, Device, FunctionTime, Histogram, Loader, Stall, Work
from stepscope.advisor._rules.failures import stall
from stepscope.advisor._rules.host import host_overhead
from stepscope.advisor._rules.ranks import straggler
from support.runs import MODEL, rank_of, run_of, steady

STEPS, LATER = 200, 197  # than the warm-up
AUGMENT, DECODE = Code("augment", "data.py", 41), Code("decode", "data.py", 7)
LOG = Code("log", "train.py", 3)


def rank(number, more=None, waits=None, starved=None, sampled=(), **fields):
    """All figures are milliseconds a step. With `starved`, it is timed by a device."""

    def totals(milliseconds):
        return {phase: each / 1000 * LATER for phase, each in (milliseconds or {}).items()}

    step = {p: MODEL.get(p, 0) + (more or {}).get(p, 0) / 1000 for p in {*MODEL, *(more or ())}}
    device = Device() if starved is None else Device(clock="device", starved=totals(starved))
    fields |= {"communication": totals(waits), "device": device, "functions": tuple(sampled)}
    return rank_of([step] * STEPS, number=number, **fields)


def late(*ranks):
    return next(straggler(run_of(*ranks)), None)


@pytest.mark.parametrize("seen", [0, 1, 20])
@pytest.mark.parametrize("hiding", ["forward", "backward", "optimizer", "compute"])
@pytest.mark.parametrize("phase", ["data", "other"])
@pytest.mark.parametrize("size", [2, 4])
def test_the_rank_that_idles_is_late_wherever_the_others_wait(size, phase, hiding, seen):
    others = (rank(number, {hiding: 20}, {hiding: seen}) for number in range(1, size))
    found = late(rank(0, {phase: 20}), *others)
    assert (found.rank, found.seconds) == (0, pytest.approx(0.02 * STEPS))
    assert f"in {phase}," in found.evidence


def test_more_time_on_the_model_is_a_ranks_own_only_if_the_others_are_seen_to_wait():
    slow = rank(1, {"forward": 20}, starved={})
    assert not late(rank(0, {"backward": 20}, starved={}), slow)
    assert not late(rank(0, starved={}), slow)
    found = late(rank(0, {"backward": 20}, {"backward": 20}, starved={}), slow)
    assert (found.rank, found.culprit) == (1, None)
    assert "throttled" in found.advice


def test_a_rank_that_nobody_waits_for_is_no_straggler():
    assert not late(rank(0), rank(1, {"data": 20}))


@pytest.mark.parametrize(("work", "is_late"), [("", True), ("synchronization", False)])
def test_a_device_that_starves_in_the_model_tells_unless_its_host_waited(work, is_late):
    sampled = [FunctionTime(LOG, "forward", 1.0, work=work)]
    slow = rank(1, {"forward": 20}, starved={"forward": 20}, sampled=sampled)
    found = late(rank(0, {"forward": 20}, starved={}), slow)
    assert bool(found) == is_late
    assert not found or "rank 1 on node leaves its device idle for 20 ms in" in found.evidence


def test_a_collective_between_the_phases_is_nobodys_own_code():
    barrier = replace(LOG, callee="torch.distributed.distributed_c10d.barrier")
    waiting = rank(0, {"other": 20}, sampled=[FunctionTime(barrier, "other", 1.0)])
    assert not late(waiting, rank(1, {"forward": 20}))
    assert not list(host_overhead(run_of(waiting)))


def loading(number, augment, workers=0, sampled=True):
    """Decoding takes 100 ms on every rank."""
    process, seconds = "worker 0" * workers, {AUGMENT: augment, DECODE: 100}
    functions = [FunctionTime(c, "data", s, "Rows", process=process) for c, s in seconds.items()]
    waited = augment + 100 * (not workers)
    work = Work((augment + 100) / 1000 * STEPS * workers)
    loader = Loader("Rows", {"num_workers": workers}, waited / 1000 * STEPS, work=work)
    more = {"data": waited, "backward": 80 - augment}
    return rank(number, more, sampled=functions * sampled, loaders=(loader,))


@pytest.mark.parametrize("workers", [0, 1])
def test_the_culprit_is_the_function_with_the_largest_excess(workers):
    found = late(loading(0, 5, workers), loading(1, 80, workers), loading(2, 5, workers))
    assert found.culprit == str(AUGMENT)
    assert found.breakdown == ((str(AUGMENT), pytest.approx(1)),)
    assert found.evidence.endswith(
        "augment (data.py:41) takes 80 ms a step there, and 5 ms on the others."
    )


def test_what_was_not_sampled_on_the_others_is_only_bounded():
    assert late(loading(0, 5, sampled=False), loading(1, 80)).culprit is None
    slow = rank(1, {"other": 80}, sampled=[FunctionTime(LOG, "other", 1.0)])
    found = late(rank(0, {"other": 5, "backward": 75}), slow)
    assert found.evidence.endswith("takes 80 ms a step there, and at most 5 ms on the others.")


def test_a_brief_rank_does_not_tell_how_long_its_workers_take():
    detailed = replace(loading(0, 5, workers=1), durations=Histogram((1,), (STEPS, 0), 1))
    sampled = [FunctionTime(AUGMENT, "data", 1.0)]
    brief = replace(rank(1, {"data": 80}, sampled=sampled), cpu=type(detailed.cpu)())
    found = late(detailed, brief)
    assert found.culprit == str(AUGMENT)
    assert "augment" not in found.evidence


def hang(*places, silent=()):
    """Each rank's state, step and phase. The later ones have stood for longer."""
    ranks = []
    for number, place in enumerate(places):
        state, step, phase = place.split()
        code, seconds = Code(f"function{number}", "train.py", 1), 60 + number
        seen = Stall(phase, code, seconds, state == "waits", may_be_waiting=state == "perhaps")
        fields = {"stalls": (seen,), "stalled_for": seconds, "stall_step": int(step)}
        ranks.append(rank_of(steady(20), number=number, state="running", **fields))
    ranks += [rank_of(steady(20), number=len(places) + n, state=s) for n, s in enumerate(silent)]
    (found,) = stall(run_of(*ranks))
    return found


@pytest.mark.parametrize(
    ("places", "blamed"),
    [
        (("stuck 8 data", "waits 9 other"), 0),
        (("stuck 8 other", "perhaps 8 forward", "waits 8 other"), 0),
        (("stuck 8 data", "stuck 9 other"), 0),
        (("perhaps 8 data", "perhaps 8 forward"), 0),
        (("perhaps 8 forward", "perhaps 12 data", "waits 9 other"), 0),
        (("perhaps 8 other", "waits 8 other"), 0),
        (("stuck 0 data", "stuck 0 other"), 1),  # as stored before there were steps
        (("stuck 8 data", "stuck 8 data"), None),
        (("perhaps 8 forward", "perhaps 8 forward"), None),
        (("perhaps 8 other", "perhaps 8 forward"), None),
        (("perhaps 12 data", "waits 9 other"), None),
        (("perhaps 9 forward", "waits 9 other"), None),
        (("waits 8 other", "waits 9 other"), None),
    ],
)
def test_the_rank_that_has_come_least_far_is_blamed_unless_it_waits(places, blamed):
    found = hang(*places)
    assert found.rank == blamed
    assert (found.culprit or "").startswith(f"function{blamed}") == (blamed is not None)


def test_where_no_rank_is_named_each_has_its_place():
    assert hang("perhaps 9 forward", "waits 9 other").evidence.endswith(
        "Rank 0 stood in forward of step 9, at function0 (train.py:1). "
        "Rank 1 stood in other of step 9, at function1 (train.py:1)."
    )
    assert hang(*["waits 9 other"] * 9).evidence.endswith("5 ranks stood elsewhere.")


def test_a_silent_rank_is_blamed_if_it_has_died_or_the_rest_surely_wait():
    assert hang("waits 9 other", silent=["running"]).rank == 1
    assert hang("perhaps 9 forward", silent=["running", "killed"]).rank == 2
    assert hang("perhaps 9 forward", silent=["running"]).rank is None


def test_a_stall_that_is_over_does_not_stand_for_the_present_one():
    stalls = (Stall("data", DECODE, 300), Stall("other", LOG, 70, waiting=True))
    first = rank_of(steady(20), stalls=stalls, stalled_for=70, stall_step=9)
    second = replace(first, number=1, stalls=(Stall("data", AUGMENT, 70),))
    assert [(f.rank, f.culprit) for f in stall(run_of(first, second))] == [(1, str(AUGMENT))]
