"""What an instrumentor can say about a thread's training."""

from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._recording.events import Activity
from stepscope._recording.loaders import Loader
from stepscope._runtime.current import local, runtime

if TYPE_CHECKING:
    from stepscope._diagnostics.locations import Location

_LEAST_UNROLLED = 4


class TrainingLoop:
    """Each method acts on the loop of the thread that calls it."""

    __slots__ = ()

    def enter(self, activity: Activity) -> None:
        """Count the time from now on under this activity."""
        local.loop.enter(activity)

    def leave(self) -> None:
        """Go back to what the innermost activity interrupted."""
        local.loop.leave()

    def begin_step(self) -> None:
        """The framework knows its steps, so none is detected until the loop ends."""
        local.loop.begin_step()

    def end_step(self) -> None:
        """A step runs from the end of the one before."""
        local.loop.end_step()

    def end(self) -> None:
        """Training is over for now, and the time until it goes on is no part of a step."""
        local.loop.end()

    def start_anew(self) -> None:
        """What follows trains another model, and gets steps and a verdict of its own."""
        local.loop.start_anew()


def current_loop() -> TrainingLoop:
    """The calling thread's."""
    return TrainingLoop()


def leave_note(topic: str, text: str) -> None:
    """Tell the report's reader of something that could not be measured, and what to do."""
    runtime().metrics.text(names.NOTE, topic).set(text)


def loader_for(owner: Any, kind: str) -> Loader:
    return runtime().loops.loaders.get(owner, kind, local.loop.metrics)


def record_compilation(function: "Location", seconds: float, again: bool, reason: str = "") -> None:
    """`reason` may name variables, shapes and types, but never a variable's value."""
    metrics, labels = local.loop.metrics, (*function.labels()[:3], "true" if again else "false")
    metrics.counter(names.COMPILATIONS, *labels).increase_by(1)
    metrics.counter(names.COMPILE_TIME, *labels).increase_by(seconds)
    if again and reason:
        metrics.text(names.COMPILE_REASON, function.function).set(reason)


def record_unrolling(count: int, place: str, item: str = "unrolled") -> None:
    """A compiled function does one thing that many times, so it holds a loop."""
    metrics = local.loop.metrics
    if count > max(metrics.gauge(names.MODEL_SIZE, item).value(), _LEAST_UNROLLED):
        metrics.gauge(names.MODEL_SIZE, item).set(count)
        metrics.text(names.MODEL_INFO, "unrolled_in").set(place)
