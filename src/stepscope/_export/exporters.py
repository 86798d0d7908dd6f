"""Finds and makes the exporters that the settings name."""

import functools
import os
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from stepscope import _names as names
from stepscope._export import exporter_client, randomness, sdk_logs, sender
from stepscope._export.destinations import Destination, Failures, OtherSpanExporter
from stepscope._export.exporter_client import needs_subprocess
from stepscope._export.target import Target, read_target
from stepscope._metrics.registry import Registry
from stepscope._runtime.guard import guarded, warn_once
from stepscope._runtime.settings import GRPC, HTTP, Signal

_OTLP = (GRPC, HTTP)

Factory = Callable[..., Any]


class Exporters:
    def __init__(self, registry: Registry) -> None:
        self.failures = Failures(registry)
        self._clients: list[exporter_client.Client] = []

    @functools.cached_property
    def _installed(self) -> dict[str, dict[str, EntryPoint]]:
        found = entry_points()
        groups = {s: f"opentelemetry_{s}_exporter" for s in ("metrics", "traces")}
        return {s: {p.name.lower(): p for p in found.select(group=g)} for s, g in groups.items()}

    def of_store(self) -> list[Factory]:
        return [self._installed[s][names.SCOPE_NAME].load() for s in ("metrics", "traces")]

    def prepare(self, signal: Signal) -> None:
        """Import those that will run in this process."""
        for name in self._names(signal):
            if not needs_subprocess(name):
                guarded(self._attempt)(name, functools.partial(self._load, signal, name))

    def create(self, signals: list[Signal]) -> dict[str, list[Any]]:
        """By the signal's name: a `Destination` for each, or else a metric exporter or reader."""
        created: dict[str, list[Any]] = {signal.name: [] for signal in signals}
        remote: list[Target] = []
        for signal in signals:
            for name in self._names(signal):
                if needs_subprocess(name):
                    remote += filter(None, [read_target(signal, name)])
                elif made := guarded(self._attempt)(
                    name, functools.partial(self._make, signal, name)
                ):
                    created[signal.name].append(made)
        clients = guarded(exporter_client.start)(remote, self.failures.complain) if remote else []
        for target, client in zip(remote, clients or (), strict=False):
            self._clients.append(client)
            created[target.signal].append(Destination(client, self.failures))
        return created

    def leave_parent(self) -> None:
        while self._clients:
            self._clients.pop().shutdown()

    def _names(self, signal: Signal) -> list[str]:
        """Without the run store's, which has a pipeline of its own."""
        named, installed = signal.exporter_names(), self._installed[signal.name]
        if unknown := [name for name in named if name not in installed]:
            warn_once(
                signal.exporters.variable,
                f"{signal.exporters.variable} names {', '.join(map(repr, unknown))}, which is not "
                f"installed. Valid values: {', '.join(sorted(installed))}, none.",
            )
        is_unset = unknown and set(unknown) == set(signal.exporters.get())
        named = signal.implied() if is_unset else named
        return [name for name in named if name in installed and name != names.SCOPE_NAME]

    def _attempt(self, name: str, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except sender.CANNOT_BE_MADE as error:
            prefix = f"OTEL_EXPORTER_{name.partition('_')[0].upper()}_"
            variables = ", ".join(sorted(v for v in os.environ if v.startswith(prefix)))
            hint = f" Check {variables}." if variables else ""
            warn_once(("exporter", name), f"the exporter {name} cannot be made: {error}.{hint}")
            return None

    def _load(self, signal: Signal, name: str) -> Any:
        if name in _OTLP:
            return sender.load(name)
        factory: Factory = self._installed[signal.name][name].load()
        randomness.isolate_exporters()
        sdk_logs.listen_to("opentelemetry.exporter.")
        return factory

    def _make(self, signal: Signal, name: str) -> Any:
        failures = self.failures
        if name in _OTLP:
            target = read_target(signal, name)
            return target and Destination(sender.Sender(target, failures.complain), failures)
        made = self._load(signal, name)()
        is_for_spans = signal.name == "traces"
        return Destination(OtherSpanExporter(made, failures), failures) if is_for_spans else made
