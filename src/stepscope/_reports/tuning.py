"""What `stepscope tune` found, for a terminal and as JSON."""

import difflib
import json
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from stepscope._reports.text import LABEL, field
from stepscope._tuning import Result
from stepscope._tuning.edits import Edit
from stepscope._tuning.trial import OUT_OF_TIME, UNCLEAR, Trial
from stepscope._wording import printable, short_paths, small_share

SCHEMA = 1

_SETTINGS = 48  # columns; longer ones get a line of their own


def as_json(result: Result) -> str:
    document = {
        "schema": SCHEMA,
        "trials": list(map(_trial, result.trials)),
        "best": result.best and _trial(result.best),
        "edits": [edit._asdict() for edit in result.edits],
        "cautions": result.cautions,
        "untried": [trial.variant.settings for trial in result.untried],
        "notes": result.notes,
        "seconds": result.seconds,
    }
    return json.dumps(document, indent=2) + "\n"


def as_text(result: Result) -> Text:
    untried = "; ".join(
        f"{t.variant}{' (one round only)' * bool(t.rounds)}" for t in result.untried
    )
    notes = [*field("No time for", untried), *(t for n in result.notes for t in field("Note", n))]
    sections = [list(_table(result.trials)), list(_verdict(result)), notes]
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines)


def _trial(trial: Trial) -> dict[str, Any]:
    gain = trial.gain._asdict()
    return {
        "settings": trial.variant.settings,
        **(gain if trial.is_measured else dict.fromkeys(gain)),
        "outcome": trial.outcome,
        "detail": trial.detail or None,
        "rounds": trial.rounds,
        "loss_shift": trial.loss_shift,
    }


def _table(trials: list[Trial]) -> Iterator[Text]:
    has_losses = any(trial.loss_shift is not None for trial in trials)
    if trials:
        yield _row(
            "Settings", "Speed-up", "95% interval", "Rounds", "Loss moved" * has_losses, "bold"
        )
    for trial in sorted(trials, key=lambda trial: (bool(trial.failure), -trial.gain.speedup)):
        settings, (speedup, low, high) = printable(str(trial.variant)), trial.gain
        if len(settings) > _SETTINGS:
            yield Text(settings)
            settings = ""
        if trial.failure:
            yield _row(settings, trial.outcome, "", "", "")
            yield from field("", trial.detail)
        else:
            shift = "" if trial.loss_shift is None else small_share(trial.loss_shift)
            result = f"{speedup:.2f}x" if trial.has_won else trial.outcome
            yield _row(settings, result, f"{low:.2f} to {high:.2f}", str(trial.rounds), shift)


def _row(
    settings: str, result: str, interval: str, rounds: str, shift: str, style: str = ""
) -> Text:
    return Text(
        f"{settings:<{_SETTINGS}}  {result:<13} {interval:<16} {rounds:<7} {shift}".rstrip(), style
    )


def _verdict(result: Result) -> Iterator[Text]:
    if not (best := result.best):
        yield Text(_why_no_gain(result), "bold")
        return
    yield Text(f"{best.gain.speedup:.2f}x faster with {printable(str(best.variant))}", "bold green")
    for edit in result.edits:
        yield from _edit(edit)
    for caution in result.cautions:
        yield from field("Mind", caution)


def _why_no_gain(result: Result) -> str:
    """Only what was measured is said to gain nothing."""
    outcomes = {trial.outcome for trial in result.trials}
    if UNCLEAR in outcomes:
        return "No verdict: the runs vary too much. Try an idle machine, or a larger --budget."
    if any(trial.is_measured for trial in result.trials):
        return "Nothing to gain from the settings that were measured."
    if result.untried or OUT_OF_TIME in outcomes:
        return "No verdict: there was no time to measure a gain."
    if outcomes:
        return "No verdict: no setting could be measured, for the reasons above."
    if not result.is_diagnosed:
        return "No verdict: the job made too few steps to tell what to try."
    return "Nothing was tried: no finding calls for a setting that tune can change."


def _edit(edit: Edit) -> Iterator[Text]:
    yield Text.assemble(
        (f"{'Edit':<{LABEL}}", "bold"), printable(f"{short_paths(edit.file)}:{edit.line}")
    )
    yield from field("", edit.text)
    changed = difflib.ndiff(edit.old.splitlines(), (edit.new or edit.old).splitlines())
    for line in changed:
        if style := {"-": "red", "+": "green", " ": "" if edit.new else "dim"}.get(line[0]):
            yield Text(f"{'':{LABEL}}{printable(line.expandtabs(4))}", style)
