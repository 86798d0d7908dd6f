"""Stores the exit status of a job that could not see it, as the ending of its processes."""

import json
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stepscope import _names as names
from stepscope._runtime.endings import of_status
from stepscope_exporters._layout import RunWriter


def store(root: Path, run: str, recordings: Iterable[Path], status: int) -> None:
    """Python tells no exit hook of a `SystemExit`, so those processes have said `finished`."""
    writer = RunWriter(root, run)
    for path in recordings:
        with path.open("rb") as lines:
            (last,) = deque(lines, maxlen=1)
        request = json.loads(last)
        (scope,) = request["resourceMetrics"][0]["scopeMetrics"]
        scope["metrics"] = [m for m in scope["metrics"] if m["name"] == names.STATE.name]
        for metric in scope["metrics"]:
            _restate(metric["gauge"]["dataPoints"][0], of_status(status))
            writer.append("metrics", json.dumps(request) + "\n")


def _restate(point: dict[str, Any], state: str) -> None:
    point["timeUnixNano"] = str(time.time_ns())
    for attribute in point["attributes"]:
        if attribute["key"] == names.TEXT:
            attribute["value"] = {"stringValue": state}
