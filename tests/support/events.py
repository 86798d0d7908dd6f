"""Event sequences written as text.

I opens a pass, D fetches, S is the fetch that ends a pass; i, d and s are another loader's.
F is a forward pass, f one with no gradient, e one of the trained model in evaluation mode.
B is backward, C a checkpoint, W a wait for other ranks, and 1 and 2 are updates by two optimizers,
which `[` and `]` stretch around other events; U is an update by the only optimizer.
A dot is the user's own code, and < > mark a step by hand, as { } do for a framework.
"""

import itertools

from stepscope._recording import events as a
from stepscope._recording.loaders import Loader

TRAIN, OTHER = Loader("train", None), Loader("other", None)
MODEL, BATCH = 7, (8, 64)
INTERVALS = {
    "I": (TRAIN.open, None, None),
    "D": (TRAIN.fetch, "train", BATCH),
    "S": (TRAIN.fetch, "train", None),
    "i": (OTHER.open, None, None),
    "d": (OTHER.fetch, "other", BATCH),
    "s": (OTHER.fetch, "other", None),
    "F": (a.FORWARD, MODEL, None),
    "f": (a.INFERENCE, None, None),
    "e": (a.INFERENCE, MODEL, None),
    "B": (a.BACKWARD, None, None),
    "C": (a.CHECKPOINT, None, None),
    "W": (a.COMMUNICATION, None, None),
    "1": (a.UPDATE, 1, False),
    "2": (a.UPDATE, 2, False),
    "U": (a.UPDATE, 1, True),
}
INSTANTS = {
    "[": (a.UPDATE, 1),
    "]": (None, False),
    "(": (a.BACKWARD, None),
    ")": (None, None),
    "<": (a.Signal.BEGIN_STEP, a.Authority.USER),
    ">": (a.Signal.END_STEP, a.Mark(a.Authority.USER)),
    "{": (a.Signal.BEGIN_STEP, a.Authority.FRAMEWORK),
    "}": (a.Signal.END_STEP, a.Mark(a.Authority.FRAMEWORK, count=2)),
    "$": (a.Signal.END_LOOP, None),
}


def events(text, durations=None):
    """Each letter takes one second, or the next of `durations`."""
    now, durations = 0.0, durations or itertools.repeat(1)
    for letter in text.replace(" ", ""):
        if letter in INSTANTS:
            yield INSTANTS[letter][0], now, INSTANTS[letter][1]
            continue
        start, now = now, now + next(durations)
        if letter != ".":
            activity, detail, result = INTERVALS[letter]
            yield activity, start, detail
            yield None, now, result


def flat(sequence):
    return [field for event in sequence for field in event]


def play(loop, clock, sequence):
    """Give the events to a loop as an instrumentor would, and move the clock along."""
    start, entered = clock.now, []
    for what, at, detail in sequence:
        clock.now = start + at
        if isinstance(what, a.Activity):
            entered.append(what)
            loop.enter(what, detail)
        elif what is None:
            (loop.leave_update if entered.pop() is a.UPDATE else loop.leave)(detail)
        elif what is a.Signal.END_LOOP:
            loop.end()
        else:
            (loop.begin_step if what is a.Signal.BEGIN_STEP else loop.end_step)(detail)
