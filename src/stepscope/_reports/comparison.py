"""A comparison of two runs, for a terminal."""

from collections.abc import Iterator

from rich.text import Text

from stepscope._reports import summary
from stepscope._reports.gate import Outcome
from stepscope._reports.text import LABEL, field
from stepscope._run import Run
from stepscope._wording import count, duration, printable
from stepscope.advisor._comparison import WAITING, Change, Comparison

_CAUSES = 3
_MINOR = 0.15  # of the largest change; smaller ones show in the table alone


def render(old: Run, new: Run, comparison: Comparison, outcome: Outcome | None = None) -> Text:
    sections = [
        [*field("Old", _about(old)), *field("New", _about(new))],
        list(field("Loops", comparison.loops)),
        [_verdict(comparison), *_causes(comparison)],
        [
            Text(f"{'per step':<{LABEL}}{'old':>10}{'new':>10}{'change':>11}", "bold"),
            *map(_row, comparison.phases),
        ],
        [line for caveat in comparison.caveats for line in field("Note", caveat)],
        [_outcome(outcome)] if outcome else [],
    ]
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if lines)


def _about(run: Run) -> str:
    steps = f"{count(run.typical.steps, 'step')} in {duration(run.typical.seconds)}"
    return f"{run.name}: {', '.join(filter(None, [steps, summary.ending(run)]))}"


def _verdict(comparison: Comparison) -> Text:
    step = comparison.step
    label = ("SLOWER", "bold red") if step.difference > 0 else ("FASTER", "bold green")
    word, style = label if comparison.certain_growth else ("NO CHANGE", "bold green")
    return Text.assemble(
        (f"{word:<{LABEL}}", style),
        f"After the warm-up, a step took {duration(step.old)} and now takes {duration(step.new)}: "
        f"{comparison.growth:+.1%} (noise {step.noise / step.old:.1%})",
    )


def _causes(comparison: Comparison) -> Iterator[Text]:
    changed = [phase for phase in comparison.phases if phase.is_real]
    changed.sort(key=lambda phase: -abs(phase.difference))
    largest = max(abs(change.difference) for change in (comparison.step, *changed))
    for phase in changed[:_CAUSES]:
        if abs(phase.difference) < _MINOR * largest:
            return
        if (
            comparison.step.is_real
            or phase.is_leap
            or abs(phase.difference) > comparison.step.noise
        ):
            what = "waiting for other ranks" if phase.name == WAITING else phase.name
            more = "more" if phase.difference > 0 else "less"
            text = f"{what} takes {duration(abs(phase.difference))} {more} per step"
            yield from field("  Changed", f"{text}: {phase.culprit}" if phase.culprit else text)


def _row(phase: Change) -> Text:
    old, new = (duration(cost) if cost else "-" for cost in (phase.old, phase.new))
    change = f"{'+' if phase.difference >= 0 else '-'}{duration(round(abs(phase.difference), 6))}"
    style = ("red" if phase.difference > 0 else "green") if phase.is_real else "dim"
    return Text.assemble(f"{phase.name:<{LABEL}}{old:>10}{new:>10}", (f"{change:>11}", style))


def _outcome(outcome: Outcome) -> Text:
    word, style = ("PASS", "bold green") if outcome.passes else ("FAIL", "bold red")
    return Text.assemble((f"{word:<{LABEL}}", style), printable(outcome.reason))
