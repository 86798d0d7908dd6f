"""Stores the exit status of a job that could not see it, as the ending of its processes."""

import json
import os
import socket
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from stepscope import _names as names
from stepscope._run import Run
from stepscope._runtime.endings import of_status
from stepscope_exporters._layout import RunWriter, run_folder


def store_for_attempt(root: Path, run: Run, recordings: Iterable[Path], status: int) -> None:
    """For a job with all of its ranks here. Only its last attempt has ended so."""
    began = run.attempts[-1].started if len(run.attempts) > 1 else 0.0
    _store(root, run.name, [path for path in recordings if path.stat().st_mtime > began], status)


def store_for_ranks(root: Path, run: str, ranks: Iterable[set[int]], status: int) -> None:
    """Each rank is given by its pids on this host. If one has told of a failure, that will do."""
    folder, prefix = run_folder(root, run), f"metrics-{quote(socket.gethostname(), safe='')}"
    found = ([path for pid in pids for path in folder.glob(f"{prefix}-{pid}-*")] for pids in ranks)
    latest = [max(paths, key=os.path.getmtime) for paths in found if paths]
    points = (_last_state(path)[1] for path in latest)
    if all(point and _text(point)["stringValue"] == names.FINISHED for point in points):
        _store(root, run, latest, status)


def _store(root: Path, run: str, recordings: Iterable[Path], status: int) -> None:
    """Python tells no exit hook of a `SystemExit`, so those processes have said `finished`."""
    writer = RunWriter(root, run)
    for path in recordings:
        request, point = _last_state(path)
        if point:
            point["timeUnixNano"] = str(time.time_ns())
            _text(point)["stringValue"] = of_status(status)
            writer.append("metrics", json.dumps(request) + "\n")


def _last_state(path: Path) -> tuple[Any, Any]:
    """The last request with only its state left in it, and that point, if there is one."""
    with path.open("rb") as lines:
        last = b"".join(deque(lines, maxlen=1))
    if not last.endswith(b"\n"):  # torn by a kill
        return None, None
    request = json.loads(last)
    (scope,) = request["resourceMetrics"][0]["scopeMetrics"]
    scope["metrics"] = [m for m in scope["metrics"] if m["name"] == names.STATE.name]
    return request, next((m["gauge"]["dataPoints"][0] for m in scope["metrics"]), None)


def _text(point: dict[str, Any]) -> Any:
    return next(each["value"] for each in point["attributes"] if each["key"] == names.TEXT)
