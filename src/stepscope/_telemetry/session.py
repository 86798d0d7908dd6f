"""The life of recording in a process: dormant, started by the first record, flushed at the end.

Importing this module imports nothing of OpenTelemetry.
"""

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._telemetry import identity, settings, streams, threads
from stepscope._telemetry.endings import Endings
from stepscope._telemetry.guard import guarded

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Tracer

    from stepscope._telemetry.destinations import Destinations

FLUSH_SECONDS = 2.0  # the most that a dead collector adds to the job's exit
_SECOND_FLUSH_SECONDS = 0.7  # at exit, when a flush on a signal has already run out of time
_SECONDS_BETWEEN_ATTEMPTS = 1.0

started = False
in_worker = False  # a loader's worker hands its numbers to its parent, and exports nothing
before_last_flush: list[Callable[[], object]] = []

_open = _gave_up = _prepared = False
_attempted_at = 0.0
_endings: Endings | None = None
_default_store: Path | None = None
_known_providers: list[Any] = []
_lock = threading.RLock()
_state = streams.declare(names.STATE)
_host = streams.declare(names.HOST)


@functools.cache
def _destinations_module() -> Any:
    with isolated():
        from stepscope._telemetry import destinations

    return destinations


def _destinations() -> "Destinations":
    current: Destinations = _destinations_module().current
    return current


def may_record() -> bool:
    return not (in_worker or settings.SDK_DISABLED.get() or sys.is_finalizing())


@guarded
def prepare() -> None:
    """Do the slow imports now, outside the training loop. The process stays dormant."""
    global _prepared
    if not _prepared and may_record():
        with isolated():
            _destinations_module().load()
        _prepared = True


def use_store_by_default() -> None:
    """Being instrumented asks for a record, even where there is no other destination."""
    global _default_store
    _default_store = Path(settings.DEFAULT_DIR).absolute()
    if started:
        _open_destinations()


def use_providers(tracer_provider: Any, meter_provider: Any) -> tuple[Any, Any]:
    """Prefer these to the global and the private providers; returns the pair that they replace."""
    chosen = _destinations()
    replaced = (chosen.tracer_provider, chosen.meter_provider)
    chosen.tracer_provider, chosen.meter_provider = tracer_provider, meter_provider
    if started:
        _open_destinations()
    return replaced


def start() -> None:
    global started
    with _lock:
        if not started:
            started = True
            _open_destinations()


@guarded
def _open_destinations() -> None:
    global _open, _attempted_at, _endings
    with _lock:
        if not (started and may_record()):
            return
        _attempted_at = time.monotonic()
        _endings = _endings or Endings(_end, _flush_in_peril)
        _endings.hook_exit()  # first, since it makes the last attempt
        with isolated():
            settings.check()
            _state.set((), names.RUNNING)
            _host.set((), identity.host())
            _destinations().open(_default_store)
            _open = True
            if _destinations().any():
                _endings.intercept()


def keep_up() -> None:
    """Try again to open what could not be opened, and follow the job's changes of providers."""
    if started and not _open and time.monotonic() - _attempted_at > _SECONDS_BETWEEN_ATTEMPTS:
        _open_destinations()
    providers = _destinations().foreign_providers() if _open else _known_providers
    if _endings and providers != _known_providers:
        _known_providers[:] = providers
        _endings.hook_exit()  # ours must run before a provider's shutdown


def tracers() -> "list[Tracer]":
    return _destinations().tracers() if _open else []


def exporting() -> bool:
    return _open and _destinations().exporting()


def flush_soon() -> None:
    if _open:
        _destinations().wake()


@guarded
def stop(state: str = names.FINISHED, *, flush_foreign: bool = False) -> None:
    """Record how the process ended, flush within the deadline and become dormant again."""
    global started, _open
    with _lock:
        if not _open:
            _open_destinations()
        for hook in before_last_flush:
            hook()
        if _open:
            _state.set((), state)
            streams.drain_cells()
            _destinations().close(idle=_flush(flush_foreign))
        started = _open = False


def undo() -> None:
    """Stop, and forget that the process was instrumented."""
    global _default_store
    stop()
    _default_store = None
    release_endings()
    if "stepscope._telemetry.destinations" in sys.modules:
        use_providers(None, None)


def release_endings() -> None:
    if _endings:
        _endings.release()


def _flush(foreign: bool) -> bool:
    global _gave_up
    deadline = time.monotonic() + (_SECOND_FLUSH_SECONDS if _gave_up else FLUSH_SECONDS)
    # `force_flush` ignores its time-out, so it gets a thread that we can walk away from.
    flushing = [
        threads.start("flush", guarded(provider.force_flush))
        for provider in _destinations().foreign_providers()
        if foreign and hasattr(provider, "force_flush")
    ]
    idle = _destinations().flush(deadline)
    _gave_up = not idle
    for thread in filter(None, flushing):
        thread.join(max(deadline - time.monotonic(), 0))
    return idle


def _end(state: str, flush_foreign: bool) -> None:
    stop(state, flush_foreign=flush_foreign)


def _flush_in_peril(state: str) -> None:
    with _lock:
        if _open:
            _state.set((), state)
            streams.collect()
            _flush(foreign=True)


def _deliver(
    stream: streams.Stream,
    labels: streams.Labels,
    samples: Sequence[float],
    exemplar: "Context | None",
) -> bool:
    return _open and _destinations().deliver(stream, labels, samples, exemplar)


streams.deliver = _deliver


def _become_dormant() -> None:
    global started, _open, _lock
    started = _open = False
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_become_dormant)
