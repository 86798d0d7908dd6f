"""`stepscope report`."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import click
from rich.live import Live

from stepscope import _names as names
from stepscope._cli import terminal
from stepscope._cli.sources import RunStore, Source, with_source
from stepscope._errors import InputError
from stepscope._readers import mindspore
from stepscope._readers.files import find_run, is_run_folder
from stepscope._reports import data, text
from stepscope._run import Run
from stepscope.advisor._proposers.sentences import advice_for
from stepscope.advisor._rules import advise
from stepscope.advisor._rules.finding import Finding

_FOLLOW_SECONDS = 2.0


@click.command("report")
@click.argument("name", metavar="[RUN]", required=False)
@click.option("--format", "form", type=click.Choice(["text", "json", "html"]), default="text")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the report to this file.",
)
@with_source
@click.option("--follow", is_flag=True, help="Keep refreshing until the job ends.")
def command(name: str | None, form: str, output: Path | None, source: Source, follow: bool) -> None:
    """Report on a run; by default the latest.

    RUN is a name, a run's folder or a MindSpore profile folder.
    """
    if follow and form == "html" and not output:
        raise click.UsageError("--follow with --format html needs -o FILE")
    if name and isinstance(source, RunStore) and (profile := _mindspore_folder(name)):
        _write(*_mindspore_report(profile), form, output, all_in_full=True)
        return
    read = source.reader(name, with_traces=form == "html", again=follow)
    run = read()
    if follow and form == "text" and not output and terminal.console().is_terminal:
        with Live(console=terminal.console(), auto_refresh=False) as screen:
            _follow(
                run, read, lambda now: screen.update(text.render(now, advise(now)), refresh=True)
            )
    elif follow:
        _follow(run, read, lambda now: _write(now, advise(now), form, output))
    else:
        _write(run, advise(run), form, output)


def _mindspore_folder(name: str) -> Path | None:
    path = Path(name)
    if not os.path.isdir(path) or is_run_folder(path):
        return None
    if mindspore.is_profile_folder(path):
        return path
    try:
        find_run(name)
    except InputError:  # a stored run of that name goes before a profile further down
        return mindspore.profile_below(path)
    return None


def _mindspore_report(folder: Path) -> tuple[Run, list[Finding]]:
    warnings: list[str] = []
    findings = [
        Finding(
            advice.id,
            "warning",
            "The cluster" if advice.device is None else f"Device {advice.device}",
            advice.evidence,
            advice.advice,
        )
        for advice in advice_for(folder, warnings.append)
    ]
    return Run(str(folder)).with_gaps(warnings), findings


def _follow(run: Run, read: Callable[[], Run], show: Callable[[Run], object]) -> None:
    show(run)
    while run.state in (names.RUNNING, ""):
        time.sleep(_FOLLOW_SECONDS)
        before, run = run, read()
        if run != before:
            show(run)


def _write(
    run: Run, findings: list[Finding], form: str, output: Path | None, all_in_full: bool = False
) -> None:
    if form == "text":
        terminal.write(text.render(run, findings, all_in_full), output)
    elif form == "json":
        terminal.write(data.render(run, findings), output)
    else:
        from stepscope._reports import page

        terminal.write(page.render(run, findings), output)
