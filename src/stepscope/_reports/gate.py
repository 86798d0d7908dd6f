"""Whether a new run passes `compare --fail-above`, and why."""

from typing import NamedTuple

from stepscope._errors import InputError
from stepscope._reports import attempts
from stepscope._run import KILLED, SILENT, Run
from stepscope.advisor._comparison import Comparison

_MAX_GAPS = 3


class Outcome(NamedTuple):
    passes: bool
    reason: str


def check_runs(old: Run, new: Run) -> None:
    """Refuses runs from which a pass would mean nothing."""
    whole = "--fail-above needs both runs whole"
    if partial := next((run for run in (old, new) if run.is_partial), None):
        gaps = "; ".join(gap.removesuffix(".") for gap in partial.gaps[:_MAX_GAPS])
        raise InputError(f"{whole}, and {partial.name!r} is not: {gaps}")
    if old.state in (KILLED, SILENT):
        raise InputError(f"{whole}, and {old.name!r} has no ending: it was killed, or cut short")
    if len(old.loops) != len(new.loops):
        had, has = (len(run.loops) or 1 for run in (old, new))
        raise InputError(f"--fail-above needs as many loops in both runs, not {had} and {has}")


def judge(old: Run, new: Run, comparison: Comparison, limit: float) -> Outcome:
    """`limit` is the growth that is allowed, as a share."""
    allowed = f"{limit * 100:g}%"
    word, ending = attempts.bad_ending(new) or ("", "")
    is_timeboxed = word == "stopped" and old.state == new.state
    if ending and not is_timeboxed:
        return Outcome(False, f"The new run did not finish. {ending}.")
    if comparison.is_slower_by(limit):
        return Outcome(False, f"The time per step has grown by more than {allowed}.")
    if comparison.growth > limit:
        return Outcome(True, f"The growth is over {allowed}, but within the noise.")
    return Outcome(True, f"The time per step has not grown by over {allowed}.")
