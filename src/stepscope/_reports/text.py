"""The report for a terminal: the verdict first, on one screen."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from stepscope._reports import summary
from stepscope._run import Run, Timed
from stepscope._wording import count, duration, printable
from stepscope.advisor._rules.finding import Finding

WIDTH = 100

_BAR = 50
LABEL = 12
_NAME = 56
_ROWS = 5
_LOOPS = 8
_FULL_FINDINGS = 2
_STYLES = {  # in the order in which loops get a row
    "critical": "bold red",
    "warning": "bold yellow",
    "unknown": "bold cyan",
    "healthy": "bold green",
    "info": "bold cyan",
}


def render(run: Run, findings: list[Finding], all_in_full: bool = False) -> Text:
    """Built from plain strings, so that nothing in a user's names is taken for markup."""
    heading = [*_lines(f"stepscope run {run.name}", "bold"), *_lines(summary.headline(run))]
    loop, shown = summary.leading_loop(run, findings)
    sections = [
        heading,
        list(_loops(run, findings, loop)),
        *_verdict(loop, shown, all_in_full),
        list(_phases(loop)),
        list(_ranks(loop)),
        list(_timed("Scopes", run.scopes)),
        list(_timed("Operators, by their own time in the profiled steps", run.operators)),
        list(_metrics(run)),
        list(_notes(summary.notes(run))),
    ]
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if any(lines))


def _loops(run: Run, findings: list[Finding], leading: Run) -> Iterator[Text]:
    """Of many, the latest, the leading one and the worst."""
    rows = summary.loop_rows(run, findings)
    always = {n for n, loop in enumerate(run.loops) if loop is leading or loop is run.loops[-1]}
    levels = [*_STYLES]
    order = sorted(
        range(len(rows)), key=lambda n: (n not in always, levels.index(rows[n].level), -n)
    )
    for row in (rows[n] for n in sorted(order[:_LOOPS])):
        figures = f"{count(row.steps, 'step'):>13} {row.per_step:>9} per step  "
        verdict = f"  {_clip(row.verdict, 38)}" if row.verdict else ""
        level = row.level.upper(), _STYLES[row.level]
        yield Text.assemble((f"{row.name:<18}", "bold"), figures, level, verdict)
    yield from _more(rows, _LOOPS)


def _verdict(run: Run, findings: list[Finding], all_in_full: bool) -> Iterator[list[Text]]:
    if all_clear := summary.all_clear(run, findings):
        word, sentence = all_clear
        yield [Text.assemble((f"{word.upper()}  ", _STYLES[word]), sentence)]
    serious = sum(finding.severity != "info" for finding in findings)
    most = 1 if run.is_one_loop else _FULL_FINDINGS
    in_full = len(findings) if all_in_full else min(serious, most) or 1
    for position, finding in enumerate(findings[:in_full]):
        yield list(_finding(finding, with_table=not position))
    yield [_title(finding, finding.culprit) for finding in findings[in_full:]]


def _title(finding: Finding, detail: str | None = None) -> Text:
    label = (f"{finding.severity.upper()}  ", _STYLES[finding.severity])
    text = f"{summary.title(finding)} [{finding.id}]" + (f": {detail}" if detail else "")
    return Text.assemble(label, _clip(text, WIDTH - len(label[0])))


def _finding(finding: Finding, with_table: bool) -> Iterator[Text]:
    yield _title(finding)
    yield from field("  Culprit", finding.culprit or "")
    yield from field("  Evidence", finding.evidence)
    if with_table and len(finding.breakdown) > 1:
        for name, share in finding.breakdown:
            yield Text(f"{'':{LABEL}}{share:4.0%}  {_clip(name, WIDTH - LABEL - 6)}", "dim")
    yield from field("  To do", finding.advice)
    yield from field("  Gain", summary.gain(finding))


def _phases(run: Run) -> Iterator[Text]:
    rank = run.typical
    if run.is_one_loop and rank.phases:
        yield Text(f"{summary.prefix(run)}Where the time goes", "bold")
    for phase, seconds in rank.phases.items():
        share = seconds / rank.seconds
        bar = "\u2588" * round(share * _BAR)
        line = Text.assemble(
            f"{phase:<{LABEL}}{share:4.0%} {duration(seconds):>9}  ", (bar, "blue")
        )
        line.rstrip()
        yield line


def _ranks(run: Run) -> Iterator[Text]:
    training = [rank for rank in run.ranks if rank.steps]
    if len(training) < 2:
        return
    training.sort(key=lambda rank: -rank.own_seconds_per_step)
    yield Text(f"{summary.prefix(run)}Ranks, slowest first", "bold")
    for rank in training[:_ROWS]:
        own, wait = duration(rank.own_seconds_per_step), duration(rank.wait_per_step)
        yield _row(f"{rank.number} on {rank.host}", f"{own} per step, and waits {wait}")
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
        yield from field("Note", note)
    yield from _more(notes)


def _more(items: Sequence[object], shown: int = _ROWS) -> Iterator[Text]:
    if len(items) > shown:
        yield Text(f"  and {len(items) - shown:,} more; --format json has them all", "dim")


def _row(name: str, figures: str) -> Text:
    return Text(f"  {_clip(name, _NAME):<{_NAME}}  {_clip(figures, WIDTH - _NAME - 4)}")


def field(label: str, text: str) -> Iterator[Text]:
    for number, line in enumerate(textwrap.wrap(printable(text), WIDTH - LABEL)):
        yield Text.assemble((f"{'' if number else label:<{LABEL}}", "bold"), line)


def _lines(text: str, style: str = "") -> list[Text]:
    return [Text(line, style) for line in textwrap.wrap(printable(text), WIDTH)]


def _clip(text: str, width: int) -> str:
    text = printable(text)
    return text if len(text) <= width else f"{text[: width - 3]}..."
