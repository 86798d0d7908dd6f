"""The report for a terminal: the verdict first, on one screen."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from stepscope._reports import summary
from stepscope._run import Rank, Run, Timed
from stepscope._wording import count, duration, printable
from stepscope.advisor._rules.finding import Finding

WIDTH = 100

_BAR = 50
_LABEL = 12
_NAME = 56
_ROWS = 5
_FULL_FINDINGS = 2
_STYLES = {
    "critical": "bold red",
    "warning": "bold yellow",
    "info": "bold cyan",
    "healthy": "bold green",
    "unknown": "bold cyan",
}


def render(run: Run, findings: list[Finding], all_in_full: bool = False) -> Text:
    """Built from plain strings, so that nothing in a user's names is taken for markup."""
    heading = [*_lines(f"stepscope run {run.name}", "bold"), *_lines(summary.headline(run))]
    sections = [
        heading,
        *_verdict(run, findings, all_in_full),
        list(_phases(run.typical)),
        list(_ranks(run)),
        list(_timed("Scopes", run.scopes)),
        list(_timed("Operators, by their own time in the profiled steps", run.operators)),
        list(_metrics(run)),
        list(_notes(summary.notes(run))),
    ]
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if any(lines))


def _verdict(run: Run, findings: list[Finding], all_in_full: bool) -> Iterator[list[Text]]:
    if all_clear := summary.all_clear(run, findings):
        word, sentence = all_clear
        yield [Text.assemble((f"{word.upper()}  ", _STYLES[word]), sentence)]
    serious = sum(finding.severity != "info" for finding in findings)
    in_full = len(findings) if all_in_full else min(serious, _FULL_FINDINGS) or 1
    for position, finding in enumerate(findings[:in_full]):
        yield list(_finding(finding, with_table=not position))
    yield [_title(finding, finding.culprit) for finding in findings[in_full:]]


def _title(finding: Finding, detail: str | None = None) -> Text:
    label = (f"{finding.severity.upper()}  ", _STYLES[finding.severity])
    text = f"{finding.title} [{finding.id}]" + (f": {detail}" if detail else "")
    return Text.assemble(label, _clip(text, WIDTH - len(label[0])))


def _finding(finding: Finding, with_table: bool) -> Iterator[Text]:
    yield _title(finding)
    yield from _field("Culprit", finding.culprit or "")
    yield from _field("Evidence", finding.evidence)
    if with_table and len(finding.breakdown) > 1:
        for name, share in finding.breakdown:
            yield Text(f"{'':{_LABEL}}{share:4.0%}  {_clip(name, WIDTH - _LABEL - 6)}", "dim")
    yield from _field("To do", finding.advice)
    yield from _field("Gain", summary.gain(finding))


def _phases(rank: Rank) -> Iterator[Text]:
    for phase, seconds in rank.phases.items():
        share = seconds / rank.seconds
        bar = "\u2588" * round(share * _BAR)
        line = Text.assemble(
            f"{phase:<{_LABEL}}{share:4.0%} {duration(seconds):>9}  ", (bar, "blue")
        )
        line.rstrip()
        yield line


def _ranks(run: Run) -> Iterator[Text]:
    training = [rank for rank in run.ranks if rank.steps]
    if len(training) < 2:
        return
    training.sort(key=lambda rank: -rank.own_seconds_per_step)
    yield Text("Ranks, slowest first", "bold")
    for rank in training[:_ROWS]:
        figures = f"{duration(rank.own_seconds_per_step)} per step, and waits {duration(rank.wait_per_step)}"
        yield _row(f"{rank.number} on {rank.host}", figures)
    yield from _more(training)


def _timed(title: str, items: Sequence[Timed]) -> Iterator[Text]:
    if items:
        yield Text(title, "bold")
    for item in items[:_ROWS]:
        yield _row(item.name, f"{duration(item.seconds)} in {count(item.calls, 'call')}")
    yield from _more(items)


def _metrics(run: Run) -> Iterator[Text]:
    metrics = summary.users_metrics(run)
    shown = summary.some_of_each(metrics, 2 * _ROWS)
    if shown:
        yield Text("Metrics", "bold")
    for metric in shown:
        yield _row(summary.metric_name(metric), summary.metric_value(metric))
    yield from _more(metrics, len(shown))


def _notes(notes: list[str]) -> Iterator[Text]:
    for note in notes[:_ROWS]:
        yield from _field("Note", note, indent=0)
    yield from _more(notes)


def _more(items: Sequence[object], shown: int = _ROWS) -> Iterator[Text]:
    if len(items) > shown:
        yield Text(f"  and {len(items) - shown:,} more; --format json has them all", "dim")


def _row(name: str, figures: str) -> Text:
    return Text(f"  {_clip(name, _NAME):<{_NAME}}  {_clip(figures, WIDTH - _NAME - 4)}")


def _field(label: str, text: str, indent: int = 2) -> Iterator[Text]:
    for number, line in enumerate(textwrap.wrap(printable(text), WIDTH - _LABEL)):
        yield Text.assemble(
            (f"{' ' * indent + label if not number else '':<{_LABEL}}", "bold"), line
        )


def _lines(text: str, style: str = "") -> list[Text]:
    return [Text(line, style) for line in textwrap.wrap(printable(text), WIDTH)]


def _clip(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."
