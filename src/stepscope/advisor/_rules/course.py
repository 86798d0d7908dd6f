"""Time that is no steady loss, and so calls for no change."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Rank, Run
from stepscope._wording import count, duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Finding
from stepscope.advisor._rules.steady import steady_seconds


def has_verdict(run: Run) -> bool:
    return run.typical.steps >= thresholds.MIN_STEPS


def not_enough_steps(run: Run) -> Iterator[Finding]:
    steps = run.typical.steps
    if not (has_verdict(run) or run.is_partial):
        yield Finding(
            "not_enough_steps",
            "info",
            "Not enough steps for a verdict",
            f"The {'loop' if run.is_one_loop else 'run'} has {count(steps, 'step')}: not enough "
            "steps to tell a slow loop from its warm-up.",
            f"Run at least {thresholds.MIN_STEPS} steps."
            if steps
            else "Nothing, if the job trains no model. If it does, its loop was not recognised: "
            "put each step in `with stepscope.step():`.",
        )


def spike(run: Run) -> Iterator[Finding]:
    rank = run.typical
    spikes = {phase: s for phase, s in rank.spikes.items() if phase not in names.PAUSES}
    phase = max(spikes, key=lambda phase: spikes[phase], default=None)
    if phase and _is_notable(rank, spikes[phase]) and not rank.stalls:
        step = round(rank.spike_steps.get(phase, 0))
        yield Finding(
            "spike",
            "info",
            "One step was far slower than the rest",
            f"Step {step:,} spent {duration(spikes[phase])} more in {phase} than any other step.",
            "Nothing, unless it happens again in a longer run.",
            seconds=spikes[phase],
        )


def warmup(run: Run) -> Iterator[Finding]:
    rank = run.typical
    extra = {
        phase: seconds - steady_seconds(rank, phase) * rank.warmup_steps / rank.steps
        for phase, seconds in rank.warmup.items()
    }
    if _is_notable(rank, seconds := sum(extra.values())):
        yield Finding(
            "warmup",
            "info",
            "The first steps were slow",
            f"The first {rank.warmup_steps} steps took {duration(seconds)} more than later ones, "
            f"mostly in {max(extra, key=lambda phase: extra[phase])}.",
            "Nothing: it is paid once, and the other findings leave it out.",
            seconds=seconds,
        )


def _is_notable(rank: Rank, seconds: float) -> bool:
    return seconds >= max(rank.seconds * thresholds.NOTABLE_SHARE, thresholds.NOTABLE_SECONDS)
