"""OpenTelemetry for model training."""

from __future__ import annotations

from stepscope import _imports, _observers

TYPE_CHECKING = False  # `typing` imports much, and this runs before the job's own imports
if TYPE_CHECKING:
    from typing import Any

    from stepscope._activation import instrument, uninstrument
    from stepscope._reports.notebook import report
    from stepscope._steps.marks import phase, scope, step

__all__ = ["instrument", "phase", "report", "scope", "step", "uninstrument"]

# Loaded on first use, because every instrumented process imports this package at start-up.
_HOMES = {
    "instrument": "_activation",
    "uninstrument": "_activation",
    "report": "_reports.notebook",
    "phase": "_steps.marks",
    "scope": "_steps.marks",
    "step": "_steps.marks",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stepscope' has no attribute {name!r}")
    with _imports.isolated():
        import importlib

        globals()[name] = getattr(importlib.import_module(f"stepscope.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _start_live_advisor() -> _observers.Observer:
    """The recorder may not import the advisor, so the two are joined here."""
    from stepscope import _live

    return _live.observe


_observers.observer_factories.append(_start_live_advisor)
