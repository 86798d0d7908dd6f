"""The only fork, exit and signal handlers."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._runtime import endings, threads
from stepscope._runtime.guard import guarded
from stepscope._runtime.replacements import Function, Replacements

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime
    from stepscope._runtime.sigterm import Sigterm

_ABRUPT_SECONDS = 2.5


class ProcessHooks:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._sigterm: Sigterm | None = None
        self._replacements = Replacements()
        self._replaced: set[tuple[int, str]] = set()
        self._endings = endings.Endings()
        self._has_last_hook = False
        self._forking = threading.local()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._before_fork,
                after_in_parent=self._after_fork,
                after_in_child=self._leave_parent,
            )

    def hook_exit(self) -> None:
        """Exit hooks run last in, first out, so a new call puts ours ahead of the others."""
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)
        if not self._has_last_hook:
            self._has_last_hook = True
            atexit.register(id, _OnRelease(self._after_exit_hooks))
        multiprocessing = sys.modules.get("multiprocessing.process")
        if multiprocessing and multiprocessing.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, self._at_exit, [True], exitpriority=0)  # forked children skip `atexit`

    @guarded
    def intercept(self) -> None:
        """Catch the endings that run no exit hook."""
        from stepscope._runtime import detached
        from stepscope._runtime.sigterm import Sigterm

        self.watch_exit()
        for name in ("_exit", "execv", "execve"):
            self._replace_once(os, name, self._stopping_first)
        if not self._sigterm and threads.on_main() and detached.is_possible():
            self._sigterm = Sigterm(self._on_sigterm, self._runtime.lock)

    @guarded
    def watch_exit(self) -> None:
        with isolated():
            from stepscope._runtime.exit_proxy import ExitProxy

        if type(sys.exit) is not ExitProxy:
            tell = guarded(self._endings.note_exit_call)
            self._replacements.put(sys, "exit", ExitProxy(sys.exit, tell))

    @guarded
    def watch_shutdown(self, providers: list[Any]) -> None:
        for provider in providers:
            if all(hasattr(provider, name) for name in ("get_tracer", "shutdown", "__dict__")):
                self._replace_once(provider, "shutdown", self._ending_traces_first)

    def _replace_once(self, owner: Any, name: str, make: Callable[[Function], Function]) -> None:
        if (id(owner), name) not in self._replaced:
            self._replaced.add((id(owner), name))
            self._replacements.replace(owner, name, make)

    def _ending_traces_first(self, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._runtime.end_traces(self._endings.now(is_unwinding=True))
            return original(*args, **kwargs)

        return call

    @guarded
    def release(self) -> bool:
        """Undo `intercept`, as far as this thread can. Returns whether SIGTERM came meanwhile."""
        if (sigterm := self._sigterm) and threads.on_main():
            sigterm.close()
            self._sigterm = None
        self._replacements.undo()
        self._replaced.clear()
        return bool(sigterm and sigterm.was_received)

    def forget_sigterm(self) -> None:
        if self._sigterm:
            self._sigterm.was_received = False

    def _ending(self, told: str) -> str:
        is_by_choice = told == names.FINISHED or told.startswith(names.EXIT_STATUS)
        return names.SIGTERM if self.release() and is_by_choice else told

    def _at_exit(self, is_last_hook: bool = False) -> None:
        """After the last hook, no provider's own will flush it."""
        self._runtime.stop(self._ending(self._endings.now(is_last_hook)), is_last_hook)

    def _after_exit_hooks(self) -> None:
        """A hook that the job registered before ours may have trained some more."""
        self._has_last_hook = False
        self._at_exit()

    def _on_sigterm(self, is_fatal: bool) -> None:
        if is_fatal:
            self._runtime.stop(names.SIGTERM, True)
        else:
            self._runtime.output.flush_in_peril(names.SIGTERM)

    def _stopping_first(self, original: Function) -> Function:
        pid, is_exit = os.getpid(), original.__name__ == "_exit"

        @guarded
        def stop_in_time(*args: Any, status: Any = None, **_: Any) -> None:
            """On another thread, since these calls are how a job gets out of a deadlock."""
            told = endings.of_status(next(iter(args), status) if is_exit else None)
            ending = self._ending(self._endings.now() if told == names.FINISHED else told)
            if thread := threads.start("flush", lambda: self._runtime.stop(ending, True)):
                thread.join(_ABRUPT_SECONDS)

        def call(*args: Any, **kwargs: Any) -> Any:
            if os.getpid() == pid:
                stop_in_time(*args, **kwargs)
            return original(*args, **kwargs)

        return call

    def _before_fork(self) -> None:
        # A child that got SIGTERM before it had let go of our descriptor would tell its parent.
        term = signal.SIGTERM
        held = self._sigterm and term not in signal.pthread_sigmask(signal.SIG_BLOCK, [term])
        self._forking.held = held
        self._runtime.lock.acquire()  # so the child gets whole state, and a lock that it owns

    def _after_fork(self) -> None:
        self._runtime.lock.release()
        if getattr(self._forking, "held", False):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _leave_parent(self) -> None:
        try:
            sigterm, self._sigterm = self._sigterm, None
            if sigterm:
                guarded(sigterm.leave_parent)()
            self.release()
            self._runtime.after_fork()
        finally:
            self._after_fork()


class _OnRelease:
    """`atexit` lets go of its arguments after the last hook, even those that came too late."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def __del__(self) -> None:
        self._function()
