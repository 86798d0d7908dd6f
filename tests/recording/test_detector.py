"""Step detection, on events written as text. Each letter takes one second."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepscope._steps.timeline import MAX_EDGES, Timeline
from support.events import INSTANTS, events


def fold(text, a_batch=10**9):
    timeline, log = Timeline(), list(events(text + "$"))
    for first in range(0, len(log), a_batch):
        timeline.feed(log[first : first + a_batch])
        timeline.release_evaluation()
    return timeline.closed


def steps(text):
    return [(c.stretch.start, c.stretch.end) for c in fold(text) if c.mark.count]


def phases(text, a_batch=10**9):
    total = Counter()
    for closed in fold(text, a_batch):
        for activity, seconds in closed.stretch.seconds.items():
            total[activity.phase] += seconds
    return +total


@pytest.mark.parametrize(
    ("loop", "ends"),
    [
        ("DFB1 DFB1", [4, 8]),
        ("DFFB DFFB1 DFFB DFFB1", [9, 18]),  # accumulation
        ("DFB1FB2 DFB1FB2", [7, 14]),  # two optimizers on one batch
        ("DFB1dFB2 DFB1dFB2", [8, 16]),  # a fetch for each
        ("DFB1 DFB2 DFB1 DFB2", [4, 8, 12, 16]),  # taking turns, from one call site
        ("FB1 FB1 FB1", [3, 6, 9]),  # no loader
        ("FB1FB2 FB1FB2", [6, 12]),
        ("FB1 FB1 FB2 FB2", [3, 6, 9, 12]),  # one model after another
        ("DFB1 DFB1 dFB2 dFB2", [4, 8, 12, 16]),
        ("D[FB] D[FBFB]", [3, 8]),  # closures
        ("D[1] D[1]", [2, 4]),  # a subclass that calls super().step()
        ("DF(12) DF(12)", [4, 8]),  # optimizers that run in the backward pass
        ("D<FB1FB1> D<FB1FB1>", [7, 14]),  # marks turn detection off
    ],
)
def test_steps_end_with_their_last_update_and_tile_the_loop(loop, ends):
    assert steps(loop) == list(zip([0, *ends], ends, strict=False))


@pytest.mark.parametrize("before", ["iddds..", "id..", "idfdfs..", "f..."])
def test_what_comes_before_the_loop_is_not_in_step_one(before):
    assert steps(before + "IDFB1") == [(len(before), len(before) + 5)]
    assert phases(before + "IDFB1").total() == 5


@pytest.mark.parametrize(
    ("between", "seconds"),
    [
        ("idf.df.s", 8),  # a validation pass, with the user's metric code
        ("idfdf", 5),  # cut short
        ("iddfdfse", 8),  # a loader that reads one batch ahead
        ("ef.ef", 5),  # no loader
    ],
)
def test_batches_that_lead_to_no_gradient_are_evaluation(between, seconds):
    loop = f"IDFB1S {between} IDFB1"
    expected = {"data": 5, "forward": 2, "backward": 2, "optimizer": 2, "evaluation": seconds}
    assert phases(loop) == phases(loop, a_batch=1) == expected
    assert [closed.stretch.samples for closed in fold(loop) if closed.mark.count] == [8, 8]


def test_a_teachers_forward_pass_is_not_evaluation():
    assert "evaluation" not in phases("DfFB1 DfFB1 fFB1")


def test_time_inside_the_backward_pass_and_the_optimizer_goes_where_it_belongs():
    assert phases("D[F.(FB)]") == {"data": 1, "forward": 1, "optimizer": 1, "backward": 2}


def test_the_tail_keeps_its_phases_but_not_the_rest_of_the_script():
    assert phases("IDFB1..S.....idfs.C....") == {
        "data": 3,
        "forward": 1,
        "backward": 1,
        "optimizer": 1,
        "other": 2,
        "evaluation": 4,
        "checkpoint": 1,
    }


def test_a_job_that_never_trains_closes_nothing():
    assert fold("IDfDfS C") == []


@pytest.mark.parametrize("pattern", ["DFB", "df", "f", "d"])
def test_an_open_step_keeps_a_bounded_number_of_events(pattern):
    timeline, log = Timeline(), list(events("DFB1" + pattern * 20_000))
    for first in range(0, len(log), 500):
        timeline.feed(log[first : first + 500])
        assert len(timeline._stretch.edges) <= MAX_EDGES + 500
    assert sum(map(len, timeline._stretch.outline)) < 2 * MAX_EDGES


PIECES = [*"IDSidsFfeBCW12.", "[FB]", "(F)", "(W)", "(1)"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=60), st.integers(1, 20))
def test_phases_tile_any_sequence_of_events(pieces, a_batch):
    loop = "DFB1" + "".join(pieces) + "B1"
    closed = fold(loop, a_batch)
    bounds = [(c.stretch.start, c.stretch.end) for c in closed if c.mark.count]
    length = sum(letter not in INSTANTS for letter in loop)
    assert [start for start, _ in bounds] + [length] == [0] + [end for _, end in bounds]
    assert phases(loop, a_batch).total() == length
    assert all(seconds >= 0 for c in closed for seconds in c.stretch.seconds.values())
