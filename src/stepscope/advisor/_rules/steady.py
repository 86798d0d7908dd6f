"""Separates a phase's steady cost from warm-up, from a single spike and from a change midway."""

import itertools
from dataclasses import dataclass

from stepscope import _names as names
from stepscope._run import Rank, Window
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Severity, severity_of, speedup_of


@dataclass(frozen=True)
class Change:
    step: int  # about
    share_before: float
    share_after: float
    seconds_after: float  # per step
    steps_after: float


@dataclass(frozen=True)
class Loss:
    seconds: float  # over the whole run
    share: float
    per_step: float
    change: Change | None

    def severity(self, steps: int, excused: float = 0.0) -> Severity | None:
        """`excused` is what a step may lose with no blame."""
        change, least = self.change, max(excused, thresholds.MIN_SECONDS_PER_STEP)
        grew = change and change.share_after > change.share_before
        share, per_step = (
            (change.share_after, change.seconds_after)
            if change and grew
            else (self.share, self.per_step)
        )
        if share < thresholds.WARNING_SHARE or per_step < thresholds.MIN_SECONDS_PER_STEP:
            return None
        return "info" if self.is_over(steps) or per_step < least else severity_of(share)

    def speedup(self, rank: Rank, saved: float | None) -> float | None:
        """At the loss's present level, if it has grown."""
        if not saved:
            return None
        if (change := self.change) and change.share_after > change.share_before:
            return speedup_of(1.0, change.share_after * min(saved / (self.seconds or saved), 1.0))
        return speedup_from(rank, saved)

    def is_over(self, steps: int) -> bool:
        return bool(
            self.change
            and self.change.share_after < thresholds.WARNING_SHARE
            and self.change.steps_after >= steps * thresholds.SETTLED_SHARE
        )

    def course(self) -> str:
        if not self.change:
            return ""
        before, after = self.change.share_before, self.change.share_after
        verb = "rose" if after > before else "fell"
        return f" It {verb} from {before:.0%} to {after:.0%} at about step {self.change.step:,}."

    def __str__(self) -> str:
        return f"{duration(self.per_step)} per step, {self.share:.0%} of the time"


def steady_seconds(rank: Rank, phase: str, explained: float = 0.0) -> float:
    """The phase's own time, as if every step had been a steady one.

    `explained` is time that another finding accounts for, which may be the spike itself.
    """
    seconds = rank.phases.get(phase, 0.0) - rank.warmup.get(phase, 0.0)
    explained += rank.collecting.get(phase, 0.0)
    seconds -= rank.probing if phase == names.OTHER else 0.0
    seconds -= rank.communication.get(phase, 0.0) + max(rank.spikes.get(phase, 0.0), explained)
    return max(seconds, 0.0) * (1 if phase in names.PAUSES else _all_over_steady(rank))


def communication_seconds(rank: Rank) -> float:
    return sum(rank.communication.values()) * _all_over_steady(rank)


def starved_seconds(rank: Rank, phase: str) -> float:
    return rank.device.starved.get(phase, 0.0) * _all_over_steady(rank)


def steady_total(rank: Rank) -> float:
    own = sum(steady_seconds(rank, phase) for phase in rank.phases)
    collecting = sum(rank.collecting.values()) - rank.longest_collecting
    return own + communication_seconds(rank) + max(collecting, 0.0)


def model_seconds(rank: Rank) -> float:
    return sum(steady_seconds(rank, phase) for phase in names.MODEL_PHASES)


def is_serious(
    rank: Rank,
    seconds: float,
    share: float,
    per_step: float = thresholds.MIN_MODEL_SECONDS_PER_STEP,
) -> bool:
    """Whether a loss is that share of the steady loop, and that much in each step."""
    return seconds >= max(steady_total(rank) * share, rank.steps * per_step)


