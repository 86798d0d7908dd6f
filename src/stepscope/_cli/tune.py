"""`stepscope tune`."""

import math
import os
import signal
from pathlib import Path

import click

from stepscope._cli import job, say, terminal
from stepscope._errors import InputError
from stepscope._reports import tuning
from stepscope._tuning import tune
from stepscope._tuning.runner import Runner

_WARNING = (
    "the job will start several times, so whatever its start-up does will happen several times. "
    "Each run is ended early, and before any checkpoint. What the job writes through C code or "
    "another program cannot be held back. This takes up to about {:g} s."
)


@click.command("tune", context_settings={"allow_interspersed_args": False})
@click.option("--budget", metavar="SECONDS", type=float, default=120, help="120 by default.")
@click.option("--allow", type=click.Choice(["numerics"]), help="Also try what changes the results.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here.")
@click.argument("words", metavar="[--] COMMAND...", nargs=-1, required=True)
def command(
    budget: float, allow: str | None, form: str, output: Path | None, words: tuple[str, ...]
) -> None:
    """Try settings in short runs of a job, and measure what each gains.

    COMMAND is as for `stepscope run`. Nothing is edited.
    """
    if not 0 < budget < math.inf:
        raise InputError(f"--budget takes a number of seconds above 0, not {budget:g}")
    if output and not os.access(output if output.exists() else output.parent, os.W_OK):
        raise InputError(f"cannot write {output}")
    if os.name != "posix":
        raise InputError("tune needs Linux or macOS")
    resolved = job.resolve(*words)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) != signal.SIG_IGN:  # so that the run under way is ended too
            signal.signal(number, signal.default_int_handler)
    say(_WARNING.format(budget))
    with Runner.open(resolved, job.instrumented_environment()) as runner:
        result = tune(runner, budget, allow == "numerics", say)
    terminal.write(tuning.as_text(result) if form == "text" else tuning.as_json(result), output)
