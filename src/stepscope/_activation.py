"""Turns stepscope's own instrumentors on and off, and no others."""

from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from stepscope import _deferred
from stepscope._imports import isolated
from stepscope._telemetry import session, settings
from stepscope._telemetry.guard import guarded

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider


def instrument(
    *,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
) -> None:
    """Measure the training that follows, in any framework that is or will be imported.

    Providers given here are used instead of the global ones. A second call is harmless.
    """
    for provider, method in ((tracer_provider, "get_tracer"), (meter_provider, "get_meter")):
        if provider is not None and not hasattr(provider, method):
            raise TypeError(f"{provider!r} is not an OpenTelemetry provider with {method}()")
    session.use_store_by_default()
    if tracer_provider or meter_provider:
        session.use_providers(tracer_provider, meter_provider)
    disabled = settings.DISABLED_INSTRUMENTORS.get()
    for name, instrumentor in _instrumentors().items():
        wanted = name not in disabled and "*" not in disabled
        if wanted and not instrumentor.is_instrumented_by_opentelemetry:
            instrumentor.instrument(skip_dep_check=True)


def uninstrument() -> None:
    """Undo every patch, flush what was recorded and stop stepscope's threads."""
    _deferred.cancel()
    for instrumentor in reversed(_instrumentors().values()):
        if instrumentor.is_instrumented_by_opentelemetry:
            instrumentor.uninstrument()
    session.undo()


def _instrumentors() -> dict[str, Any]:
    with isolated():
        found = entry_points(group="opentelemetry_instrumentor")
        ours = [point for point in found if point.module.startswith("stepscope_instrumentation.")]
        return {point.name: load() for point in ours if (load := guarded(point.load)())}
