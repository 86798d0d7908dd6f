"""Which steps become traces. Ranks reach the same choice without talking to each other."""

import hashlib
import math
import statistics
from collections import deque

from stepscope._runtime import settings
from stepscope._runtime.identity import Identity

FIRST_STEPS = 20
STEPS_PER_BATCH = 256
BASE_STRIDE = 100
SECONDS_BETWEEN_TRACES = 5.0
SLOW_TRACES_PER_MINUTE = 10
PLENTY_OF_SLOW_TRACES = 1000  # from then on one a minute, to keep a long run's store small
SLOW_FACTOR = 2.0
SLOW_MARGIN = 0.01  # seconds; less than this is the scheduler's noise

_HALF_STRIDE = BASE_STRIDE // 2
_REMEMBERED_STEPS = 64
_STEPS_TO_KNOW_USUAL = 5


class TracePolicy:
    def __init__(self, identity: Identity) -> None:
        self._identity = identity
        self.usual_seconds = 0.0
        self.profiled = settings.PROFILE_STEPS.get()
        self._fixed_stride = settings.TRACE_EVERY.get()
        self._stride = self._fixed_stride or BASE_STRIDE
        self._slow_above = math.inf
        self._seen = self._slow_total = 0
        self._recent: deque[float] = deque(maxlen=_REMEMBERED_STEPS)
        self._slow_traces: deque[float] = deque(maxlen=SLOW_TRACES_PER_MINUTE)
        self._block_steps, self._block_seconds = 0, 0.0

    def judge(
        self, number: int, count: int, seconds: float, at: float, is_probed: bool = False
    ) -> tuple[bool, bool]:
        """Whether `count` steps of `seconds` each, up to `number`, are traced, and are slow."""
        slow = seconds > self._slow_above and not is_probed
        self._recent.append(seconds)
        self._seen += 1
        if self._seen <= _REMEMBERED_STEPS or self._seen % _REMEMBERED_STEPS == 0:
            self._learn_usual()
        self._block_steps += count
        self._block_seconds += seconds * count
        traced = self._seen <= FIRST_STEPS or number in self.profiled
        if number % (self._fixed_stride or _HALF_STRIDE) < count:
            # Halfway between two steps that may be traced, so that the next one is known ahead.
            if (number + _HALF_STRIDE) % BASE_STRIDE < count and not self._fixed_stride:
                self._stride = self._widened_stride()
            traced |= number % self._stride < count
        if not traced and not slow:
            return False, False
        return (traced and rank_traces(self._identity)) or (slow and self._spend_slow(at)), slow

    def steps_until_planned(self, number: int, count: int, unjudged: int) -> int:
        """From `number` to the next that is traced however long it takes, `count` at a time."""
        if not rank_traces(self._identity):
            return STEPS_PER_BATCH + count
        if self._seen + unjudged // count < FIRST_STEPS or number in self.profiled:
            return 0
        return -number % self._stride // count * count

    def steps_per_batch(self) -> int:
        """Few enough for their traces to be sent with no pause that the job would notice."""
        if self._seen < FIRST_STEPS or self.profiled:
            return 1
        return min(self._fixed_stride or STEPS_PER_BATCH, STEPS_PER_BATCH)

    def _learn_usual(self) -> None:
        self.usual_seconds = usual = statistics.median_low(self._recent)
        if self._seen >= _STEPS_TO_KNOW_USUAL:
            # A loop that waits for N workers is slow in every Nth step, which is nothing unusual.
            eighth = len(self._recent) // 8
            recurring = sorted(self._recent)[-eighth] if eighth > 1 else 0.0
            self._slow_above = max(usual * SLOW_FACTOR, usual + SLOW_MARGIN, recurring * 1.25)

    def _widened_stride(self) -> int:
        """From the mean of the same hundred steps on every rank."""
        seconds = max(self._block_seconds / self._block_steps, 1e-9)
        self._block_steps, self._block_seconds = 0, 0.0
        stride = BASE_STRIDE
        while stride * seconds < SECONDS_BETWEEN_TRACES:
            stride *= 10
        return stride

    def _spend_slow(self, at: float) -> bool:
        spent = self._slow_traces
        allowed = SLOW_TRACES_PER_MINUTE if self._slow_total < PLENTY_OF_SLOW_TRACES else 1
        if (len(spent) >= allowed and at - spent[-allowed] < 60) or not rank_traces(self._identity):
            return False
        spent.append(at)
        self._slow_total += 1
        return True


def rank_traces(identity: Identity) -> bool:
    rank, world_size = identity.rank_and_size()
    return rank % math.ceil(world_size / settings.TRACE_RANKS.get()) == 0


def shared_trace_id(identity: Identity, number: int, loop: str = "") -> int | None:
    """The id under which all ranks trace this step or, for the number 0, their run."""
    if identity.rank_and_size()[1] == 1:
        return None
    key = f"{identity.run()}/{identity.attempt()}/{number}{loop and f'/{loop}'}".encode()
    return int.from_bytes(hashlib.blake2b(key, digest_size=16).digest(), "big")
