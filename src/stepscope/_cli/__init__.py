"""The `stepscope` command. Each subcommand is the `command` of the module with its name."""

import importlib
import io
import sys
from collections.abc import Sequence

import click

from stepscope._errors import InputError
from stepscope._wording import printable

_COMMANDS = ("run", "tune", "report", "list", "compare", "export", "profile")
_USAGE_ERROR = 2
_INTERRUPTED = 130


class _Commands(click.Group):
    """Imports only the subcommand that is asked for, so that `run` starts its job quickly."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_COMMANDS]  # `list` is one of our modules here

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="stepscope")
def stepscope() -> None:
    """Find out what slows a training job down."""


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        return stepscope.main(arguments, prog_name="stepscope", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "stepscope"
        say(f"{error.format_message().removesuffix('.')} (see `{command} --help`)")
    except click.ClickException as error:
        say(error.format_message())
    except (InputError, OSError) as error:
        say(str(error))
    except click.Abort:
        return _INTERRUPTED
    return _USAGE_ERROR


def say(message: str) -> None:
    click.echo(f"stepscope: {printable(' '.join(message.split()))}", err=True)
