"""All that an instrumentor needs of stepscope."""

from stepscope import _imports

with _imports.isolated():
    from stepscope._recording.events import (
        BACKWARD,
        CHECKPOINT,
        COMPILE,
        COMPUTE,
        EVALUATION,
        FORWARD,
        OPTIMIZER,
    )
    from stepscope._runtime import current as _current
    from stepscope._runtime.guard import guarded
    from stepscope.instrumentation._base import FrameworkInstrumentor
    from stepscope.instrumentation._loop import TrainingLoop, current_loop, leave_note
    from stepscope.instrumentation._patches import Patches
    from stepscope.instrumentation._timing import timed, timed_fetch, timed_update

_current.load()

__all__ = [
    "BACKWARD",
    "CHECKPOINT",
    "COMPILE",
    "COMPUTE",
    "EVALUATION",
    "FORWARD",
    "OPTIMIZER",
    "FrameworkInstrumentor",
    "Patches",
    "TrainingLoop",
    "current_loop",
    "guarded",
    "leave_note",
    "timed",
    "timed_fetch",
    "timed_update",
]
