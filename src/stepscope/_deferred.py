"""Puts instrumenting off until a framework is imported.

Until then nothing is loaded that could hide a module of the job's, whose folders are not even on
`sys.path` when the interpreter starts.
"""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

GROUP, PREFIX = "opentelemetry_instrumentor", "stepscope_"
OUR_PACKAGE = "stepscope_instrumentation"
PACKAGES = frozenset(
    ("ai_edge_litert", "jax", "keras", "lightning", "pytorch_lightning", "tensorflow", "torch")
).union(("orbax", "safetensors", "transformers", OUR_PACKAGE))


def start_in_time(start: Callable[[], object]) -> None:
    """At once if someone else's instrumentor is installed, since it may hook anything."""
    if not _has_plugins():
        sys.meta_path.insert(0, Trigger(start))
        return
    program = sys.argv[0]
    is_script = program not in ("", "-", "-c", "-m")
    folder = os.path.dirname(os.path.realpath(program)) if is_script else ""
    sys.path.insert(0, folder)  # as Python is about to
    try:
        start()
    finally:
        sys.path.remove(folder)


def _has_plugins() -> bool:
    """`importlib.metadata` would import many modules, and take ten times as long."""
    for folder in filter(lambda path: os.path.isdir(path) and os.access(path, os.R_OK), sys.path):
        for name in os.listdir(folder):
            path = f"{folder}/{name}/entry_points.txt"
            if name.endswith((".dist-info", ".egg-info")) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    text = file.read().decode(errors="replace")
                for line in text.partition(f"[{GROUP}]")[2].partition("\n[")[0].splitlines():
                    if line.strip().startswith(PREFIX) and f"{OUR_PACKAGE}." not in line:
                        return True
    return False


class Trigger:
    """A finder that calls `start` just before the first of the packages is loaded."""

    def __init__(self, start: Callable[[], object]) -> None:
        self._start: Callable[[], object] | None = start
        self._lock = _thread.RLock()
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in PACKAGES or name in self._finding:
            return None
        self._finding.add(name)  # another finder may ask all the others too
        try:
            spec = _find(name)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = _Loader(self, spec.loader)  # type: ignore[assignment]
        return spec

    def fire(self) -> None:
        with self._lock:
            start, self._start = self._start, None
            if start:
                start()
                cancel()


class _Loader:
    """A finder runs under the global import lock, where importing can deadlock. This does not."""

    def __init__(self, trigger: Trigger, loader: Any) -> None:
        self._trigger = trigger
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> Any:
        self._trigger.fire()
        hooked = _find(spec.name)  # by now, through the instrumentors' own import hook
        spec.loader = self._loader = hooked.loader if hooked else self._loader
        return sys.modules.get(spec.name) or self._loader.create_module(spec)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def cancel() -> None:
    # A new list, because an import on another thread may be going through the old one.
    sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, Trigger)]


def _find(name: str) -> ModuleSpec | None:
    others = [f for f in sys.meta_path if hasattr(f, "find_spec") and not isinstance(f, Trigger)]
    return next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
