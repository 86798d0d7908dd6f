"""Changes to a framework, each checked first and each with its undo."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from stepscope._runtime.replacements import Function, Replacements
from stepscope.instrumentation._lookups import GONE, look_up

T = TypeVar("T")


class Patches:
    """All are undone when their instrumentor is turned off."""

    def __init__(self) -> None:
        self._replacements = Replacements()

    @property
    def active(self) -> bool:
        """For a hook that cannot be taken back, and must fall silent instead."""
        return self._replacements.active

    def find(self, root: Any, path: str, part: str) -> Any:
        """The attribute at a dotted path. If it has gone, says once that `part` is off."""
        found = look_up(root, path, f"{part} is not measured")
        return None if found is GONE else found

    def wrap(self, root: Any, path: str, make: Callable[[Function], Function], part: str) -> bool:
        """Replace the function at `path` with `make(function)`, if it is there."""
        if self.find(root, path, part) is None:
            return False
        parent, _, name = path.rpartition(".")
        self._replacements.replace(self.find(root, parent, part) if parent else root, name, make)
        return True

    def put(self, owner: Any, name: str, replacement: object) -> None:
        """Set an attribute."""
        self._replacements.put(owner, name, replacement)

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._replacements.on_undo(undo)

    def undo(self) -> None:
        self._replacements.undo()


def listen(patches: Patches, listeners: list[T], listener: T) -> None:
    """Add to one of the runtime's lists of listeners."""
    listeners.append(listener)
    patches.on_undo(lambda: listeners.remove(listener))


def wrap_all(
    patches: Patches, root: Any, makers: Mapping[str, Callable[[Function], Function]], part: str
) -> bool:
    """Or none, for hooks that would mislead without each other."""
    is_whole = all(patches.find(root, path, part) for path in makers)
    return is_whole and all(patches.wrap(root, path, make, part) for path, make in makers.items())
