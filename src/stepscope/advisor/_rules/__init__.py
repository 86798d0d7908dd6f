"""The advisor for stepscope's own runs. A rule is a function from a `Run` to findings."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from stepscope import _names as names
from stepscope._run import Run
from stepscope.advisor._rules import device
from stepscope.advisor._rules.course import has_verdict, not_enough_steps, spike, warmup
from stepscope.advisor._rules.evaluation import evaluation
from stepscope.advisor._rules.failures import out_of_memory, stall
from stepscope.advisor._rules.finding import Finding, within_gain
from stepscope.advisor._rules.fixed_costs import short_calls, small_batches
from stepscope.advisor._rules.garbage import garbage_collection
from stepscope.advisor._rules.host import checkpoint, cpu_saturated, host_overhead, recompilation
from stepscope.advisor._rules.inputs import input_bound
from stepscope.advisor._rules.memory import memory_growth, memory_growth_over_loops
from stepscope.advisor._rules.model import slow_backward, slow_optimizer, unused_gradients
from stepscope.advisor._rules.modes import slow_mode
from stepscope.advisor._rules.padding import padding
from stepscope.advisor._rules.python import python_in_step
from stepscope.advisor._rules.ranks import communication, straggler
from stepscope.advisor._rules.restarts import restarts
from stepscope.advisor._rules.restarts import time_lost as time_lost
from stepscope.advisor._rules.slowdown import slowdown
from stepscope.advisor._rules.startup import slow_start, unrolled_loop
from stepscope.advisor._rules.workers import worker_startup

Rule = Callable[[Run], Iterable[Finding]]

OF_THE_PROCESS: tuple[Rule, ...] = (slow_start, short_calls, restarts)  # not of one of its loops
FOR_ANY_RUN: tuple[Rule, ...] = (stall, out_of_memory, not_enough_steps, slow_mode, *OF_THE_PROCESS)
FOR_ENOUGH_STEPS: tuple[Rule, ...] = (
    input_bound,
    worker_startup,
    host_overhead,
    python_in_step,
    slow_backward,
    slow_optimizer,
    unused_gradients,
    slowdown,
    garbage_collection,
    evaluation,
    padding,
    device.host_sync,
    device.slow_copy,
    device.small_kernels,
    device.tensor_cores,
    device.unused_memory,
    small_batches,
    unrolled_loop,
    checkpoint,
    recompilation,
    straggler,
    communication,
    memory_growth,
    cpu_saturated,
    spike,
    warmup,
)
_FIRST = ("stall", "out_of_memory", "slowdown", "slow_mode")
# Findings that may only repeat another's loss: any with these ids, or one with the same culprit.
_EXPLAINED_BY: dict[str, Collection[str]] = {
    "slow_backward": {"python_in_step"},
    "slow_optimizer": {"python_in_step"},
    "small_kernels": {"python_in_step"},
    "small_batches": {"small_kernels"},
    "warmup": {"unrolled_loop", "slow_start"},
    **dict.fromkeys(
        ("input_bound", "host_overhead", "evaluation", "slow_start"), frozenset(["short_calls"])
    ),
}
_MAY_REPEAT = {"host_overhead": {"python_in_step", "slowdown"}, "python_in_step": {"slowdown"}}


def advise(run: Run) -> list[Finding]:
    """The findings of all loops, most important first."""
    if not run.loops:
        rules = FOR_ANY_RUN + FOR_ENOUGH_STEPS * has_verdict(run)
        found = list(_apply(rules, run))
        return sorted((f for f in found if not _is_echo(f, found)), key=_importance)
    # That a loop is too short is said here only once, and only if all are.
    told = None if any(map(has_verdict, run.loops)) else run.loops[-1]
    findings = [
        replace(finding, loop=loop.loop)
        for loop in reversed(run.loops)
        for finding in advise(loop)
        if finding.id != "not_enough_steps" or loop is told
    ]
    if has_verdict(run) and all(f.id != "memory_growth" or f.severity == "info" for f in findings):
        findings += memory_growth_over_loops(run)
    findings += _apply(OF_THE_PROCESS, run)
    return sorted(
        (f for f in findings if not _is_echo(f, [o for o in findings if o.loop is None])),
        key=_importance,
    )


def findings_of(loop: Run, findings: list[Finding]) -> list[Finding]:
    """One loop's own, out of those of a run with several."""
    own = [f for f in findings if f.loop == loop.loop and f.id != "not_enough_steps"]
    return own + [replace(finding, loop=loop.loop) for finding in not_enough_steps(loop)]


def _apply(rules: Iterable[Rule], run: Run) -> Iterator[Finding]:
    return (device.within_knowledge(run, within_gain(f)) for rule in rules for f in rule(run))


def _is_echo(finding: Finding, findings: list[Finding]) -> bool:
    def function(of: Finding) -> str:
        return (of.culprit or "").partition(":")[0]

    return any(
        (
            other.id in _EXPLAINED_BY.get(finding.id, ())
            and (other.seconds or 0) >= (finding.seconds or 0) / 2
        )
        or (other.id in _MAY_REPEAT.get(finding.id, ()) and function(other) == function(finding))
        for other in findings
        if other.severity != "info"
    )


def _importance(finding: Finding) -> tuple[int, bool, float]:
    level = names.SEVERITIES.index(finding.severity)
    return -level, finding.id not in _FIRST, -(finding.seconds or 0.0)
