"""What a rule returns."""

from dataclasses import dataclass
from typing import Literal

from stepscope._run import Loop, Rank
from stepscope.advisor._rules import thresholds

Severity = Literal["info", "warning", "critical"]


@dataclass(frozen=True)
class Action:
    """A remedy that is a change of settings. The advice is worded from it."""

    settings: dict[str, int | str]
    target: str  # the name of a loader or a stage

    def __str__(self) -> str:
        return " and ".join(f"{name}={value}" for name, value in self.settings.items())


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    title: str
    evidence: str
    advice: str
    seconds: float | None = None  # lost
    speedup: float | None = None  # of the whole run, from following the advice
    rank: int | None = None
    culprit: str | None = None
    breakdown: tuple[tuple[str, float], ...] = ()  # where the time goes, as shares
    action: Action | None = None
    loop: Loop | None = None  # which of several, unless it is about them all


def severity_of(share: float) -> Severity:
    return "critical" if share >= thresholds.CRITICAL_SHARE else "warning"


def speedup_from(rank: Rank, saved: float) -> float:
    return rank.seconds / max(rank.seconds - saved, rank.seconds / 100)
