"""Reads a culprit out of stack samples, or declines to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from stepscope import _names as names
from stepscope._run import Code, FunctionTime
from stepscope.advisor._rules import thresholds

_ROWS = 5
_MIN_ROW_SHARE = 0.03

_Rows = tuple[tuple[str, float], ...]


@dataclass(frozen=True)
class Blame:
    culprit: str | None = None
    share: float = 0.0  # the culprit's, of the samples
    breakdown: _Rows = ()
    is_librarys: bool = False  # the user chose the culprit, but cannot edit it
    calls: _Rows = ()  # a dataset's into libraries, as shares of its time

    @property
    def short_name(self) -> str:
        """The culprit, for a sentence; empty if there is none."""
        name = (self.culprit or "").partition(" (")[0]
        return "that line" if name == "<module>" else name

    @property
    def inside(self) -> str:
        """A sentence to append, on where the culprit's time goes."""
        parts = ", ".join(f"{share:.0%} in {callee}" for callee, share in self.calls)
        return f" {self.short_name} spends {parts}." if parts else ""


def blame(functions: Iterable[FunctionTime]) -> Blame:
    functions = list(functions)
    seconds: dict[Code, float] = defaultdict(float)
    in_libraries = set()
    for function in functions:
        # A line that only waits for a device does not cause the device's work.
        code = Code() if function.work in names.BLOCKING else _as_cause(function.code)
        seconds[code] += function.seconds
        if function.work == names.LIBRARY:
            in_libraries.add(str(function.code))
    total = sum(seconds.values())
    if total < thresholds.MIN_SAMPLED_SECONDS:
        return Blame()
    shares = {str(code): spent / total for code, spent in seconds.items() if code.name}
    rows = _largest_first(shares)
    breakdown = _shown(rows)
    # A function that spreads its time over several helpers or library calls is still one cause.
    families: dict[str, float] = defaultdict(float)
    for code, spent in seconds.items():
        if code.name:
            families[code.caller or str(Code(code.name, code.file, code.line))] += spent / total
    family = max(families.items(), key=lambda row: row[1], default=("", 0.0))
    name, share = rows[0] if rows and rows[0][1] >= family[1] / 2 else family
    return (
        Blame(name, share, breakdown, name in in_libraries, _calls(name, functions))
        if share >= thresholds.CULPRIT_SHARE
        else Blame(breakdown=breakdown)
    )


def _as_cause(code: Code) -> Code:
    """A dataset's calls are its own work, except those of a transform or another dataset."""
    others = names.TRANSFORM_METHODS + names.DATASET_METHODS
    is_own = code.name.endswith(names.DATASET_METHODS) and not code.callee.endswith(others)
    return replace(code, callee="") if is_own else code


def _calls(culprit: str, functions: list[FunctionTime]) -> _Rows:
    own = [function for function in functions if str(_as_cause(function.code)) == culprit]
    total, shares = sum(f.seconds for f in own) or 1.0, defaultdict[str, float](float)
    for function in own:
        if str(function.code) != culprit:
            shares[function.code.callee] += function.seconds / total
    return _shown(_largest_first(shares))


def _largest_first(shares: dict[str, float]) -> _Rows:
    return tuple(sorted(shares.items(), key=lambda row: (-row[1], row[0])))


def _shown(rows: _Rows) -> _Rows:
    return tuple(row for row in rows[:_ROWS] if row[1] >= _MIN_ROW_SHARE)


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
