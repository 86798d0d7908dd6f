"""Constructs `Run` values, so that the advisor can be tested with no clock involved."""

from collections import Counter

from stepscope._run import Cpu, Rank, Run, Window

MODEL = {"forward": 0.003, "backward": 0.006, "optimizer": 0.001}  # 10 ms per step


def rank_of(steps, memory=None, **fields):
    """A rank whose steps spent these seconds in each phase, as the recorder would sum them up."""
    phases, warmup = (sum(map(Counter, part), Counter()) for part in (steps, steps[:3]))
    ordered = {p: sorted([0, 0, *(step.get(p, 0) for step in steps[3:])]) for p in phases}
    per_window = max(len(steps) // 40, 1)
    windows = [
        Window(
            first,
            len(steps[first : first + per_window]),
            dict(sum(map(Counter, steps[first : first + per_window]), Counter())),
            {process: used(first + per_window) for process, used in (memory or {}).items()},
        )
        for first in range(0, len(steps), per_window)
    ]
    seconds = phases.total()
    defaults = {
        "host": "node",
        "state": "finished",
        "steps": len(steps),
        "phases": dict(phases),
        "warmup_steps": min(len(steps), 3),
        "warmup": {p: s for p, s in warmup.items() if p not in ("checkpoint", "evaluation")},
        "spikes": {phase: times[-1] - times[-2] for phase, times in ordered.items()},
        "checkpoints": sum("checkpoint" in step for step in steps),
        "windows": tuple(windows),
        "cpu": Cpu(cores=8, process=seconds, host_busy=seconds, host_idle=7 * seconds),
    }
    return Rank(**defaults | fields)


def steady(count=200, **seconds):
    return [{**MODEL, **seconds}] * count


def run_of(*ranks):
    return Run("constructed", ranks)
