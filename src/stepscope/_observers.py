"""Who wants to be called while a training loop runs."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    # Called on the watching thread whenever history is written down; True is for the last time.
    Observer = Callable[[bool], object]

# Each is called once, on the training thread, when the first loop starts.
observer_factories: list[Callable[[], Observer]] = []
