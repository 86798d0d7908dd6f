"""Time in `torch.compile`, and which function it compiled again and why."""

import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepscope.instrumentation import COMPILE, Patches, guarded
from stepscope.instrumentation._internal import (
    Function,
    has,
    listen,
    local,
    locations,
    record_compilation,
    runtime,
    runtime_metrics,
    wrap_all,
)
from stepscope_instrumentation.torch import _compiled

_PART = "compilation"
_HANDLER = "callback.CompilationCallbackHandler"
_RECORDED = "co_name co_filename co_firstlineno duration_us is_runtime recompile_reason"
_VARIABLE = r"[A-Za-z_][\w.]*(?:\[[^\]]{1,40}\][\w.]*)*"


def install(dynamo: ModuleType, patches: Patches) -> None:
    _compiled.install(dynamo, patches)
    publish = guarded(_Compilations(_history_of(dynamo)).publish)
    listen(patches, runtime().listeners.collection, publish)
    patches.on_undo(publish)

    # Registered callbacks would be dropped by `torch.compiler.reset()`.
    def starting(original: Function) -> Function:
        def call(*args: Any) -> None:
            publish()  # Dynamo remembers only its last few
            local.loop.enter(COMPILE)
            original(*args)

        return call

    def ending(original: Function) -> Function:
        def call(*args: Any) -> None:
            local.loop.leave()
            original(*args)

        return call

    pair = {f"{_HANDLER}.run_start_callbacks": starting, f"{_HANDLER}.run_end_callbacks": ending}
    wrap_all(patches, dynamo, pair, _PART)


def _history_of(dynamo: ModuleType) -> Callable[[], list[Any]]:
    paths = ("get_compilation_metrics", *(f"CompilationMetrics.{n}" for n in _RECORDED.split()))
    is_kept = has(dynamo, *(f"utils.{p}" for p in paths), otherwise="no recompilation is named")
    return dynamo.utils.get_compilation_metrics if is_kept else list


class _Compilations:
    def __init__(self, history: Callable[[], list[Any]]) -> None:
        self._history = history
        self._published = history()

    def publish(self) -> None:
        with runtime().lock:
            seen, self._published = self._published, self._history()
            known = set(map(id, seen))
            for entry in self._published:
                if id(entry) not in known and entry.co_name and not entry.is_runtime:
                    _record(entry)


def _record(entry: Any) -> None:
    # A graph break continues in a made-up function named after the user's.
    name = re.sub(r"^torch_dynamo_resume_in_(.*)_at_\d+$", r"\1", entry.co_name)
    function = locations.Location(
        name, locations.short_path(entry.co_filename), entry.co_firstlineno
    )
    again = bool(entry.recompile_reason)
    reason = _without_values(entry.recompile_reason or "")
    record_compilation(function, (entry.duration_us or 0) / 1e6, again, reason)
    runtime_metrics.update_graph_build_time(entry.duration_us or 0)


def _without_values(reason: str) -> str:
    """A failed guard may quote a variable's value, which must not leave the process."""
    guard = re.sub(r"^[\d/!_]+: ", "", reason).partition("\n")[0].partition("#")[0].strip()
    if shape := re.match(r"tensor '(.+?)' (size|stride|rank|dtype|requires_grad|device)", guard):
        return f"the {shape[2]} of the tensor {shape[1]} changed"
    if size := re.search(rf"({_VARIABLE})\.size\(\)", guard):
        return f"the size of the tensor {size[1]} changed"
    if length := re.match(rf"len\(({_VARIABLE})\)", guard):
        return f"the length of {length[1]} changed"
    if value := re.match(rf"(?:___\w+\(|not )?({_VARIABLE})", guard):
        return f"the value of {value[1]} changed"
    return ""
