"""Limits the spans of scopes that belong to no step."""

from time import perf_counter

from stepscope._runtime import settings

BURST = 2000


class SpanBudget:
    """A token bucket. A race between threads can only shift it by a token or two."""

    def __init__(self) -> None:
        self._per_minute = settings.SCOPE_SPANS.get()
        self._tokens = float(max(BURST, self._per_minute))
        self._topped_up_at = perf_counter()

    def spend(self, now: float) -> bool:
        if self._tokens < 1:
            earned = (now - self._topped_up_at) * self._per_minute / 60
            if earned < 1:
                return False
            self._tokens, self._topped_up_at = min(earned, max(BURST, self._per_minute)), now
        self._tokens -= 1
        return True
