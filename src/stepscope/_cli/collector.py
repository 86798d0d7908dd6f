"""Sends a stored run's batches to an OTLP collector, and counts what it accepts."""

from collections.abc import Callable

from stepscope._errors import InputError
from stepscope._export import sender
from stepscope._export.batches import Batch, count_items, split
from stepscope._export.target import A_URL, Target, is_address, read_target
from stepscope._runtime import settings

_MAX_CONSECUTIVE_FAILURES = 3
_EXPORTERS = {"grpc": settings.GRPC, "http/protobuf": settings.HTTP}
_NO_ENDPOINT = (
    f"no endpoint is set; give --endpoint URL or set {settings.OTLP['endpoint'].variable}"
)


def choose_targets(
    endpoint: str | None, protocol: str | None, say: Callable[[str], object]
) -> list[Target]:
    """Only where somebody named an endpoint: the exporters' default, localhost, is never used."""
    if settings.SDK_DISABLED.get():
        raise InputError(f"nothing can be sent: {settings.SDK_DISABLED.variable} is true")
    targets, skipped = [], {}
    for signal in (settings.TRACES, settings.METRICS):
        exporter = _EXPORTERS[protocol] if protocol else signal.otlp()
        if "none" in signal.exporters.get():
            skipped[signal.name] = f"{signal.exporters.variable} is none"
        elif not (signal.get("endpoint") if endpoint is None else endpoint):
            skipped[signal.name] = _NO_ENDPOINT
        elif endpoint and not (":" in endpoint and is_address(endpoint, exporter)):
            raise InputError(f"the endpoint is not {A_URL}")
        elif target := read_target(signal, exporter, endpoint):
            targets.append(target)
        else:
            skipped[signal.name] = f"the endpoint is not {A_URL}"
    if not targets:
        raise InputError(f"nothing can be sent: {'; '.join(dict.fromkeys(skipped.values()))}")
    for kind, reason in skipped.items():
        say(f"the {kind} are left out: {reason}")
    return targets


class Delivery:
    """Of one signal."""

    def __init__(self, target: Target, complain: sender.Complain) -> None:
        self.accepted = self.total = 0
        self._signal, self._complain = target.signal, complain
        sender.hide_bad_timeouts()
        try:
            self._sender = sender.Sender(target, complain)
        except sender.CANNOT_BE_MADE as error:
            raise InputError(f"the exporter cannot be made: {error}") from error

    def send(self, batch: Batch, size: int) -> None:
        self.total += size
        for request in split(batch):
            if self._sender.failures < _MAX_CONSECUTIVE_FAILURES:
                self.accepted += count_items(request) - self._sender.send(request)
        if (failures := self._sender.failures) >= _MAX_CONSECUTIVE_FAILURES:
            said = f"gave up on {self._signal}: {failures} requests in a row failed"
            self._complain(self._signal, said)

    def close(self) -> None:
        self._sender.shutdown()
