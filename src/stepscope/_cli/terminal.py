"""Output for people: reports, and progress while a large run is read."""

from collections.abc import Iterable
from pathlib import Path

import click
from rich.console import Console, RenderableType
from rich.progress import track
from rich.text import Text

from stepscope._cli import say

_MANY_FILES = 32


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def show(report: RenderableType, stderr: bool = False) -> None:
    console(stderr).print(report)


def write(document: str | Text, output: Path | None) -> None:
    """To that file, or else to stdout."""
    if isinstance(document, Text):
        if not output:
            show(document)
            return
        if output.suffix in (".html", ".json"):
            say(f"{output} will hold plain text. Its name sets no format; --format does.")
        document = document.plain + "\n"
    if output:
        output.write_text(document, encoding="utf-8", errors="replace")
    else:
        click.echo(document.encode(errors="replace"), nl=False)


def with_progress(files: list[Path]) -> Iterable[Path]:
    errors = console(stderr=True)
    if len(files) < _MANY_FILES or not errors.is_terminal:
        return files
    return track(files, "Reading the run", console=errors, transient=True)
