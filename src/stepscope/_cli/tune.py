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
    "the job will start several times, and repeat whatever its start-up does. Each run is ended "
    "before it saves a checkpoint or changes a file of yours, except through C code or another "
    "program. The budget is {:g} s; a first result may take half as long again."
)
_MISPLACED = "{} comes after the command, so it goes to the job. To give it to tune, put it first."


@click.command("tune", context_settings={"allow_interspersed_args": False})
@click.option(
    "--budget",
    metavar="SECONDS",
    type=float,
    default=120,
    show_default=True,
    help="The time for all runs together.",
)
@click.option(
    "--allow",
    type=click.Choice(["numerics"]),
    help="Also try what changes the results, such as bfloat16 and torch.compile.",
)
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write the result here."
)
@click.argument("words", metavar="[--] COMMAND...", nargs=-1, required=True)
def command(
    budget: float, allow: str | None, form: str, output: Path | None, words: tuple[str, ...]
) -> None:
    """Try settings in short runs of a job, and measure what each gains.

    COMMAND is as for `stepscope run`, and the options go before it. The edit to make is printed;
    no file is changed.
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
    for word in words:
        if (option := word.partition("=")[0]) in ("--budget", "--allow"):
            say(_MISPLACED.format(option))
    say(_WARNING.format(budget))
    with Runner.open(resolved, job.instrumented_environment()) as runner:
        result = tune(runner, budget, allow == "numerics", say)
    terminal.write(tuning.as_text(result) if form == "text" else tuning.as_json(result), output)
