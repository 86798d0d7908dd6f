"""Tells how the process is ending."""

import sys
from collections.abc import Callable
from typing import Any

from stepscope import _names as names
from stepscope._runtime import threads


class Endings:
    def __init__(self) -> None:
        self._exit_call = names.FINISHED

    def note_exit_call(self, leaving: SystemExit) -> None:
        """No exit hook is told the status, and the job may yet catch this."""
        if (ending := _of_error(leaving)) != names.FINISHED:
            leaving._stepscope = _Uncaught(self._note_exit, ending)  # type: ignore[attr-defined]

    def now(self, is_unwinding: bool = False) -> str:
        """A `finally` block, as where `multiprocessing` runs its hooks, sees the exception."""
        error = sys.exc_info()[1] if is_unwinding else None
        if error is None and not hasattr(sys, "ps1"):
            error = getattr(sys, "last_value", None)
        return self._exit_call if error is None else _of_error(error)

    def _note_exit(self, ending: str) -> None:
        self._exit_call = ending


def of_status(status: object) -> str:
    if status is None or status == 0:
        return names.FINISHED
    return f"{names.EXIT_STATUS} {int(status) if isinstance(status, int) else 1}"


def _of_error(error: BaseException) -> str:
    """Launchers such as Hydra's catch the job's exception, and exit."""
    if not isinstance(error, SystemExit):
        return type(error).__name__
    ending, cause = of_status(error.code), error.__context__
    is_caused = ending != names.FINISHED and cause and not isinstance(cause, SystemExit)
    return type(cause).__name__ if is_caused else ending


class _Uncaught:
    """An exception that nobody has caught is freed by the interpreter, with no frame below."""

    def __init__(self, tell: Callable[[str], None], ending: str) -> None:
        self._tell, self._ending = tell, ending

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()

    def __del__(self) -> None:
        if not sys.is_finalizing() and sys._getframe().f_back is None and threads.on_main():
            self._tell(self._ending)
