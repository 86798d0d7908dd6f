"""OpenTelemetry for model training."""

from __future__ import annotations

from stepscope import _imports

TYPE_CHECKING = False  # `typing` imports much, and this runs before the job's own imports
if TYPE_CHECKING:
    from typing import Any

    from stepscope._activation import instrument, uninstrument
    from stepscope._recording.marks import phase, scope, step
    from stepscope._reports.notebook import report

__all__ = ["instrument", "phase", "report", "scope", "step", "uninstrument"]

# Loaded on first use, because every instrumented process imports this package at start-up.
_HOMES = {
    "instrument": "_activation",
    "uninstrument": "_activation",
    "report": "_reports.notebook",
    "load_ipython_extension": "_reports.magic",
    "unload_ipython_extension": "_reports.magic",
    "phase": "_recording.marks",
    "scope": "_recording.marks",
    "step": "_recording.marks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stepscope' has no attribute {name!r}")
    with _imports.isolated():
        import importlib

        from stepscope._runtime.current import load

        load()
        globals()[name] = getattr(importlib.import_module(f"stepscope.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
