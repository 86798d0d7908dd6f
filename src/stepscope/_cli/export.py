"""`stepscope export`."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
from rich.progress import Progress

from stepscope._runtime import lenient_import

lenient_import.import_tracing()

from stepscope._cli import terminal
from stepscope._export.batches import count_items
from stepscope._readers.files import find_run
from stepscope._readers.replay import Replay
from stepscope._wording import count, printable

_THINGS = {"traces": "span", "metrics": "metric point"}
_SECONDS_BETWEEN_PROGRESS_LINES = 5.0


@click.command("export")
@click.argument("name", metavar="[RUN]", required=False)
@click.option("--to", type=click.Choice(["otlp", "chrome", "tensorboard"]), required=True)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="The trace file or the log folder."
)
@click.option("--endpoint", metavar="URL", help="In place of OTEL_EXPORTER_OTLP_ENDPOINT.")
@click.option(
    "--protocol",
    type=click.Choice(["grpc", "http/protobuf"]),
    help="In place of OTEL_EXPORTER_OTLP_PROTOCOL.",
)
def command(
    name: str | None, to: str, output: Path | None, endpoint: str | None, protocol: str | None
) -> int:
    """Send a run to a collector, or convert it; by default the latest.

    Exits with 1 if the collector did not accept everything.
    """
    if to == "otlp" and output:
        raise click.UsageError("-o goes with --to chrome or tensorboard")
    if to != "otlp" and (endpoint is not None or protocol):
        raise click.UsageError("--endpoint and --protocol go with --to otlp")
    folder = find_run(name)
    replay = Replay(folder, _say)
    if to == "otlp":
        return _to_otlp(replay, endpoint, protocol)
    stem = folder.resolve().name
    if to == "chrome":
        _to_chrome(replay, output or Path(f"{stem}.trace.json"))
    else:
        _to_tensorboard(replay, output or Path(f"{stem}.tensorboard"))
    return 0


def _to_chrome(replay: Replay, path: Path) -> None:
    from stepscope_exporters.chrome import ChromeTraceExporter

    spans = _write(ChromeTraceExporter(path), replay, "traces", replay.spans())
    _say(f"wrote {count(spans, 'span')} to {path}; open it at https://ui.perfetto.dev")


def _to_tensorboard(replay: Replay, folder: Path) -> None:
    from stepscope_exporters.tensorboard import TensorBoardExporter

    points = _write(TensorBoardExporter(folder), replay, "metrics", replay.metrics_by_rank())
    _say(f"wrote {count(points, 'metric point')} to {folder}; open it with tensorboard --logdir")


def _write(exporter: Any, replay: Replay, signal: str, batches: Iterable[Any]) -> int:
    written = 0
    try:
        for batch, size in _with_progress(replay, signal, batches):
            exporter.export(batch)
            written += size
    finally:
        exporter.shutdown()
    return written


def _to_otlp(replay: Replay, endpoint: str | None, protocol: str | None) -> int:
    from stepscope._cli.collector import Delivery, choose_targets

    said: set[str] = set()

    def complain(cause: str, message: str) -> None:
        if cause not in said:
            said.add(cause)
            _say(message)

    senders = {t.signal: Delivery(t, complain) for t in choose_targets(endpoint, protocol, _say)}
    for kind, sender in senders.items():
        batches: Iterable[Any] = replay.spans() if kind == "traces" else replay.metrics()
        with contextlib.closing(sender):
            for batch, size in _with_progress(replay, kind, batches):
                sender.send(batch, size)
    _say("sent " + " and ".join(count(s.accepted, _THINGS[kind]) for kind, s in senders.items()))
    lost = [
        f"{sender.total - sender.accepted:,} of {count(sender.total, _THINGS[kind])}"
        for kind, sender in senders.items()
        if sender.accepted < sender.total
    ]
    if lost:
        _say(f"not accepted: {' and '.join(lost)}")
    return 1 if lost else 0


def _with_progress(
    replay: Replay, signal: str, batches: Iterable[Any]
) -> Iterator[tuple[Any, int]]:
    """Each batch with its size. A bar on a terminal; in a log, a line now and then."""
    console = terminal.console(stderr=True)
    first, total = replay.lines_read, replay.count_lines(signal) or 1
    said = time.monotonic()
    progress = Progress(console=console, transient=True)
    task = progress.add_task(f"Exporting {signal}", total=total)
    with progress if console.is_terminal else contextlib.nullcontext():
        for batch in batches:
            yield batch, count_items(batch)
            done = min(replay.lines_read - first, total)
            progress.update(task, completed=done)
            overdue = time.monotonic() - said > _SECONDS_BETWEEN_PROGRESS_LINES
            if overdue and not console.is_terminal:
                said = time.monotonic()
                _say(f"{done / total:.0%} of the way through the {signal}")


def _say(message: str) -> None:
    terminal.console(stderr=True).print(f"stepscope: {printable(message)}")
