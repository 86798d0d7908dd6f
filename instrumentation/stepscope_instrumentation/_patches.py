"""Changes to a framework, each checked first and each with its undo."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from stepscope._telemetry.guard import warn_once
from stepscope._telemetry.replacements import Function, Replacements

__all__ = ["Function", "Patches"]

T = TypeVar("T")


class Patches(Replacements):
    def find(self, root: Any, path: str, part: str) -> Any:
        """The attribute at a dotted path. If it has gone, says once that `part` is off."""
        try:
            return functools.reduce(getattr, path.split("."), root)
        except AttributeError:
            name = getattr(root, "__name__", type(root).__name__)
            warn_once(part, f"{part} is not measured, because this version has no {name}.{path}")
            return None

    def wrap(self, root: Any, path: str, make: Callable[[Function], Function], part: str) -> bool:
        """Replace the function at `path` with `make(function)`, if it is there."""
        if self.find(root, path, part) is None:
            return False
        *parents, name = path.split(".")
        self.replace(functools.reduce(getattr, parents, root), name, make)
        return True

    def listen(self, listeners: list[T], listener: T) -> None:
        listeners.append(listener)
        self.on_undo(lambda: listeners.remove(listener))
