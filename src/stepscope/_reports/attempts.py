"""How a run ended and what became of its attempts, in words that every format shares."""

import time
from typing import NamedTuple

from stepscope import _names as names
from stepscope._run import KILLED, SILENT, UNTOLD, Run
from stepscope._wording import count

TITLES = {
    names.PRODUCTIVE: "productive steps",
    names.STARTUP: "start-up",
    names.CHECKPOINT: "checkpoints",
    names.EVALUATION: "evaluation",
    names.STALLED: "stalls",
    names.REDONE: "work done again",
    names.DOWN: "down",
    names.OTHER: "other",
}
_WELL = ("", names.RUNNING, names.FINISHED)
_STATES = {
    "": "",
    names.RUNNING: "still running",
    names.FINISHED: "finished",
    KILLED: "killed, with no chance to flush",
    SILENT: "no longer heard from",
    UNTOLD: "ended without saying how",
    "KeyboardInterrupt": "interrupted by Ctrl-C (KeyboardInterrupt)",
}
_ENDINGS = {
    KILLED: ("killed", "The job was killed"),
    SILENT: ("silent", "Nothing was heard from the job"),
    "KeyboardInterrupt": ("stopped", "The job was interrupted by Ctrl-C"),
    names.SIGTERM: ("stopped", "The job was stopped by SIGTERM"),
}


class Row(NamedTuple):
    number: int
    started: str
    seconds: float
    steps: str
    ending: str


def in_words(state: str) -> str:
    return _STATES.get(state, f"ended by {state}")


def is_unbroken(run: Run) -> bool:
    return all(state in _WELL for state in (run.state, *(a.state for a in run.attempts)))


def bad_ending(run: Run) -> tuple[str, str] | None:
    """As a word and a sentence. It comes before any finding."""
    if (state := run.state) in (*_WELL, UNTOLD):
        return None
    verb = "ended with" if state.startswith(names.EXIT_STATUS) else "raised"
    word, sentence = _ENDINGS.get(state, ("crashed", f"The job {verb} {state}"))
    steps = run.attempts[-1].steps if len(run.attempts) > 1 else run.typical.steps
    sentence += f" after {count(steps, 'step')}" * bool(steps)
    sentence += f" in attempt {len(run.attempts)}" * (len(run.attempts) > 1)
    alike = [rank for rank in run.ranks if rank.state == state]
    if len(alike) == 1 < len(run.ranks):
        sentence += f", on rank {alike[0].number}" + f" ({alike[0].host})" * bool(alike[0].host)
    return word, sentence


def wall(run: Run) -> dict[str, float]:
    return {part: run.goodput_parts[part] for part in TITLES} if run.attempts else {}


def rows(run: Run) -> list[Row]:
    """None for a run that was started once."""
    return [
        Row(
            number,
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(attempt.started)),
            attempt.ended - attempt.started,
            count(attempt.steps, "step")
            + (f", {attempt.redone_steps:,} again" if attempt.redone_steps else ""),
            in_words(attempt.state),
        )
        for number, attempt in enumerate(run.attempts, 1)
        if len(run.attempts) > 1
    ]
