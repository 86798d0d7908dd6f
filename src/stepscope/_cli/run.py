"""`stepscope run`."""

import contextlib
import tempfile
from pathlib import Path

import click

from stepscope._cli import job, say
from stepscope._cli.node import Node
from stepscope._readers.files import store_root
from stepscope._runtime import settings
from stepscope._runtime.guard import guarded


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
    offered, earlier = node.run, node.recordings()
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


@guarded
def _report(words: tuple[str, ...], node: Node, earlier: set[Path], status: int, seen: str) -> None:
    """Whatever happens here, the exit status stays the job's. Slow imports wait until now."""
    if status and node.pids:  # no other node can know it
        from stepscope._cli import exit_status

        with contextlib.suppress(OSError):
            exit_status.store_for_ranks(node.folder.parent, node.run, node.pids.values(), status)
    if node.is_to_report(has_failed=bool(status)):
        from stepscope._cli import verdict

        verdict.show(words, node, earlier, status, seen)
    elif node.pids and (status or not node.shares_terminal):
        say(f"the verdict is left to another node. To see it here: {node.report_command}")
