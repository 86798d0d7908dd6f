"""Changes to a framework, each checked first and each with its undo."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from stepscope._runtime.guard import warn_once
from stepscope._runtime.replacements import Function, Replacements

T = TypeVar("T")


class Patches:
    """All are undone when their instrumentor is turned off."""

    def __init__(self) -> None:
        self._replacements = Replacements()
        self._missing: set[str] = set()

    def find(self, root: Any, path: str, part: str) -> Any:
        """The attribute at a dotted path. If it has gone, says once that `part` is off."""
        try:
            return functools.reduce(getattr, path.split("."), root)
        except AttributeError:
            name = f"{getattr(root, '__name__', type(root).__name__)}.{path}"
            if name not in self._missing:  # several parts may share a hook
                self._missing.add(name)
                warn_once(part, f"{part} is not measured, because this version has no {name}")
            return None

    def wrap(self, root: Any, path: str, make: Callable[[Function], Function], part: str) -> bool:
        """Replace the function at `path` with `make(function)`, if it is there."""
        if self.find(root, path, part) is None:
            return False
        *parents, name = path.split(".")
        self._replacements.replace(functools.reduce(getattr, parents, root), name, make)
        return True

    def put(self, owner: Any, name: str, replacement: object) -> None:
        """Set an attribute."""
        self._replacements.put(owner, name, replacement)

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._replacements.on_undo(undo)

    def undo(self) -> None:
        self._replacements.undo()

    @property
    def _active(self) -> bool:
        """For a hook of ours that cannot be taken back, and must fall silent instead."""
        return self._replacements.active

    def _listen(self, listeners: list[T], listener: T) -> None:
        """Add to one of the runtime's lists of listeners."""
        listeners.append(listener)
        self.on_undo(lambda: listeners.remove(listener))
