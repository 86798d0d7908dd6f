"""Flushes on SIGTERM, unseen by the job.

Our handler only ever stands in for the default action. It makes way whenever the job asks about
the signal or sets something of its own, and a job's own handler is merely overheard.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from signal import SIGTERM
from types import FrameType
from typing import Any

from stepscope._runtime import dispositions, threads
from stepscope._runtime.guard import guarded
from stepscope._runtime.replacements import Function, Replacements
from stepscope._runtime.watchdog import Watchdog
from stepscope._runtime.watchdog_process import ARM, DISARM, FLUSHING

_FLUSHING_SECONDS = 2.5


class Sigterm:
    """Make it on the main thread. `flush` is told whether the signal is ending the process."""

    def __init__(self, flush: Callable[[bool], object], lock: Any) -> None:
        self._lock = lock  # over the recorded state
        self.was_received = False
        self._flush = guarded(flush)
        self._set_handler, self._get_handler = _signal.signal, _signal.getsignal
        self._set_wakeup = signal.set_wakeup_fd
        self._handler = self._hold_job
        self._address: int | None = None  # of Python's C handler, while we stand in
        self._wakeup: int | None = None  # our descriptor, while it is the wake-up one
        self._dying = threading.Lock()
        self._is_open = True
        self._watchdog = Watchdog(self._on_sigterm, self._withdraw)
        self._replacements = replacements = Replacements()
        # Under the `signal` module's own functions, so however those were imported.
        replacements.replace(_signal, "getsignal", self._hiding)
        replacements.replace(_signal, "signal", lambda set_: self._making_way(self._hiding(set_)))
        replacements.replace(faulthandler, "register", self._making_way)
        replacements.replace(faulthandler, "unregister", self._making_way)
        replacements.replace(signal, "set_wakeup_fd", self._yielding_wakeup)
        replacements.replace(os, "closerange", self._letting_go)
        self._listen()
        self._watchdog.listen()

    def close(self) -> None:
        """Call it on the main thread. A job that ends during the flush still dies of the signal."""
        if not self._dying.locked():
            self._withdraw()
            self._watchdog.dismiss()
        if self._dying.locked():
            _await_death()
        self._watchdog.close()
        self._replacements.undo()

    def leave_parent(self) -> None:
        self._release_wakeup()
        self._watchdog.close()  # before it could hear from a child
        self._withdraw()
        self._replacements.undo()

    def _withdraw(self) -> None:
        self._is_open = False
        self._stand_down()
        self._release_wakeup()

    @guarded
    def _listen(self) -> None:
        """The wake-up descriptor tells of a signal even if the main thread is stuck in C."""
        if self._is_open and self._watchdog.wakeup.is_open() and threads.on_main():
            if (jobs := self._set_wakeup(-1)) != -1:
                self._set_wakeup(jobs)
                return
            self._wakeup = self._watchdog.wakeup.fileno()
            self._set_wakeup(self._wakeup, warn_on_full_buffer=False)
            self._stand_in()

    @guarded
    def _release_wakeup(self) -> None:
        if self._wakeup is not None and threads.on_main():
            ours, self._wakeup = self._wakeup, None
            if (jobs := self._set_wakeup(-1)) != ours:
                self._set_wakeup(jobs)

    @guarded
    def _stand_in(self) -> None:
        is_default = dispositions.handler_address(SIGTERM) is None
        is_default &= self._get_handler(SIGTERM) in (_signal.SIG_DFL, self._handler)
        # For the first process of a container, the default is to ignore the signal.
        is_default &= os.getpid() != 1
        if is_default and self._is_open and self._wakeup is not None and threads.on_main():
            self._watchdog.tell(ARM)
            self._set_handler(SIGTERM, self._handler)
            self._address = dispositions.handler_address(SIGTERM)
            dispositions.set_one_shot(SIGTERM, self._address)

    @guarded
    def _stand_down(self) -> None:
        ours, self._address = self._address, None
        if ours and dispositions.handler_address(SIGTERM) == ours:
            dispositions.set_default(SIGTERM)
        if ours:
            self._watchdog.tell(DISARM)
        is_listed = self._get_handler(SIGTERM) is self._handler
        if is_listed and not dispositions.handler_address(SIGTERM) and threads.on_main():
            self._set_handler(SIGTERM, _signal.SIG_DFL)

    def _hiding(self, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            handler = original(*args, **kwargs)
            return _signal.SIG_DFL if handler is self._handler else handler

        return call

    def _making_way(self, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if (args[0] if args else kwargs.get("signum")) != SIGTERM:
                return original(*args, **kwargs)
            self._stand_down()
            try:
                return original(*args, **kwargs)
            finally:
                self._stand_in()

        return call

    def _yielding_wakeup(self, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if threads.on_main():  # elsewhere the call fails
                self._stand_down()
                self._release_wakeup()
            previous = original(*args, **kwargs)
            if args == (-1,):
                self._listen()
            return previous

        return call

    def _letting_go(self, original: Function) -> Function:
        def call(low: int, high: int, /) -> Any:
            if self._wakeup is not None and self._wakeup in range(low, high):
                self._withdraw()
            return original(low, high)

        return call

    def _hold_job(self, number: int, frame: FrameType | None) -> None:
        """It does no flushing itself, because it may have interrupted the holder of a lock."""
        self._begin_dying()
        if not self._lock._is_owned():
            _await_death()

    def _on_sigterm(self, was_armed: bool) -> None:
        first, self.was_received = not self.was_received, True
        if was_armed and (not self._address or self._get_handler(SIGTERM) is self._handler):
            self._begin_dying()
        elif was_armed:  # the job has found a way past us to set a handler
            self._watchdog.tell(DISARM)
        elif first and self._is_open:
            threads.start("flush", lambda: self._flush(False))  # SIGKILL may be next

    def _begin_dying(self) -> None:
        if self._address:  # a launcher often repeats the signal that its whole group has had
            dispositions.set_one_shot(SIGTERM, self._address)
        if self._dying.acquire(blocking=False):
            self._watchdog.tell(FLUSHING)
            sys.setswitchinterval(1e-5)
            if not threads.start("flush", self._flush_and_die):
                _die()

    def _flush_and_die(self) -> None:
        try:
            with self._lock:  # a handler that interrupted its holder had to let the job go on
                _thread.interrupt_main(SIGTERM)
            self._flush(True)
        finally:
            _die()


def _await_death() -> None:
    try:
        time.sleep(_FLUSHING_SECONDS)
    finally:
        _die()


def _die() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])
    while True:  # another thread may just be putting the handler back
        dispositions.set_default(SIGTERM)
        signal.raise_signal(SIGTERM)
