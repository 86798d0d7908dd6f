"""One variant, with what its runs have shown."""

import math
from dataclasses import dataclass, field

from stepscope._tuning import timing
from stepscope._tuning.record import Record
from stepscope._tuning.timing import Gain
from stepscope._tuning.variants import Variant

GAIN, NO_GAIN, SLOWER, UNCLEAR = "gain", "no gain", "slower", "unclear"
CRASHED, HUNG, OUT_OF_MEMORY, OTHER_SAMPLES = "crashed", "hung", "out of memory", "other samples"

OUT_OF_TIME, NOT_USED = "out of time", "not used"

_UNKNOWN = Gain(1.0, 0.0, math.inf)
_DOUBT = 1.2  # a gain that is worth having, and that the interval does not rule out
_PRECISE = 1.1  # the interval's upper end over its lower


@dataclass(eq=False)
class Trial:
    variant: Variant
    is_combination: bool = False
    pairs: list[tuple[Record, Record]] = field(default_factory=list)  # the original's run first
    gain: Gain = _UNKNOWN
    failure: str = ""
    detail: str = ""
    loss_shift: float | None = None

    @property
    def rounds(self) -> int:
        return len(self.pairs)

    @property
    def is_measured(self) -> bool:
        return not self.failure and self.rounds >= timing.LEAST_ROUNDS

    @property
    def has_won(self) -> bool:
        return self.is_measured and self.gain.is_real

    @property
    def outcome(self) -> str:
        if self.failure or self.has_won:
            return self.failure or GAIN
        return SLOWER if self.gain.high < 1 else NO_GAIN if self.gain.high < _DOUBT else UNCLEAR

    def beats(self, other: "Trial") -> bool:
        """So that it has nothing to add."""
        is_rival = self is not other and self.variant.subjects >= other.variant.subjects
        is_part = self.is_combination and other.has_won
        return is_rival and self.has_won and (is_part or self.gain.low > other.gain.high)

    @property
    def is_settled(self) -> bool:
        """Not as soon as it has won, which would give luck many chances."""
        _, low, high = self.gain
        is_precise = high <= low * _PRECISE or self.rounds >= timing.MOST_ROUNDS
        return bool(self.failure) or is_precise or high < timing.LEAST_GAIN
