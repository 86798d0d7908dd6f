"""`stepscope list`."""

import math
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import click
from rich.table import Table
from rich.text import Text

from stepscope._cli import say, terminal
from stepscope._cli.sources import MetricsStore, Read, Source, with_source
from stepscope._errors import InputError
from stepscope._readers.files import runs_nearby, store_root
from stepscope._reports import summary
from stepscope._wording import count, duration, figure, printable
from stepscope.advisor._rules import advise
from stepscope.advisor._rules.restarts import time_lost

_COLUMNS = (
    *("run", "started", "steps", "time", "ranks"),
    *("attempts", "goodput", "lost", "state", "verdict"),
)
_DAYS, _MAX_DAYS = 7, 390
_LIMIT = 100
_PARALLEL_READS = 4


class _Row(NamedTuple):
    cells: tuple[str, ...]
    lost: float = -math.inf  # so that an unreadable run comes last
    updated: float = 0.0


@click.command("list")
@with_source
@click.option(
    "--days", type=float, help=f"With --prometheus, the days to look back.  [default: {_DAYS}]"
)
@click.option(
    "--limit",
    type=click.IntRange(1),
    help=f"With --prometheus, the most runs to read.  [default: {_LIMIT}]",
)
def command(source: Source, days: float | None, limit: int | None) -> None:
    """List the runs, by the time that they have lost.

    "time" is the time in the loop, "goodput" the share of the wall time that went into steps, and
    "lost" the least time that the run's findings have cost.
    """
    if isinstance(source, MetricsStore):
        _list_fleet(source, _DAYS if days is None else days, limit or _LIMIT)
    elif days is not None or limit:
        raise click.UsageError("--days and --limit go with --prometheus")
    elif runs := source.listing().runs:
        _show(map(_row, runs))
    else:
        said = filter(None, [f"No runs in {store_root()}", runs_nearby(store_root())])
        click.echo(printable(f"{'; '.join(said)}."))


def _list_fleet(store: MetricsStore, days: float, limit: int) -> None:
    if not 0 < days <= _MAX_DAYS:
        raise InputError(f"--days takes a number above 0 and up to {_MAX_DAYS}, not {days:g}")
    runs, warnings = store.listing(days)
    period = "the last day" if days == 1 else f"the last {figure(days)} days"
    if runs:
        pool = ThreadPoolExecutor(_PARALLEL_READS)
        try:
            _show(pool.map(_row, runs[:limit]))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    else:
        click.echo(f"No runs in {period}.")
    for warning in warnings:
        say(warning)
    if len(runs) > limit:
        say(f"only the latest {limit:,} of {count(len(runs), 'run')} were read; --limit reads more")
    say(f"runs from before {period} are left out; --days looks further back")


def _show(rows: Iterable[_Row]) -> None:
    table = Table(*_COLUMNS, box=None, pad_edge=False)
    for row in sorted(rows, key=lambda row: (-row.lost, -row.updated)):
        table.add_row(*(Text(printable(cell)) for cell in row.cells))
    console = terminal.console()
    console.width = 10_000  # a name is there to be copied, so it is never cut or folded
    console.print(table)


def _row(listed: tuple[str, Read]) -> _Row:
    name, read = listed
    try:
        run = read()
    except (InputError, OSError) as error:
        return _Row((name, *[""] * (len(_COLUMNS) - 3), "unreadable", str(error)))
    rank, findings = run.typical, advise(run)
    lost = time_lost(findings)
    cells = (
        run.name,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
        str(rank.steps),
        duration(rank.seconds),
        str(len(run.ranks)),
        str(len(run.attempts) or "-"),
        "-" if run.goodput is None else f"{run.goodput:.0%}",
        duration(lost) if lost else "-",
        summary.with_caveat(run.state, run),
        summary.verdict(run, findings),
    )
    return _Row(cells, lost, run.updated)
