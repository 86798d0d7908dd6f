"""What it cost that a run broke off and was started again."""

import itertools
from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import UNTOLD, Attempt, Run
from stepscope._wording import count, duration
from stepscope.advisor._rules.finding import Finding, severity_of

_ADVICE = {
    names.DOWN: "Find why it broke off, and have the launcher or the scheduler restart it at once.",
    names.STARTUP: "Find why it broke off. A shorter start-up makes each restart cheaper.",
    names.REDONE: "Find why it broke off. More frequent checkpoints leave less to do again.",
}


def restarts(run: Run) -> Iterator[Finding]:
    """A start after a clean end was meant, and lost nothing."""
    pairs = [pair for pair in itertools.pairwise(run.attempts) if _broke_off(*pair)]
    if not pairs or run.is_one_loop:  # it is said of the whole run
        return
    lost = {
        names.DOWN: sum(later.parts[names.DOWN] for _, later in pairs),
        names.STARTUP: sum(later.parts[names.STARTUP] for _, later in pairs),
        names.REDONE: sum(later.redone_seconds for _, later in pairs),
    }
    redone = [later.redone_steps for _, later in pairs]
    evidence = (
        f"It broke off {'once' if len(pairs) == 1 else count(len(pairs), 'time')} "
        f"({', '.join(dict.fromkeys(broken.state for broken, _ in pairs))}). "
        f"It was down for {duration(lost[names.DOWN])}, and took "
        f"{duration(lost[names.STARTUP])} to start again. "
    )
    if steps := sum(filter(None, redone)):
        evidence += f"It did {count(steps, 'step')} again, in {duration(lost[names.REDONE])}. "
    if None in redone:
        evidence += "With no finished checkpoint seen, the steps done again are not known."
    seconds = sum(lost.values())
    yield Finding(
        "restarts",
        severity_of(seconds / (sum(run.goodput_parts.values()) or 1)),
        "The job broke off and was restarted",
        evidence.strip(),
        _ADVICE[max(lost, key=lost.__getitem__)],
        seconds=seconds,
    )


def _broke_off(attempt: Attempt, later: Attempt) -> bool:
    """Of one that may have finished, only work done again tells."""
    return bool(later.redone_steps) if attempt.state == UNTOLD else attempt.state != names.FINISHED


def time_lost(findings: list[Finding]) -> float:
    """The least that a run lost: findings may share a loss, so each loop's largest counts."""
    largest: dict[object, float] = {}
    for finding in findings:
        if finding.severity != "info":
            part = finding.id if finding.id == "restarts" else finding.loop
            largest[part] = max(largest.get(part, 0.0), finding.seconds or 0.0)
    return sum(largest.values())
