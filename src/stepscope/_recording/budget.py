"""Limits the spans that belong to no step."""

from collections.abc import Callable


class SpanBudget:
    """A token bucket. A race between threads can only shift it by a token or two."""

    def __init__(self, burst: int, per_minute: int, clock: Callable[[], float]) -> None:
        self._per_minute, self._clock = per_minute, clock
        self._tokens = self._most = float(max(burst, per_minute))
        self._topped_up_at = clock()

    def spend(self) -> bool:
        if self._tokens < 1:
            now = self._clock()
            earned = (now - self._topped_up_at) * self._per_minute / 60
            if earned < 1:
                return False
            self._tokens, self._topped_up_at = min(earned, self._most), now
        self._tokens -= 1
        return True
