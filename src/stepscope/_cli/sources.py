"""Where `report`, `list` and `compare` read runs from: the run store, or a PromQL store."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import click

from stepscope._cli import terminal
from stepscope._readers.files import find_run, store_root, stored_runs
from stepscope._readers.store import StoredRun, read_run
from stepscope._run import Run

Read = Callable[[], Run]  # the run so far


class Listing(NamedTuple):
    runs: list[tuple[str, Read]]  # with a name for each, the latest first
    warnings: list[str]


class RunStore:
    def reader(self, name: str | None, with_traces: bool = False, again: bool = False) -> Read:
        """`again` allows more than one read."""
        folder = find_run(name)
        stored = StoredRun(folder)

        def read() -> Run:
            run = stored.read(terminal.with_progress, is_last=not again)
            if with_traces:
                from stepscope._readers.traces import with_slowest_steps

                return with_slowest_steps(run, folder)
            return run

        return read

    def listing(self) -> Listing:
        folders = reversed(stored_runs(store_root()))
        read = functools.partial(read_run, progress=terminal.with_progress)
        return Listing([(folder.name, functools.partial(read, folder)) for folder in folders], [])


@dataclass(frozen=True)
class MetricsStore:
    url: str
    headers: tuple[str, ...]

    def reader(self, name: str | None, with_traces: bool = False, again: bool = False) -> Read:
        """It has no traces."""
        from stepscope._readers import prometheus

        return functools.partial(prometheus.read_run, self.url, name, self.headers)

    def listing(self, days: float) -> Listing:
        from stepscope._readers import prometheus

        names, warnings = prometheus.run_names(self.url, days, self.headers)
        return Listing([(name, self.reader(name)) for name in names], warnings)


Source = RunStore | MetricsStore


def with_source(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the options that choose the command's argument `source`."""

    @click.option(
        "--prometheus", metavar="URL", help="Read from this PromQL store, not from .stepscope/."
    )
    @click.option(
        "--header",
        metavar="'NAME: VALUE'",
        multiple=True,
        help="Send this HTTP header to the store, such as a token.",
    )
    @functools.wraps(command)
    def choose(prometheus: str | None, header: tuple[str, ...], **others: Any) -> Any:
        if header and prometheus is None:
            raise click.UsageError("--header goes with --prometheus")
        source = RunStore() if prometheus is None else MetricsStore(prometheus, header)
        return command(source=source, **others)

    return choose
