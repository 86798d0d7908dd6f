"""Two of OpenTelemetry's modules read a variable as they are imported, and raise at a bad value."""

import importlib
import os

from stepscope._runtime.guard import warn_once


def import_propagators() -> None:
    if error := _import("opentelemetry.propagate", "OTEL_PROPAGATORS"):
        warn_once("OTEL_PROPAGATORS", f"OTEL_PROPAGATORS is ignored: {error}")


def import_tracing() -> None:
    """A tracer warns of the variable, when it reads its limits."""
    limits = "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"
    _import("opentelemetry.sdk.trace", *limits)


def _import(module: str, *variables: str) -> str | None:
    """If it raises, once more with the variables unset for that long. Returns the error."""
    try:
        importlib.import_module(module)
    except ValueError as error:
        hidden = {name: os.environ.pop(name) for name in variables if name in os.environ}
        try:
            importlib.import_module(module)
        finally:
            os.environ.update(hidden)
        return str(error)
    return None
