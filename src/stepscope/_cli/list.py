"""`stepscope list`."""

import time
from pathlib import Path

import click
from rich.table import Table
from rich.text import Text

from stepscope._cli import terminal
from stepscope._errors import InputError
from stepscope._readers.files import store_root, stored_runs
from stepscope._readers.store import read_run
from stepscope._reports import summary
from stepscope._wording import duration, printable
from stepscope.advisor._rules import advise

_COLUMNS = ("run", "started", "steps", "time", "ranks", "state", "verdict")


@click.command("list")
def command() -> None:
    """List the stored runs, the latest last."""
    folders = stored_runs(store_root())
    if not folders:
        click.echo(f"No runs in {printable(str(store_root()))}.")
        return
    table = Table(*_COLUMNS, box=None, pad_edge=False)
    for folder in folders:
        table.add_row(*(Text(printable(cell)) for cell in _row(folder)))
    console = terminal.console()
    console.width = 10_000  # a name is there to be copied, so it is never cut or folded
    console.print(table)


def _row(folder: Path) -> tuple[str, ...]:
    try:
        run = read_run(folder, terminal.with_progress)
    except (InputError, OSError) as error:
        return folder.name, "", "", "", "", "unreadable", str(error)
    rank = run.typical
    return (
        run.name,
        time.strftime("%Y-%m-%d %H:%M", time.localtime(run.started)),
        str(rank.steps),
        duration(rank.seconds),
        str(len(run.ranks)),
        run.state,
        summary.verdict(run, advise(run)),
    )
