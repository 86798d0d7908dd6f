"""A summary of samples in buckets."""

import operator
import sys
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

DBL_MAX = sys.float_info.max


class Distribution(NamedTuple):
    """Bucket `i` holds the samples above `bounds[i - 1]` and up to `bounds[i]`, as in OTel."""

    buckets: tuple[int, ...]
    sum: float = 0.0
    sum_squares: float = 0.0
    min: float = DBL_MAX
    max: float = -DBL_MAX

    @classmethod
    def of(cls, samples: Sequence[float], bounds: Sequence[float]) -> "Distribution":
        if not samples:
            return cls((0,) * (len(bounds) + 1))
        ordered = sorted(samples)
        below = [0, *(bisect_right(ordered, bound) for bound in bounds), len(ordered)]
        buckets = tuple(map(operator.sub, below[1:], below))
        squares = sum(map(operator.mul, ordered, ordered))
        return cls(buckets, sum(ordered), squares, ordered[0], ordered[-1])

    def plus(self, other: "Distribution") -> "Distribution":
        return Distribution(
            tuple(map(operator.add, self.buckets, other.buckets)),
            self.sum + other.sum,
            self.sum_squares + other.sum_squares,
            min(self.min, other.min),
            max(self.max, other.max),
        )

    def since(self, earlier: "Distribution") -> "Distribution":
        """What was added. Its extremes are known only where they set a new record."""
        return Distribution(
            tuple(map(operator.sub, self.buckets, earlier.buckets)),
            self.sum - earlier.sum,
            self.sum_squares - earlier.sum_squares,
            self.min if self.min < earlier.min else DBL_MAX,
            self.max if self.max > earlier.max else -DBL_MAX,
        )
