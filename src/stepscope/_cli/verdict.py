"""What `stepscope run` says when its job has ended."""

import os
from pathlib import Path

import click

from stepscope import _names as names
from stepscope._cli import exit_status, say, terminal
from stepscope._cli.node import Node
from stepscope._errors import InputError
from stepscope._readers.store import StoredRun
from stepscope._reports import text
from stepscope._run import Run
from stepscope._runtime import settings
from stepscope._runtime.identity import Identity
from stepscope.advisor._rules import advise

_NO_REPORT = (
    "no report, because the job recorded no training step and no metric. {seen} To measure its "
    "loop, put the body in `with stepscope.step():`."
)
_NOTHING_SEEN = (
    "No call of a framework was seen, which also happens if the job's Python has no stepscope "
    "installed or was started with -I or -E."
)
_SOME_RANKS = (
    "this report has only {found} of the job's {size} ranks. If the others ran on other nodes, "
    "give all of them one STEPSCOPE_DIR on a shared file system, and if need be one STEPSCOPE_RUN."
)


def show(words: tuple[str, ...], node: Node, earlier: set[Path], status: int, seen: str) -> None:
    """`earlier` are the recordings from before this job, and `seen` what it did, if no step."""
    folder = node.folder
    if not node.recordings() - earlier:
        say(_why_no_report(folder, status, seen))
        return
    try:
        run = (stored := StoredRun(folder)).read(terminal.with_progress)
        if status and run.state == names.FINISHED:
            exit_status.store_for_attempt(folder.parent, run, node.recordings() - earlier, status)
            run = stored.read()
    except (InputError, OSError) as error:
        say(f"no report: {error}")
        return
    click.echo(err=True)
    terminal.show(text.render(run, advise(run), job=words), stderr=True)
    if seen and not run.typical.steps:
        say(seen)
    _explain_other_ranks(run, node)
    if earlier and Identity().rank_and_size()[1] == 1:
        say(f"this report includes earlier jobs with the same {settings.RUN.variable}.")
    if status and run.state.startswith((names.EXIT_STATUS, names.FINISHED)):
        say(f"the job exited with status {status}.")


def _explain_other_ranks(run: Run, node: Node) -> None:
    """A rank that shares the store may not have written to it yet."""
    stored = {rank.number for rank in run.ranks}
    if stored and len(stored | node.has_ended.keys()) < node.size:
        say(_SOME_RANKS.format(found=len(stored), size=node.size))
    is_awaited = any(not ended and rank not in stored for rank, ended in node.has_ended.items())
    if is_awaited or (node.pids and run.state == names.RUNNING):
        say(f"other ranks have not ended. For their last steps: {node.report_command}")


def _why_no_report(folder: Path, status: int, seen: str) -> str:
    if settings.SDK_DISABLED.get():
        return f"no report, because {settings.SDK_DISABLED.variable} is set."
    existing = next(parent for parent in folder.parents if os.path.exists(parent))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return f"no report, because {folder.parent} cannot be written."
    if status:
        return "no report, because the job failed before it had recorded a training step."
    return _NO_REPORT.format(seen=seen or _NOTHING_SEEN)
