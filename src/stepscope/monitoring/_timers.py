"""Timers that add microseconds to a counter's cell."""

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any

from stepscope._metrics.cells import CounterCell, as_text
from stepscope._recording.blocks import Block
from stepscope._recording.scopes import OpenScope, open_scope


@dataclass(slots=True)
class _Entry:
    section: str | None
    scope: OpenScope | None
    started_ns: int
    is_open: bool = True  # a generator may end it in another thread than the one that lists it


_sections: ContextVar[tuple[_Entry, ...]] = ContextVar("stepscope.sections", default=())


def _open_sections() -> list[_Entry]:
    return [entry for entry in _sections.get() if entry.is_open]


class _OpenSections(Sequence[str]):
    """The names of the sections that are open in this thread or task, outermost first."""

    def __getitem__(self, index: Any) -> Any:
        return [entry.section for entry in _open_sections()][index]

    def __len__(self) -> int:
        return len(_open_sections())

    def __eq__(self, other: object) -> bool:
        return other is self or list(self) == other

    def __repr__(self) -> str:
        return repr(list(self))


MonitoredTimerSections: Sequence[str] = _OpenSections()


class MonitoredTimer(Block[_Entry]):
    """Adds the time inside it to `cell`, in whole microseconds. With a name it is also a span.

    With `avoid_repetitive_counting`, it does nothing inside a section of the same name.
    """

    __slots__ = ("avoid_repetitive_counting", "cell", "monitored_section_name")
    _follows_generators = False  # as in TensorFlow

    def __init__(
        self,
        cell: CounterCell,
        monitored_section_name: str | None = None,
        avoid_repetitive_counting: bool = False,
    ) -> None:
        if not hasattr(cell, "increase_by"):
            raise TypeError(f"a timer needs a counter's cell, not {type(cell).__name__}")
        self.cell = cell
        self.monitored_section_name = monitored_section_name and as_text(
            monitored_section_name, "a section's name"
        )
        self.avoid_repetitive_counting = avoid_repetitive_counting

    def _begin(self) -> _Entry | None:
        if not (name := self.monitored_section_name):
            return _Entry(None, None, perf_counter_ns())
        outer = _open_sections()
        if self.avoid_repetitive_counting and any(entry.section == name for entry in outer):
            return None
        entry = _Entry(name, open_scope(name), perf_counter_ns())
        _sections.set((*outer, entry))
        return entry

    def _end(self, entry: _Entry, error: type[BaseException] | None) -> None:
        self.cell.increase_by((perf_counter_ns() - entry.started_ns) // 1000)
        entry.is_open = False
        if entry.scope:
            entry.scope.close(error)


def monitored_timer(cell: CounterCell) -> MonitoredTimer:
    """A decorator that times each call of a function, or each run of a coroutine."""
    return MonitoredTimer(cell)
