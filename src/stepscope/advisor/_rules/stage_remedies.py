"""What to do about a wait for a pipeline's stage."""

import dataclasses
import math

from stepscope import _names as names
from stepscope._run import Loader, Rank, Stage
from stepscope._wording import duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import Blame
from stepscope.advisor._rules.finding import Action, Remedy
from stepscope.advisor._rules.steady import steady_total

_STAGE_CLAUSES = {
    "num_parallel_calls": " num_parallel_calls={}",
    "prefetch": ", and end the pipeline with prefetch({})",
    "private_threadpool_size": ". Set threading.private_threadpool_size={} in its tf.data.Options",
}


def stages_of(rank: Rank, loader: Loader) -> Rank:
    """Without other pipelines' stages, where stages are named after their loader."""
    own = tuple(stage for stage in rank.stages if stage.name.startswith(f"{loader.name}::"))
    return dataclasses.replace(rank, stages=own or rank.stages)


def slowest_stage(rank: Rank) -> Stage:
    return max(rank.stages, key=lambda stage: stage.seconds / stage.parallelism)


def for_stages(rank: Rank, wait: float, found: Blame) -> Remedy:
    stage = slowest_stage(rank)
    name, rest = stage.code.name or stage.name, steady_total(rank) - wait
    prefetches = any(other.buffer for other in rank.stages)
    calls = (
        "one call at a time"
        if stage.parallelism == 1
        else f"{stage.parallelism:.0f} calls at a time"
    )
    evidence = (
        f"The stage {stage.name} takes {duration(stage.seconds / max(stage.elements, 1))} per "
        f"element, {calls}{'' if prefetches else ', and nothing is prefetched'}."
    )
    prefetch: dict[str, int | str] = {} if prefetches else {"prefetch": "AUTOTUNE"}

    def remedy(opening: str, settings: dict[str, int | str], saved: float) -> Remedy:
        clauses = "".join(_STAGE_CLAUSES[key].format(value) for key, value in settings.items())
        action = Action(settings, stage.name) if settings else None
        is_modelled = "num_parallel_calls" in settings
        return Remedy(evidence, f"{opening}{clauses}.", saved, action, is_modelled=is_modelled)

    # Where a stage's own CPU time is not known, the whole process's is an upper bound.
    while_waiting = rank.cpu.process - max(rank.seconds - wait, rest)
    on_core = while_waiting if stage.on_core is None else stage.on_core
    waits = on_core < stage.seconds * thresholds.WAITING_BELOW
    if waits and "Map" in stage.name:
        wanted = min(
            math.ceil(stage.seconds / rest * thresholds.HEADROOM), 4 * thresholds.MAX_WORKERS
        )
        # tf.data runs the calls on a pool with a thread per core, however many are asked for.
        needs_pool = stage.name.startswith(names.TF_DATA) and wanted > rank.cpu.cores > 0
        if wanted > stage.parallelism or needs_pool:
            wanted = max(wanted, round(stage.parallelism))
            left = max(
                stage.seconds / wanted,
                sum(s.seconds / s.parallelism for s in rank.stages if s is not stage),
            )
            pool = {"private_threadpool_size": wanted} if needs_pool else {}
            settings = {"num_parallel_calls": wanted, **prefetch, **pool}
            return remedy(f"Give the map of {name}", settings, wait - max(left - rest, 0.0))
    # A stage that takes longer than the loop waits already works ahead, as a parallel one does.
    overlaps = stage.seconds / stage.parallelism > wait * thresholds.HEADROOM
    if waits and not (prefetches or overlaps) and min(wait, rest) >= thresholds.GOOD_ENOUGH * wait:
        advice = f"End the pipeline with prefetch({prefetch['prefetch']})."
        action = Action(prefetch, stage.name)
        return Remedy(evidence, advice, min(wait, rest), action, is_modelled=True)
    cheaper = f"Make {name} cheaper, or, if it draws no random numbers, cache its result"
    return remedy(cheaper, prefetch, min(wait, stage.seconds / stage.parallelism))
