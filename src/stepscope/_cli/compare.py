"""`stepscope compare`."""

import math

import click

from stepscope._cli import terminal
from stepscope._cli.sources import Source, with_source
from stepscope._errors import InputError
from stepscope._reports import gate
from stepscope._reports.comparison import render
from stepscope.advisor._comparison import compare


@click.command("compare")
@click.argument("old")
@click.argument("new")
@click.option(
    "--fail-above",
    metavar="PERCENT",
    help="Exit with 1 if the time per step has grown by more than this and than the noise, "
    "or if the new run ended badly.",
)
@with_source
def command(old: str, new: str, fail_above: str | None, source: Source) -> int:
    """Show what changed between two runs, by phase and function.

    OLD and NEW are names or run folders.
    """
    limit = None if fail_above is None else _share(fail_above)
    readers = [source.reader(name) for name in (old, new)]
    before, after = (read() for read in readers)
    if limit is not None:
        gate.check_runs(before, after)
    comparison = compare(before, after)
    outcome = None if limit is None else gate.judge(before, after, comparison, limit)
    terminal.show(render(before, after, comparison, outcome))
    return int(bool(outcome and not outcome.passes))


def _share(percent: str) -> float:
    try:
        share = float(percent.removesuffix("%")) / 100
    except ValueError:
        share = math.nan
    if not 0 <= share < math.inf:
        raise InputError(f"--fail-above takes a percentage from 0, such as 10, not {percent!r}")
    return share
