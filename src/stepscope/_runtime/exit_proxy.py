"""Stands for `sys.exit`. A closure could not pass for a built-in function."""

from collections.abc import Callable
from typing import Any

import wrapt


class ExitProxy(wrapt.ObjectProxy):  # type: ignore[misc, unused-ignore]
    def __init__(self, original: Any, tell: Callable[[SystemExit], object]) -> None:
        super().__init__(original)
        self._self_tell = tell

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.__wrapped__(*args, **kwargs)
        except SystemExit as leaving:
            self._self_tell(leaving)
            raise

    def __reduce_ex__(self, protocol: Any) -> str:
        return "exit"

    def __copy__(self) -> "ExitProxy":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "ExitProxy":
        return self
