"""Step detection, on events written as text. Each letter takes one second."""

from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepscope._recording.detector import MAX_EDGES, StepDetector
from support.events import INSTANTS, events, flat


def segments(text, per_batch=10**9):
    """Each with its mark and its seconds."""
    detector, log = StepDetector(), list(events(text + "$"))
    for first in range(0, len(log), per_batch):
        detector.feed(flat(log[first : first + per_batch]))
        detector.release_evaluation()
    return [
        SimpleNamespace(
            bounds=(batch.starts[row], batch.ends[row]),
            count=mark.count,
            samples=batch.samples[row],
            seconds={activity: column[row] for activity, column in batch.seconds.items()},
        )
        for batch in detector.take()
        for row, mark in enumerate(batch.marks)
    ]


def steps(text):
    return [closed.bounds for closed in segments(text) if closed.count]


def phases(text, per_batch=10**9):
    total = Counter()
    for closed in segments(text, per_batch):
        for activity, seconds in closed.seconds.items():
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
    assert phases(loop) == phases(loop, per_batch=1) == expected
    assert [closed.samples for closed in segments(loop) if closed.count] == [8, 8]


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
    assert segments("IDfDfS C") == []


@pytest.mark.parametrize("pattern", ["DFB", "df", "f", "d"])
def test_an_open_step_keeps_a_bounded_number_of_events(pattern):
    detector, log = StepDetector(), list(events("DFB1" + pattern * 20_000))
    for first in range(0, len(log), 500):
        detector.feed(flat(log[first : first + 500]))
        assert len(detector._segment.edges) <= MAX_EDGES + 500
    assert sum(map(len, detector._segment.outline)) < 2 * MAX_EDGES


PIECES = [*"IDSidsFfeBCW12.", "[FB]", "(F)", "(W)", "(1)"]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=60), st.integers(1, 20))
def test_phases_tile_any_sequence_of_events(pieces, per_batch):
    loop = "DFB1" + "".join(pieces) + "B1"
    closed = segments(loop, per_batch)
    bounds = [c.bounds for c in closed if c.count]
    length = sum(letter not in INSTANTS for letter in loop)
    assert [start for start, _ in bounds] + [length] == [0] + [end for _, end in bounds]
    assert phases(loop, per_batch).total() == length
    assert all(seconds >= 0 for c in closed for seconds in c.seconds.values())
