"""Profiles a step per operator, and gives way to a profiler of the user's."""

import contextlib
import importlib
import tempfile
from bisect import bisect_right
from pathlib import Path
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    Function,
    Operator,
    clock,
    has,
    listen,
    runtime,
    settings,
)
from stepscope_instrumentation.tensorflow import _updates

_PART = "TensorFlow's operator profile"
_PROFILER = "python.profiler.profiler_v2"
_SESSION = f"{_PROFILER}._pywrap_profiler.ProfilerSession"
_XPLANE = "tsl.profiler.protobuf.xplane_pb2"
_EAGER = "EagerLocalExecute: "
# Calls of whole graphs, and our own reading of the stages.
_LEFT_OUT = ("__inference_", "__forward_", "__backward_", "IteratorGetModelProto")


def install(tensorflow: ModuleType, patches: Patches) -> None:
    if not settings.PROFILE_STEPS.get():
        return
    with contextlib.suppress(ImportError):  # `has` tells of it
        importlib.import_module(f"tensorflow.{_XPLANE}")
    needed = (f"{_PROFILER}._profiler", f"{_SESSION}.start", f"{_SESSION}.export_to_tb", _XPLANE)
    if has(tensorflow, *needed, otherwise=f"{_PART} is not measured"):
        found = (patches.find(tensorflow, path, _PART) for path in (_PROFILER, _SESSION, _XPLANE))
        profiler = _Profiler(*found)
        patches.wrap(tensorflow, f"{_SESSION}.start", profiler.give_way, _PART)
        listen(patches, runtime().listeners.profilers, profiler)
        patches.on_undo(profiler.cancel)


class _Profiler:
    def __init__(self, public: ModuleType, session_type: Any, xplane: ModuleType) -> None:
        self._public, self._session_type, self._xplane = public, session_type, xplane
        self._running: tuple[Any, tempfile.TemporaryDirectory[str]] | None = None

    def start(self) -> bool:
        if not _updates.alive or self._public._profiler is not None:
            return False
        session, folder = self._session_type(), tempfile.TemporaryDirectory(prefix="stepscope-")
        session.start(folder.name, {})
        self._running = session, folder
        return True

    def stop(self) -> list[Operator]:
        running, self._running = self._running, None
        if not running:
            return []
        session, folder = running
        with folder:
            session.export_to_tb()  # only the file has the events' true times
            profiles = [path.read_bytes() for path in Path(folder.name).rglob("*.xplane.pb")]
        return [
            op
            for data in profiles
            for op in _operators_in(self._xplane.XSpace.FromString(data).planes)
        ]

    def cancel(self) -> None:
        running, self._running = self._running, None
        if running:
            session, folder = running
            with folder:
                session.stop()

    def give_way(self, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            guarded(self.cancel)()
            return original(*args, **kwargs)

        return call


def _operators_in(planes: Any) -> list[Operator]:
    began = [
        stat.uint64_value / 1e9
        for plane in planes
        for stat in plane.stats
        if plane.stat_metadata[stat.metadata_id].name == "profile_start_time"
    ]
    origin = sum(began[:1]) - clock.epoch_ns() / 1e9
    eager, in_graphs = [], []
    for plane in (plane for plane in planes if plane.name == "/host:CPU"):
        # The pipeline's threads work for later steps, and their time is the stages'.
        for line in (line for line in plane.lines if not line.name.startswith("tf_data")):
            for event in line.events:
                about = plane.event_metadata[event.metadata_id]
                start = origin + line.timestamp_ns / 1e9 + event.offset_ps / 1e12
                times = (start, start + event.duration_ps / 1e12, line.id)
                name = about.name.removeprefix(_EAGER)
                if name != about.name:
                    if not name.startswith(_LEFT_OUT):
                        eager.append(Operator(name, *times))
                elif about.display_name and ":" in name and "::" not in name:  # `name:Type`
                    in_graphs.append(Operator(about.display_name, *times))
    eager.sort(key=_start)
    return eager + [operator for operator in in_graphs if not _is_within(operator, eager)]


def _is_within(kernel: Operator, eager: list[Operator]) -> bool:
    """An eager operator's kernel is reported again, by the thread that ran it."""
    index = bisect_right(eager, kernel.start, key=_start)
    return index > 0 and kernel.end <= eager[index - 1].end


def _start(operator: Operator) -> float:
    return operator.start
