"""The report for a terminal: the verdict first, on one screen."""

import textwrap
from collections.abc import Iterator, Sequence

from rich.text import Text

from stepscope._reports import attempts, owners, summary
from stepscope._run import Rank, Run, Timed
from stepscope._wording import count, duration, printable
from stepscope.advisor._rules.finding import Finding

WIDTH = 100
HEIGHT = 30

_BAR = 50
_SHORT_BAR = 10  # beside a function
_MODULE = 55
_DETAILS_OFF_SCREEN = 4  # lines, in a report that is too long even without them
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
    "clear": "bold",
    "info": "bold cyan",
}


def render(
    run: Run, findings: list[Finding], all_in_full: bool = False, job: Sequence[str] = ()
) -> Text:
    """Built from plain strings, so that nothing in a user's names is taken for markup."""
    loop, shown = summary.leading_loop(run, findings)
    above = [_heading(run), list(_ending(run)), list(_loops(run, findings, loop))]
    above += _verdict(loop, shown, all_in_full)
    below = [
        list(_attempts(run)),
        list(_ranks(loop)),
        list(_timed("Scopes", run.scopes)),
        list(_timed("Operators, by their own time in the profiled steps", run.operators)),
        list(_metrics(run)),
        list(_notes(summary.notes(run))),
        list(_try_it(summary.tune_command(findings, job))),
    ]
    room = HEIGHT - len(_joined([*above, *_time(run, loop, 0), *below]).plain.splitlines())
    return _joined([*above, *_time(run, loop, room if room >= 0 else _DETAILS_OFF_SCREEN), *below])


def _joined(sections: list[list[Text]]) -> Text:
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections if any(lines))


def _heading(run: Run) -> list[Text]:
    title = _lines(f"stepscope run {run.name}", "bold")
    about = [*_lines(summary.headline(run)), *([] if run.loops else _context(run.typical))]
    together = Text("; ").join(about)
    return [*title, *([together] if 0 < len(together) <= WIDTH else about)]


def _ending(run: Run) -> Iterator[Text]:
    if ending := attempts.bad_ending(run):
        label = f"{ending[0].upper()}  "
        yield Text.assemble((label, _STYLES["critical"]), _clip(ending[1], WIDTH - len(label)))


def _context(rank: Rank) -> list[Text]:
    return _lines(_clip(summary.context_line(rank), 2 * WIDTH), "dim") if rank.phases else []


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


def _time(run: Run, loop: Run, room: int) -> list[list[Text]]:
    """Where the time goes, with as many lines of detail as there is room for."""
    rank = loop.typical
    outside, modules = list(_outside(run.typical)), list(_modules(rank))
    collecting = _lines(summary.collecting(rank))
    details = [*modules[:1], *outside[:1], *collecting, *modules[1:2], *outside[1:], *modules[2:]]

    def kept(lines: list[Text]) -> list[Text]:
        return [line for line in lines if line in details[:room]]

    context = _context(rank) if loop.is_one_loop else []
    return [
        [*_wall(run), *kept(outside)],
        [*_phases(loop), *kept(collecting), *kept(modules), *context],
    ]


def _wall(run: Run) -> Iterator[Text]:
    wall, titles = owners.wall(run.typical), owners.TITLES
    if len(run.attempts) > 1:
        wall, titles = attempts.wall(run), attempts.TITLES
    total = sum(wall.values())
    if parts := [f"{titles[part]} {s / total:.0%}" for part, s in wall.items() if s > total / 200]:
        yield from field("Wall time", f"{duration(total)}: {', '.join(parts)}")


def _attempts(run: Run) -> Iterator[Text]:
    """Of many, the latest."""
    if rows := attempts.rows(run):
        yield Text(f"{count(len(rows), 'attempt')}, with a goodput of {run.goodput:.0%}", "bold")
    for number, started, seconds, steps, ending in rows[-_ROWS:]:
        line = f"  {number:<3} {started} {duration(seconds):>9}  {steps:<28} {ending}"
        yield Text(_clip(line, WIDTH))
    yield from _more(rows)


def _outside(process: Rank) -> Iterator[Text]:
    for part, functions in owners.in_large_parts(process).items():
        start = f"{'':{LABEL}}{owners.TITLES[part]} takes {duration(process.outside[part])}: "
        yield Text(start + _hottest(functions, WIDTH - len(start)))


def _phases(run: Run) -> Iterator[Text]:
    rank = run.typical
    if run.is_one_loop and rank.phases:
        yield Text(f"{summary.prefix(run)}Where the time goes", "bold")
    functions = owners.in_large_phases(rank)
    longest = _SHORT_BAR if functions else _BAR
    for phase, seconds in rank.phases.items():
        share = seconds / rank.seconds
        bar = "\u2588" * round(share * longest)
        line = Text.assemble(
            f"{phase:<{LABEL}}{share:4.0%} {duration(seconds):>9}  ",
            (f"{bar:<{longest}} ", "blue"),
        )
        line.append(_hottest(functions.get(phase, []), WIDTH - len(line)))
        line.rstrip()
        yield line


def _hottest(functions: owners.Shares, width: int) -> str:
    """The first, and the next ones for as long as they fit whole."""
    texts = [printable(f"{share:.0%} in {name}") for name, share in functions]
    lines = ("; ".join(texts[:shown]) for shown in range(len(texts), 0, -1))
    return next((line for line in lines if len(line) <= width), _clip("".join(texts[:1]), width))


def _modules(rank: Rank) -> Iterator[Text]:
    for position, owner in enumerate(owners.main_modules(rank.model.modules)[:_ROWS]):
        name = printable(owner.name + (f", {count(owner.calls, 'call')}" * (owner.calls > 1)))
        yield Text.assemble(
            (f"{'' if position else 'Model time':<{LABEL}}", "bold"),
            f"{owner.share:4.0%}  {_end_of_path(name, _MODULE):<{_MODULE}}",
            (f"{owner.forward:4.0%} forward,{owner.backward:4.0%} backward", "dim"),
        )


def _end_of_path(path: str, width: int) -> str:
    if len(path) <= width:
        return path
    end = path[3 - width :]
    return f"...{end.partition('.')[2] or end}"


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


def _try_it(command: list[str]) -> Iterator[Text]:
    """Broken as a shell allows, so that it can be copied."""
    line = Text(f"{'Try it':<{LABEL - 1}}")
    line.stylize("bold")
    for word in map(printable, command):
        if len(line) + len(f" {word} \\") > WIDTH:
            yield line.append(" \\")
            line = Text()
        line.append(f" {word}")
    if command:
        yield line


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
