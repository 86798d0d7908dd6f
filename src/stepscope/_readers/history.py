"""A rank's course over time, in a bounded number of windows however long the run is."""

import math

from stepscope._run import Window

MAX_WINDOWS = 256
_FINEST_SECONDS = 0.125


class History:
    def __init__(self, *parts: "History") -> None:
        """It starts as the sum of the `parts`."""
        self._width: float = max((part._width for part in parts), default=_FINEST_SECONDS)
        self._windows: dict[int, Window] = {}
        self._latest = Window(-math.inf)
        for part in parts:
            self._add(part.windows())

    def at(self, time: float) -> Window:
        """The window that takes what happened then."""
        if time == self._latest.time:  # as for most points of one export
            return self._latest
        while (window := self._windows.get(key := int(time / self._width))) is None:
            if len(self._windows) < MAX_WINDOWS:
                self._windows[key] = Window(time, 0, {}, {})
            else:
                fine, self._windows = self.windows(), {}
                self._width *= 2
                self._add(fine)
        if time > window.time:
            window.time = time
        self._latest = window
        return window

    def during(self, other: "History") -> "History":
        """The part of it from the other's first window to its last."""
        first, last = min(other._windows, default=0), max(other._windows, default=-1)
        part = History()
        part._windows = {
            key: window
            for key, window in self._windows.items()
            if first <= window.time // other._width <= last
        }
        return part

    def windows(self) -> tuple[Window, ...]:
        return tuple(self._windows[key] for key in sorted(self._windows))

    def _add(self, windows: tuple[Window, ...]) -> None:
        for added in windows:
            window = self.at(added.time)
            window.steps += added.steps
            window.memory.update(added.memory)
            if added.utilization is not None:
                window.utilization = added.utilization
            for phase, seconds in added.phases.items():
                window.phases[phase] = window.phases.get(phase, 0.0) + seconds
