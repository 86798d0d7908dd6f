"""The global providers, which the API loads by name where a variable asks for that."""

import os
from collections.abc import Callable
from typing import Any

from opentelemetry import metrics, trace

from stepscope._export import sdk_logs
from stepscope._runtime.guard import warn_once


def global_tracer_provider() -> Any:
    return _get(trace.get_tracer_provider, "OTEL_PYTHON_TRACER_PROVIDER")


def global_meter_provider() -> Any:
    return _get(metrics.get_meter_provider, "OTEL_PYTHON_METER_PROVIDER")


def _get(get: Callable[[], Any], variable: str) -> Any:
    if (name := os.environ.get(variable)) is None:
        return get()
    sdk_logs.listen_to("opentelemetry.util._providers")
    try:
        with sdk_logs.overheard():
            return get()
    except StopIteration:
        if name.strip():
            warn_once(variable, f"{variable} names {name!r}, which is not installed.")
        return None
