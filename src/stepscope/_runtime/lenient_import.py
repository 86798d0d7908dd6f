"""Two of OpenTelemetry's modules read a variable as they are imported, and raise at a bad value.

Each is then run again with that variable out of its sight. The job's environment stays as it is.
"""

import builtins
import importlib.util
import os
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from stepscope._runtime.guard import warn_once


def import_propagators(error: ValueError) -> None:
    warn_once("OTEL_PROPAGATORS", f"OTEL_PROPAGATORS is ignored: {error}")
    _import_without("opentelemetry.propagate", "OTEL_PROPAGATORS")


def import_tracing() -> None:
    """A tracer warns of the variable, when it reads its limits."""
    _import_without(
        "opentelemetry.sdk.trace", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"
    )


class _Environment(Mapping[str, str]):
    def __init__(self, hidden: set[str]) -> None:
        self._hidden = hidden

    def __getitem__(self, variable: str) -> str:
        if variable in self._hidden:
            raise KeyError(variable)
        return os.environ[variable]

    def __iter__(self) -> Iterator[str]:
        return (variable for variable in os.environ if variable not in self._hidden)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _import_without(name: str, *variables: str) -> None:
    hidden = set(variables)
    its_os = types.SimpleNamespace(**vars(os) | {"environ": _Environment(hidden)})

    def its_import(imported: str, *arguments: Any) -> Any:
        return its_os if imported == "os" else builtins.__import__(imported, *arguments)

    spec: Any = importlib.util.find_spec(name)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": its_import}
    spec.loader.exec_module(module)
    hidden.clear()
    # As the import system would have, for it and for the parts that its first run has left.
    for loaded, part in list(sys.modules.items()):
        parent, _, child = loaded.rpartition(".")
        if name in (loaded, parent):
            vars(sys.modules[parent]).setdefault(child, part)
