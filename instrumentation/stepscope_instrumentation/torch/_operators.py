"""Profiles a step per operator, and gives way to a profiler of the user's."""

import os
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Function, Operator, clock, listen, runtime, settings
from stepscope_instrumentation.torch import _optimizers

_PART = "the operator profile"
_LOG_LEVEL = "KINETO_LOG_LEVEL"


def install(torch: ModuleType, patches: Patches) -> None:
    if not settings.PROFILE_STEPS.get():
        return
    profiler = _Profiler()
    known = patches.find(torch, "autograd.profiler._is_profiler_enabled", _PART) is not None
    if known and patches.wrap(
        torch, "autograd.profiler.profile._prepare_trace", profiler.give_way, _PART
    ):
        listen(patches, runtime().listeners.profilers, profiler)
        patches.on_undo(profiler.stop)


class _Profiler:
    def __init__(self) -> None:
        self._running: Any = None
        self._users: list[Any] = []

    def start(self) -> bool:
        # A scheduled profiler that is warming up has prepared its trace but is not enabled yet.
        warming_up = any(users.profiling_end_time_ns == 0 for users in self._users)
        if not _optimizers.alive or torch.autograd.profiler._is_profiler_enabled or warming_up:
            return False
        profile = torch.autograd.profiler.profile(use_kineto=True)
        is_set = _LOG_LEVEL in os.environ
        os.environ.setdefault(_LOG_LEVEL, "6")  # or it prints a line at each start and stop
        try:
            profile.__enter__()
        finally:
            if not is_set:
                del os.environ[_LOG_LEVEL]
        self._running, self._users = profile, []
        return True

    def stop(self) -> list[Operator]:
        profile, self._running = self._running, None
        if not profile:
            return []
        profile.__exit__(None, None, None)
        epoch_ns = clock.epoch_ns()
        # The raw events: `key_averages` can take sixty times as long as the step.
        return [
            Operator(
                event.name(),
                (event.start_ns() - epoch_ns) / 1e9,
                (event.end_ns() - epoch_ns) / 1e9,
                event.start_thread_id(),
            )
            for event in profile.kineto_results.events()
            if not event.is_user_annotation()
        ]

    def give_way(self, original: Function) -> Function:
        def call(profile: Any, *args: Any, **kwargs: Any) -> Any:
            guarded(self.stop)()
            self._users = [profile]
            return original(profile, *args, **kwargs)

        return call
