"""One process of a dry run."""

import gc
import json
import os
import signal
import time
from collections.abc import Callable
from typing import Any

from stepscope._dry_run import protocol
from stepscope._dry_run.protocol import Plan, Settings, Site
from stepscope._imports import isolated

_MAX_SITES = 64


class DryRun:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(os.path.join(folder, protocol.PLAN), encoding="utf-8") as file:
            self.plan = Plan(*json.load(file))
        self.steps = 0
        self.before_end: list[Callable[[], object]] = []
        self._wanted_steps, self._first_step_at = self.plan.steps, 0.0
        self._returned: set[str] = set()
        self._events: dict[int, int] = {}  # by process, since a fork has a file of its own
        self._told: set[tuple[Any, ...]] = set()
        self.tell(protocol.HELLO)

    def settings(self, target: str) -> Settings:
        return self.plan.settings.get(target, {})

    def tell(self, kind: str, *details: Any) -> None:
        if (pid := os.getpid()) not in self._events:
            path = os.path.join(self.folder, f"{protocol.EVENTS}{pid}")
            self._events[pid] = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(self._events[pid], f"{json.dumps([kind, time.monotonic(), *details])}\n".encode())

    def tell_once(self, *event: Any) -> None:
        if event not in self._told and len(self._told) < _MAX_SITES:
            self._told.add(event)
            self.tell(*event)

    def tell_site(self, subject: str, call: str = "") -> None:
        """The user's line that is running has to do with that."""
        self.tell_once(protocol.SITE, subject, self.site(call))

    def site(self, call: str = "") -> Site:
        with isolated():
            from stepscope._dry_run.sites import running_site

        return running_site(call)

    def begin_loop(self) -> None:
        self.tell_site(protocol.LOOP)
        if self.settings(protocol.PROCESS).get("gc_freeze"):
            gc.freeze()

    def begin_pass(self, target: str, name: str) -> None:
        """A survey goes a few steps past a loader's first return, to see the whole cycle."""
        self.tell(protocol.PASS, target, name, self.steps)
        if self.plan.is_survey and self.steps and target not in self._returned:
            self._returned.add(target)
            self._wanted_steps = max(self._wanted_steps, self.steps + protocol.LEAST_STEPS)

    def end_step(self) -> None:
        plan, now = self.plan, time.monotonic()
        self.steps += 1
        self._first_step_at = self._first_step_at or now
        self.tell(protocol.STEP)
        seconds = now - self._first_step_at
        is_done = self.steps >= self._wanted_steps and seconds >= plan.least_seconds
        if is_done or (self.steps >= plan.least_steps and seconds >= plan.most_seconds):
            self.end()

    def end(self, about_to: str = "") -> None:
        """Never returns, and raises nothing: a `finally` or a handler of the job's might save."""
        try:
            while self.before_end:
                self.before_end.pop()()
            self.tell(protocol.END, about_to, self.site())
            while True:  # the tuner kills all ranks at once, so that no launcher restarts one
                os.kill(self.plan.tuner, 0)
                time.sleep(0.2)
        finally:
            os.kill(os.getpid(), signal.SIGKILL)
