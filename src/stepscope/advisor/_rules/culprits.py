"""Reads a culprit out of stack samples, or declines to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from stepscope import _names as names
from stepscope._run import Code, FunctionTime
from stepscope.advisor._rules import thresholds

_ROWS = 5
_MIN_ROW_SHARE = 0.03


@dataclass(frozen=True)
class Blame:
    culprit: str | None = None
    share: float = 0.0  # the culprit's, of the samples
    breakdown: tuple[tuple[str, float], ...] = ()
    is_librarys: bool = False  # the user chose the culprit, but cannot edit it

    @property
    def short_name(self) -> str:
        """The culprit, for a sentence; empty if there is none."""
        name = (self.culprit or "").partition(" (")[0]
        return "that line" if name == "<module>" else name


def blame(functions: Iterable[FunctionTime]) -> Blame:
    seconds: dict[Code, float] = defaultdict(float)
    in_libraries = set()
    for function in functions:
        # A line that only waits for a device does not cause the device's work.
        seconds[Code() if function.work in names.BLOCKING else function.code] += function.seconds
        if function.work == names.LIBRARY:
            in_libraries.add(str(function.code))
    total = sum(seconds.values())
    if total < thresholds.MIN_SAMPLED_SECONDS:
        return Blame()
    shares = {str(code): spent / total for code, spent in seconds.items() if code.name}
    rows = sorted(shares.items(), key=lambda row: (-row[1], row[0]))
    breakdown = tuple(row for row in rows[:_ROWS] if row[1] >= _MIN_ROW_SHARE)
    # A function that spreads its time over several helpers or library calls is still one cause.
    families: dict[str, float] = defaultdict(float)
    for code, spent in seconds.items():
        if code.name:
            families[code.caller or str(Code(code.name, code.file, code.line))] += spent / total
    family = max(families.items(), key=lambda row: row[1], default=("", 0.0))
    name, share = rows[0] if rows and rows[0][1] >= family[1] / 2 else family
    return (
        Blame(name, share, breakdown, name in in_libraries)
        if share >= thresholds.CULPRIT_SHARE
        else Blame(breakdown=breakdown)
    )


def is_collective(function: FunctionTime) -> bool:
    """A wait for other ranks that no hook saw."""
    return function.code.callee.startswith(thresholds.COLLECTIVE_MODULES)


def loader_functions(
    functions: Iterable[FunctionTime], loader: str, part: str | None = None
) -> list[FunctionTime]:
    """Where a loader works elsewhere, the training thread's samples only show it waiting."""
    own = [function for function in functions if function.loader == loader]
    elsewhere = [function for function in own if function.process]
    return [function for function in elsewhere or own if part is None or function.part == part]
