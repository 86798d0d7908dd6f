"""`stepscope profile`."""

import json
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import click

from stepscope import _names as names
from stepscope._errors import InputError
from stepscope._recording import operators, traces
from stepscope._recording.operators import Operator
from stepscope._runtime import current
from stepscope._wording import count, printable
from stepscope.profiling import EventType, OperatorDetails, ProfileEvent, ProfileSummarizer
from stepscope.profiling._events import OPERATOR_TYPES

# A child process, which keeps LiteRT's log lines and its crashes to itself.
_REPLAY = "stepscope_instrumentation.litert._replay"
_FILE_IDENTIFIER = b"TFL3"
_WHOLE_RUN = "Invoke"
_LEAST_US = 0.1  # an operator that took no time would seem to lie inside its neighbour
_CONTROL_FLOW = (
    "\nThe profiler adds its own cost to each call of a subgraph, so an operator such as WHILE\n"
    "reads too slow. Go by the operators inside it."
)


@click.command("profile")
@click.argument("model", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--runs", type=click.IntRange(1), default=20, help="Runs to time (default: 20).")
@click.option("--signature", default="", help="The signature to run (default: the first).")
def command(model: Path, runs: int, signature: str) -> None:
    """Print the time per operator of a LiteRT model.

    The spans of its last run are exported.
    """
    records = _replay(model, runs, signature)
    described = next(records)
    details = {
        (subgraph, node): OperatorDetails(outputs)
        for subgraph, nodes in enumerate(described["outputs"])
        for node, outputs in enumerate(nodes)
    }
    summarizer = ProfileSummarizer()
    for record in records:
        events = list(_events(record["events"]))
        summarizer.process_profiles(events, details)
    if not summarizer.has_profiles():
        raise InputError(f"cannot profile {model}: it ran no operator")
    keys = described["signatures"]
    chosen = f", signature {described['signature']} of {', '.join(keys)}" if keys[1:] else ""
    click.echo(printable(f"{model}{chosen}: {count(runs, 'run')} on the CPU with inputs of zeros"))
    click.echo(f"\n{summarizer.get_output_string()}", nl=False)
    if sum(event.event_type is EventType.DEFAULT for event in events) > 1:
        click.echo(_CONTROL_FLOW)
    _export(events)


def _replay(model: Path, runs: int, signature: str) -> Iterator[dict[str, Any]]:
    with model.open("rb") as file:
        if file.read(8)[4:] != _FILE_IDENTIFIER:
            raise InputError(f"cannot profile {model}: it is not a LiteRT model (a .tflite file)")
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.jsonl")
        arguments = map(str, (answer, model.absolute(), runs, signature))
        # In an empty folder, where no file of the user's can stand in for a module.
        child = subprocess.run(
            [sys.executable, "-m", _REPLAY, *arguments], cwd=folder, capture_output=True
        )
        if child.returncode:
            raise InputError(f"cannot profile {model}: {_why_it_ended(child, answer.exists())}")
        with answer.open(encoding="utf-8") as lines:
            for record in map(json.loads, lines):
                if "error" in record:
                    raise InputError(f"cannot profile {model}: {record['error']}")
                yield record


def _why_it_ended(child: "subprocess.CompletedProcess[bytes]", had_model: bool) -> str:
    if child.returncode < 0:
        cause = "the model may be damaged" if had_model else "this release fails stepscope's check"
        return f"LiteRT crashed ({signal.strsignal(-child.returncode)}); {cause}"
    last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"LiteRT stopped with status {child.returncode}: {last_line}"


def _events(rows: list[list[Any]]) -> Iterator[ProfileEvent]:
    """Leaves out telemetry, whose duration is no time, and the handling of buffers."""
    for tag, kind, start, elapsed, node, subgraph in rows:
        if kind in OPERATOR_TYPES or (kind == EventType.DEFAULT and tag == _WHOLE_RUN):
            yield ProfileEvent(tag, EventType(kind), start, start + elapsed, node, subgraph)


def _export(events: list[ProfileEvent]) -> None:
    runtime = current.runtime()
    runtime.use_store_by_default()
    runtime.start()
    for root in traces.nest(operators.publish(runtime, _timeline(events))):
        root.attributes = dict(runtime.identity.attributes())
        runtime.output.send(root)
    runtime.stop()


def _timeline(events: list[ProfileEvent]) -> list[Operator]:
    """A delegate gives only durations, so its operators are laid end to end."""
    whole = events[0]
    shift = perf_counter() - whole.end_timestamp_us / 1e6
    timeline, cursor = [], float(whole.begin_timestamp_us)
    for event in events:
        is_run = event.event_type is EventType.DEFAULT
        start = event.begin_timestamp_us or cursor
        end = min(start + max(event.elapsed_time, _LEAST_US), whole.end_timestamp_us)
        cursor = start if is_run else end
        name = names.INVOKE_SPAN if is_run else event.tag
        timeline.append(Operator(name, start / 1e6 + shift, end / 1e6 + shift))
    return timeline