def speedup_from(rank: Rank, saved: float, whole_phase: str = "") -> float:
    """Of the steady loop. A saving that is out of all the time of a phase needs that named."""
    unsteady = rank.phases.get(whole_phase, 0.0) - steady_seconds(rank, whole_phase)
    return speedup_of(steady_total(rank) + max(unsteady, 0.0), saved)


def loss_in(rank: Rank, phase: str, explained: float = 0.0, part: float = 1.0) -> Loss:
    """`part` is how much of the phase counts as lost."""
    total = steady_total(rank) or 1.0
    seconds = steady_seconds(rank, phase, explained) * part
    counted = seconds / (steady_seconds(rank, phase) or 1.0)
    # Windows do not tell waits for other ranks from the phase around them.
    mixed = rank.communication.get(phase, 0.0) > seconds
    change = None if mixed or phase in names.PAUSES else _find_change(rank, phase, counted)
    return Loss(seconds, seconds / total, seconds / rank.steps, change)


def windows_after_warmup(rank: Rank) -> list[Window]:
    windows = [window for window in rank.windows if window.steps]
    done = itertools.accumulate(window.steps for window in windows)
    return windows[next((n + 1 for n, steps in enumerate(done) if steps >= rank.warmup_steps), 0) :]


def _all_over_steady(rank: Rank) -> float:
    return rank.steps / max(rank.steps - rank.warmup_steps, 1)


def _find_change(rank: Rank, phase: str, counted: float) -> Change | None:
    """The split that best parts the phase's time per step into two levels, if both hold."""
    if not (windows := windows_after_warmup(rank)):
        return None
    done = list(itertools.accumulate(w.steps for w in rank.windows if w.steps))[-len(windows) :]
    # A spike's window would draw the split to it, and may hold enough steps to be the median.
    total, mean = done[-1], _mean(windows, phase)
    excess = [window.phases.get(phase, 0.0) - mean * window.steps for window in windows]
    worst = excess.index(max(excess))
    del windows[worst], done[worst]
    spent = list(itertools.accumulate(window.phases.get(phase, 0.0) for window in windows))
    steps = list(itertools.accumulate(window.steps for window in windows))

    def contrast(split: int) -> float:
        before, after = steps[split - 1], steps[-1] - steps[split - 1]
        if min(before, after) < thresholds.MIN_STEPS_PER_REGIME:
            return 0.0
        gap = spent[split - 1] / before - (spent[-1] - spent[split - 1]) / after
        return gap * gap * before * after

    split = max(range(1, len(windows) - 1), key=contrast, default=0)
    if not split or not contrast(split):
        return None
    before, after = windows[:split], windows[split:]
    low, high = sorted((before, after), key=lambda side: usual_seconds(side, phase))
    # Medians and three windows, so that neither a spike nor a recurring one reads as a change.
    if len(high) < 3 or usual_seconds(high, phase) <= thresholds.CHANGE_FACTOR * _mean(low, phase):
        return None
    shares = [_share(side, phase) * counted for side in (before, after)]
    if abs(shares[0] - shares[1]) < thresholds.WARNING_SHARE / 2:
        return None
    step = done[split - 1]
    return Change(round(step), shares[0], shares[1], usual_seconds(after, phase), total - step)


def _mean(windows: list[Window], phase: str) -> float:
    return sum(w.phases.get(phase, 0.0) for w in windows) / sum(w.steps for w in windows)


def usual_seconds(windows: list[Window], phase: str) -> float:
    """The time per step in the window that holds the middle step, in order of that time."""
    ordered = sorted((w.phases.get(phase, 0.0) / w.steps, w.steps) for w in windows)
    half = sum(steps for _, steps in ordered) / 2
    passed = itertools.accumulate(steps for _, steps in ordered)
    return next(level for (level, _), steps in zip(ordered, passed, strict=True) if steps >= half)


def _share(windows: list[Window], phase: str) -> float:
    return sum(w.phases.get(phase, 0.0) for w in windows) / (sum(w.seconds for w in windows) or 1)
