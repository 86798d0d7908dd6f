"""Limits the spans that belong to no step."""

from time import perf_counter


class SpanBudget:
    """A token bucket. A race between threads can only shift it by a token or two."""

    def __init__(self, burst: int, per_minute: int) -> None:
        self._per_minute = per_minute
        self._tokens = self._most = float(max(burst, per_minute))
        self._topped_up_at = perf_counter()

    def spend(self, now: float) -> bool:
        if self._tokens < 1:
            earned = (now - self._topped_up_at) * self._per_minute / 60
            if earned < 1:
                return False
            self._tokens, self._topped_up_at = min(earned, self._most), now
        self._tokens -= 1
        return True
