"""Finds the time that several loops have counted, so that their sum can be made true."""

_MAX_INTERVALS = 256


class Coverage:
    """The latest intervals that some loop has counted. Loops report them in any order."""

    def __init__(self) -> None:
        self._intervals: list[tuple[float, float]] = []  # apart, and in order

    def add(self, start: float, end: float) -> float:
        """Returns how much of this interval was covered already."""
        touched = [(a, b) for a, b in self._intervals if a <= end and b >= start]
        joined = (min([start, *(a for a, _ in touched)]), max([end, *(b for _, b in touched)]))
        others = [(a, b) for a, b in self._intervals if a > end or b < start]
        self._intervals = sorted([*others, joined])[-_MAX_INTERVALS:]
        return sum(min(b, end) - max(a, start) for a, b in touched)
