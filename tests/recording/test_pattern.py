"""Steps that are totalled by columns come out as they do from the general detector."""

import random
from collections import Counter
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepscope._recording import detector as detecting
from stepscope._recording.events import Mark, Signal
from stepscope._recording.pattern import Pattern
from support.events import BATCH, events, flat

PIECES = [*"IDSidsFfeBCW12U.$", "[FB]", "[DFB]", "(F)", "(W)", "(1)", "<", ">", "{", "}", "DFB"]
RUNS = st.lists(
    st.tuples(
        st.lists(st.sampled_from(PIECES), max_size=6).map("".join),
        st.sampled_from(["U", "1", "1FB2", ">", "}", "1D"]),
        st.integers(1, 12),
    ),
    max_size=5,
)


def varied(text, seed):
    """With what differs from step to step: times, sizes, numbers, and a device that is busy."""
    draw, is_device = random.Random(seed), seed % 3 == 0
    for number, (kind, at, detail) in enumerate(events(text, iter(lambda: draw.randint(0, 4), 9))):
        if detail is BATCH:
            detail = (draw.randint(0, 9), draw.randint(0, 99))
        elif type(detail) is Mark and seed % 2:
            detail = detail._replace(number=number, count=detail.count * (draw.random() > 0.05))
        elif detail == "train" and is_device:
            yield from [(Signal.DEVICE_BUSY, at - 0.5, None), (Signal.DEVICE_IDLE, at, None)]
        yield kind, at, detail


def detect(log, per_batch, longest_pattern):
    detector = detecting.StepDetector()
    detector.stack_samples += [(at + 0.25, 1.0, at % 3) for at in range(0, int(log[-1][1]), 5)]
    with mock.patch.object(detecting, "_LONGEST_PATTERN", longest_pattern):
        for first in range(0, len(log), per_batch):
            detector.feed(flat(log[first : first + per_batch]))
    rows = [
        (
            (mark, batch.starts[row], batch.ends[row], batch.samples[row]),
            {activity: column[row] for activity, column in batch.seconds.items() if column[row]},
            {activity: s for activity, s in batch.segment(row).seconds.items() if s},
            batch.sampled.get(row),
        )
        for batch in detector.take()
        for row, mark in enumerate(batch.marks)
    ]
    return rows, list(detector.fetches)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(RUNS, st.integers(0, 99), st.sampled_from([70, 10**6]))
def test_both_routes_agree_on_any_sequence(runs, seed, per_batch):
    text = "".join((body + ending) * repeats for body, ending, repeats in runs)
    log = list(varied(f"DFB{text}.$", seed))
    assert detect(log, per_batch, longest_pattern=200) == detect(log, per_batch, longest_pattern=0)


@pytest.mark.parametrize(
    "step", ["DFBU.", "DFB1", "DFBDFBU", "DFB1FB2", "D[FB]", "D<FB1>", "{DF(W)}"]
)
@pytest.mark.parametrize("seed", [2, 6])
def test_the_usual_loops_are_totalled_by_columns(step, seed):
    counts, total = Counter(), Pattern.steps

    def counting(*args):
        counts["steps"] += len((steps := total(*args)).marks)
        return steps

    with mock.patch.object(Pattern, "steps", counting):
        rows, _ = detect(list(varied(step * 100 + "$", seed)), 10**6, longest_pattern=200)
    assert sum(bool(mark.count) for (mark, *_), *_ in rows) == 100
    assert counts["steps"] >= 75
