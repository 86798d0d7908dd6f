"""Turns on and off the instrumentors whose names begin with `stepscope_`, and no others."""

from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING, Any

from stepscope import _deferred
from stepscope._imports import isolated
from stepscope._runtime import settings
from stepscope._runtime.current import runtime
from stepscope._runtime.guard import guarded, warn_once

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
    runtime().use_store_by_default()
    given = {"tracer_provider": tracer_provider, "meter_provider": meter_provider}
    if providers := {keyword: provider for keyword, provider in given.items() if provider}:
        runtime().use_providers(tracer_provider, meter_provider)
    disabled = settings.DISABLED_INSTRUMENTORS.get()
    for instrumentor in [] if "*" in disabled else _instrumentors(disabled):
        if not instrumentor.is_instrumented_by_opentelemetry:
            guarded(instrumentor.instrument)(**providers)


def uninstrument() -> None:
    """Undo every patch, flush what was recorded and stop stepscope's threads."""
    _deferred.cancel()
    for instrumentor in reversed(_instrumentors()):
        if instrumentor.is_instrumented_by_opentelemetry:
            guarded(instrumentor.uninstrument)()
    runtime().uninstrument()


def _instrumentors(disabled: tuple[str, ...] = ()) -> list[Any]:
    """Ours first. One that fails to load costs only itself."""
    with isolated():
        found = entry_points(group=_deferred.GROUP)
        points = [
            p for p in found if p.name.startswith(_deferred.PREFIX) and p.name not in disabled
        ]
        points.sort(key=lambda point: not point.module.startswith(_deferred.OUR_PACKAGE))
        return [made for point in points if (made := _load(point))]


@guarded
def _load(point: EntryPoint) -> Any:
    try:
        made = point.load()()
        made.is_instrumented_by_opentelemetry  # noqa: B018  # a `BaseInstrumentor` has it
    except (ImportError, AttributeError) as error:
        warn_once(point.name, f"the instrumentor {point.name} cannot be loaded: {error}")
        return None
    return made
