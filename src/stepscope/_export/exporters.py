"""Finds and makes the exporters that the settings name."""

import functools
import logging
import threading
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from stepscope import _names as names
from stepscope._export import exporter_client, randomness
from stepscope._export.exporter_client import GRPC, HTTP
from stepscope._runtime import settings, threads
from stepscope._runtime.guard import guarded, warn_once

OTLP = (GRPC, HTTP)
# A connection that was kept open could be closed by the job, and its number reused.
_HTTP_OPTIONS = {"headers": {"Connection": "close"}}

Factory = Callable[..., Any]


class Exporters:
    def __init__(self) -> None:
        self._clients: list[exporter_client.Client] = []

    @functools.cached_property
    def _installed(self) -> Any:
        return entry_points()

    def of_store(self) -> list[Factory]:
        loaded = [self._load(signal, names.SCOPE_NAME) for signal in ("metrics", "traces")]
        return [factory for factory in loaded if factory]

    def in_process(self, signal: settings.Signal) -> dict[str, Factory]:
        """Imports them. The run store has a pipeline of its own."""
        named = [name for name in signal.exporter_names() if name != names.SCOPE_NAME]
        wanted = [name for name in named if not exporter_client.needs_subprocess(name)]
        return {name: made for name in wanted if (made := guarded(self._load)(signal.name, name))}

    def create(self, signals: list[settings.Signal]) -> dict[str, dict[str, Any]]:
        """By the signal's name, and then by their own."""
        created = {signal.name: self._create(signal) for signal in signals}
        remote = {
            signal.name: name
            for signal in signals
            for name in signal.exporter_names()
            if exporter_client.needs_subprocess(name)
        }
        clients = guarded(exporter_client.start)(remote, warn_of_failure) if remote else None
        for signal_name, client in (clients or {}).items():
            self._clients.append(client)
            created[signal_name][remote[signal_name]] = client
        return created

    def leave_parent(self) -> None:
        while self._clients:
            self._clients.pop().shutdown()

    def _load(self, signal: str, name: str) -> Factory | None:
        installed = self._installed.select(group=f"opentelemetry_{signal}_exporter")
        if name not in installed.names:
            warn_once(
                (signal, name),
                f"OTEL_{signal.upper()}_EXPORTER names {name!r}, which is not installed. "
                f"Valid values: {', '.join(sorted(installed.names))}, none.",
            )
            return None
        factory: Factory = installed[name].load()
        randomness.isolate_exporters()
        return factory

    def _create(self, signal: settings.Signal) -> dict[str, Any]:
        created = {
            name: guarded(factory)(**_HTTP_OPTIONS if name == HTTP else {})
            for name, factory in self.in_process(signal).items()
        }
        for name in list(logging.root.manager.loggerDict):
            if name.startswith("opentelemetry.exporter."):
                logging.getLogger(name).addFilter(_one_warning)
        return {name: exporter for name, exporter in created.items() if exporter}


def warn_of_failure(cause: str) -> None:
    cause = " ".join(cause.split())[:300]
    warn_once("export", f"cannot export, and will keep trying; the job is not affected: {cause}")


def _one_warning(record: logging.LogRecord) -> bool:
    """The exporters log each retry. On our threads, all of that becomes one line."""
    if not threading.current_thread().name.startswith(threads.PREFIX):
        return True
    if record.levelno >= logging.WARNING:
        warn_of_failure(record.getMessage())
    return False
