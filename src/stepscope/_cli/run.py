"""`stepscope run`."""

import contextlib
import glob
import os
import shlex
import tempfile
from pathlib import Path

import click

from stepscope import _names as names
from stepscope._cli import job, say
from stepscope._cli.node import Node
from stepscope._errors import InputError
from stepscope._readers.files import store_root
from stepscope._runtime import settings
from stepscope._runtime.guard import guarded
from stepscope._runtime.identity import Identity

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


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="[--] COMMAND...", nargs=-1, required=True)
def command(words: tuple[str, ...]) -> int:
    """Run a training job instrumented, then print the verdict.

    COMMAND is a script with its arguments, or any other command:

    \b
      stepscope run train.py --epochs 3
      stepscope run python -m package.train
      stepscope run torchrun --nproc-per-node 4 train.py

    The run is kept in .stepscope/. To name it, set STEPSCOPE_RUN. Ctrl-C ends a long job with a
    verdict on its steps so far.
    """
    root = store_root().absolute()
    node = Node(root)
    offered, earlier = node.run, _recordings(node.folder)
    environment = {
        **job.instrumented_environment(),
        settings.DIR.variable: str(root),
        settings.RUN.variable: offered,
    }
    status, seen = _run(job.resolve(*words), environment, node)
    _report(words, node, earlier if node.run == offered else set(), status, seen)
    return job.pass_on(status)


def _run(words: list[str], environment: dict[str, str], node: Node) -> tuple[int, str]:
    """The job's status and, if it made no step, what it says that it did."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="stepscope-", ignore_cleanup_errors=True)
        seen = open(Path(scratch.name, "seen"), "x+", encoding="utf-8")  # noqa: SIM115
    except OSError:  # the job must run, even with nowhere to write
        return job.run(words, environment), ""
    with scratch, seen, node.listening(Path(scratch.name)) as variables:
        variables[settings.SEEN_FILE] = seen.name
        return job.run(words, environment | variables), seen.read()


def _recordings(folder: Path) -> set[str]:
    return set(glob.glob("metrics-*", root_dir=folder))


@guarded
def _report(words: tuple[str, ...], node: Node, earlier: set[str], status: int, seen: str) -> None:
    """Whatever happens here, the exit status stays the job's."""
    if status and node.pids:  # no other node can know it
        from stepscope._cli import exit_status

        with contextlib.suppress(OSError):
            exit_status.store_for_ranks(node.folder.parent, node.run, node.pids.values(), status)
    if node.is_to_report(has_failed=bool(status)):
        _print_verdict(words, node, earlier, status, seen)
    elif node.pids and (status or not node.shares_terminal):
        say(f"the verdict is left to another node. To see it here: {_report_command(node)}")


def _print_verdict(
    words: tuple[str, ...], node: Node, earlier: set[str], status: int, seen: str
) -> None:
    from stepscope._cli import exit_status, terminal
    from stepscope._readers.store import StoredRun
    from stepscope._reports import text
    from stepscope.advisor._rules import advise

    folder = node.folder
    if not _recordings(folder) - earlier:
        say(_why_no_report(folder, status, seen))
        return
    try:
        run = (stored := StoredRun(folder)).read(terminal.with_progress)
        if status and run.state == names.FINISHED:
            began = run.attempts[-1].started if len(run.attempts) > 1 else 0.0
            new = (folder / name for name in _recordings(folder) - earlier)
            latest = [path for path in new if path.stat().st_mtime > began]
            exit_status.store(folder.parent, run.name, latest, status)
            run = stored.read()
    except (InputError, OSError) as error:
        say(f"no report: {error}")
        return
    click.echo(err=True)
    terminal.show(text.render(run, advise(run), job=words), stderr=True)
    if seen and not run.typical.steps:
        say(seen)
    if 0 < len(run.ranks) < node.size:
        say(_SOME_RANKS.format(found=len(run.ranks), size=node.size))
    elif node.pids and run.state == names.RUNNING:
        say(f"other ranks have not ended. For their last steps: {_report_command(node)}")
    if earlier and Identity().rank_and_size()[1] == 1:
        say(f"this report includes earlier jobs with the same {settings.RUN.variable}.")
    if status and run.state.startswith((names.EXIT_STATUS, names.FINISHED)):
        say(f"the job exited with status {status}.")


def _report_command(node: Node) -> str:
    return f"stepscope report {shlex.quote(node.run)}"


def _why_no_report(folder: Path, status: int, seen: str) -> str:
    if settings.SDK_DISABLED.get():
        return f"no report, because {settings.SDK_DISABLED.variable} is set."
    existing = next(parent for parent in folder.parents if os.path.exists(parent))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return f"no report, because {folder.parent} cannot be written."
    if status:
        return "no report, because the job failed before it had recorded a training step."
    return _NO_REPORT.format(seen=seen or _NOTHING_SEEN)
