"""Tells what has become of a stored run's processes that left no ending."""

import dataclasses
import functools
import math
import socket
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import psutil

from stepscope import _names as names
from stepscope._readers.attempts import Process
from stepscope._readers.otlp import Writer
from stepscope._readers.requests import Tail
from stepscope._run import KILLED, UNTOLD, Run
from stepscope._wording import count

_SILENT_AFTER_SECONDS = 120.0  # one that trains writes every 14 s at least, and clocks differ
_ORIGIN = ("host.name", "process.pid", "service.instance.id")


class Origin(NamedTuple):
    """In a container, a restarted process often has the same host and pid."""

    host: str
    pid: str
    instance: str

    def is_here(self) -> bool:
        return self.host == socket.gethostname() and self.pid.isdecimal()

    def is_gone(self) -> bool:
        """A killed process cannot say so, but one on this host can be looked for."""
        return self.is_here() and not psutil.pid_exists(int(self.pid))


@functools.lru_cache(64)
def origin_of(writer: Writer) -> Origin:
    about = dict(writer[1])
    return Origin(*(about.get(key, "") for key in _ORIGIN))


def as_of_now(origin: Origin, process: Process, tail: Tail[Any] | None) -> Process:
    if process.state != names.RUNNING:
        return process
    if not tail:
        return dataclasses.replace(process, state=KILLED) if origin.is_gone() else process
    state = UNTOLD if _is_long_ago(tail.written) or origin.is_gone() else process.state
    return dataclasses.replace(process, state=state, if_gone=UNTOLD)


def cut_short(
    run: Run, processes: Mapping[Origin, Process], tails: Mapping[Origin, Tail[Any]]
) -> Iterator[str]:
    """Of ranks that seem to run on or to have ended well, but whose last lines are not there."""
    latest = run.attempts[-1].started if run.attempts else math.inf

    def lacks_its_end(origin: Origin, process: Process) -> bool:
        if origin in tails:
            return process.state == UNTOLD and tails[origin].is_ahead
        seems_to_run = process.state == names.RUNNING and process.trains and not origin.is_here()
        return seems_to_run and process.last_heard >= latest and _is_long_ago(process.last_heard)

    if ranks := {p.rank for origin, p in processes.items() if lacks_its_end(origin, p)}:
        others = f" and {count(len(ranks) - 1, 'other')}" * (len(ranks) > 1)
        yield (
            f"The data of rank {min(ranks)}{others} breaks off with no ending: its file was cut "
            "short, or the process is idle or was killed."
        )


def _is_long_ago(then: float) -> bool:
    return time.time() - then > _SILENT_AFTER_SECONDS
