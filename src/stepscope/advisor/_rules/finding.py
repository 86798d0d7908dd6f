"""What a rule returns."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from stepscope._run import Loop
from stepscope.advisor._rules import thresholds

Severity = Literal["info", "warning", "critical"]

NUMERICS = frozenset(("fused", "autocast", "tf32", "channels_last", "compile"))
_TUNED = (
    *("num_workers", "persistent_workers", "workers", "use_multiprocessing"),
    *("num_threads", "gc_freeze", "detect_anomaly", "run_eagerly", "pin_memory", *NUMERICS),
)


@dataclass(frozen=True)
class Action:
    """A remedy that is a change of settings. The advice is worded from it."""

    settings: dict[str, int | str]
    target: str  # the name of a loader or a stage

    def __str__(self) -> str:
        return " and ".join(f"{name}={value}" for name, value in self.settings.items())

    @property
    def changes_results(self) -> bool:
        return not NUMERICS.isdisjoint(self.settings)

    @property
    def can_be_tried(self) -> bool:
        """By `stepscope tune`."""
        return all(name.removeprefix("dataloader_") in _TUNED for name in self.settings)


class Remedy(NamedTuple):
    evidence: str
    advice: str
    saved: float | None
    action: Action | None = None
    blames_code: bool = True
    is_modelled: bool = False  # `saved` is what the action saves, and no upper bound


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    title: str
    evidence: str
    advice: str
    seconds: float | None = None  # lost
    speedup: float | None = None  # by the advice: of the steady loop, unless the loss is one-off
    rank: int | None = None
    culprit: str | None = None
    breakdown: tuple[tuple[str, float], ...] = ()  # where the time goes, as shares
    action: Action | None = None
    loop: Loop | None = None  # which of several, unless it is about them all
    at_most: bool = True  # the speed-up is that of removing the whole cost


def severity_of(share: float) -> Severity:
    return "critical" if share >= thresholds.CRITICAL_SHARE else "warning"


def speedup_of(total: float, saved: float) -> float:
    return total / max(total - saved, total / 100) if total else 1.0


def within_gain(finding: Finding) -> Finding:
    """With no more severity than following its advice is worth."""
    if finding.speedup is None or finding.speedup >= thresholds.CRITICAL_SPEEDUP:
        return finding
    is_worth_it = finding.speedup >= thresholds.WARNING_SPEEDUP and finding.severity != "info"
    return replace(finding, severity="warning" if is_worth_it else "info")
