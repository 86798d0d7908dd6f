"""What to do about a wait for a loader. What would change the samples is said first."""

import sys

from stepscope import _names as names
from stepscope._run import Loader, Rank
from stepscope._wording import count, duration
from stepscope.advisor._rules import capacity, loader_settings, thresholds
from stepscope.advisor._rules.culprits import Blame
from stepscope.advisor._rules.finding import Action, Remedy
from stepscope.advisor._rules.loader_settings import PERSISTENT, PREFETCH, WORKERS
from stepscope.advisor._rules.steady import steady_total

_HIDDEN_CORES = "threads that run through the wait hide whether a core is free"
# These only hand rows over.
_TABLES = ("TensorDataset.", "IterableDataset.__iter__", "default_collate")
_OTHER_NUMBERS = "This changes the random augmentations."
_OTHER_ORDER = "This changes the order of the samples."
STALE_COPIES = "Persistent workers miss what is changed in the dataset between epochs."


def for_loader(rank: Rank, loader: Loader, wait: float, found: Blame) -> Remedy:
    if loader.sampler_share >= thresholds.SAMPLER_SHARE:
        return _for_sampler(loader, wait, found)
    if WORKERS not in loader.settings:
        return _for_unknown_source(wait, found)
    wait *= 1 - loader.sampler_share
    return (_with_workers if loader.workers else _without_workers)(rank, loader, wait, found)


def for_prefetched_source(wait: float, found: Blame) -> Remedy:
    return Remedy(
        "They are already made ahead, but more slowly than the loop uses them.",
        f"{_cheaper(found)} More threads or processes to make them may help too, but can change "
        "their order.",
        _removed(wait, found),
    )


def in_memory(loader: Loader) -> bool:
    return bool(loader.settings.get("in_memory"))


def computes(loader: Loader) -> bool:
    """Rather than waits, as for a disk."""
    return _on_core(loader) >= thresholds.WAITING_BELOW


def _for_unknown_source(wait: float, found: Blame) -> Remedy:
    what = found.short_name or "the work"
    return Remedy(
        "They are made between the steps.",
        "Random sampling will draw other numbers, and a stream must first be split among any "
        "workers. Then prefetch the batches, in a DataLoader's workers or in threads that fill a "
        f"queue. If {what} computes and no core is free, make it cheaper instead.",
        _removed(wait, found),
    )


def _for_sampler(loader: Loader, wait: float, found: Blame) -> Remedy:
    is_weighted = found.short_name.startswith("WeightedRandomSampler")
    example = ", as with replacement=True or with fewer weights" * is_weighted
    return Remedy(
        f"{loader.sampler_share:.0%} of that is the sampler, which runs in the training process, "
        "so no worker can take it over.",
        f"This changes which samples are drawn. Draw them more cheaply{example}, or draw the "
        "indices for many epochs at once.",
        wait * loader.sampler_share,
    )


def _without_workers(rank: Rank, loader: Loader, wait: float, found: Blame) -> Remedy:
    on_core, setting = _on_core(loader), loader_settings.name(loader, WORKERS)
    # Under TensorFlow, one thread already makes a PyDataset's batches ahead.
    is_keras = loader.maker == "keras"
    work = max(wait, loader.work.seconds if is_keras else _work_beside_device(rank, loader))
    workers, saved = capacity.best_workers(rank, wait, work, on_core, True, _most_workers(loader))
    action, more = _more_workers(loader, max(workers, 2) if is_keras else workers)
    evidence = f"The loader has {setting}={int(is_keras)}, so batches are made "
    evidence += "one at a time" if is_keras else "between the steps"
    if not computes(loader):
        evidence += f"; {1 - on_core:.0%} of that is waiting, as for a disk or a network."
        remedy = _too_few_shards(rank, loader, wait, work, evidence)
        return remedy or Remedy(evidence, more, saved, action, is_modelled=True)
    if remedy := _whole_batches(rank, loader, wait, found):
        return remedy
    free = capacity.free_cores(rank, wait, wait * on_core)
    evidence += f"; they are CPU work, and {_free_phrase(free)}."
    if free and saved >= thresholds.GOOD_ENOUGH * wait * found.share:
        return Remedy(evidence, more, saved, action, is_modelled=True)
    without_gain = {None: "may help too", 0: _without_free_core(rank, saved)}
    workers_help = without_gain.get(free, "would help less")
    advice = f"{_cheaper(found)} {_on_more(loader, setting, workers_help)}"
    return Remedy(evidence, advice, _removed(wait, found))


def _without_free_core(rank: Rank, saved: float) -> str:
    """What more workers do. A model that takes every core still leaves some idle while it waits."""
    if saved >= steady_total(rank) * thresholds.WARNING_SHARE:
        return "may help too, since cores are idle during the wait; `stepscope tune` measures that"
    return "would only compete with training for the cores"


def _work_beside_device(rank: Rank, loader: Loader) -> float:
    """A device works while the host loads, so the wait is only a part of the loader's work."""
    if rank.device.clock != names.DEVICE_CLOCK:
        return 0.0
    batch = loader.settings.get("batch_size")
    batches = rank.samples / batch if batch else rank.steps
    return min(loader.work.seconds / max(loader.work.batches, 1) * batches, steady_total(rank))


def _with_workers(rank: Rank, loader: Loader, wait: float, found: Blame) -> Remedy:
    total, have, setting = steady_total(rank), loader.workers, loader_settings.name(loader, WORKERS)
    per_batch = loader.work.seconds / max(loader.work.batches, 1)
    work, on_core = per_batch * (loader.work.batches + loader.starting.batches), _on_core(loader)
    active = min(int(loader.settings.get("active_workers") or have), _most_workers(loader))
    evidence = f"The loader has {setting}={have}, and a batch takes a worker {duration(per_batch)}"
    if not work:
        return Remedy("", f"{_cheaper(found)} {_on_more(loader, setting, 'may help too')}", None)
    if in_memory(loader) and (remedy := _whole_batches(rank, loader, wait, found)):
        return remedy
    if work / active < total * thresholds.WORKERS_IDLE_BELOW:
        return _with_idle_workers(loader, evidence)
    if active < have:
        _, saved = capacity.best_workers(rank, wait, work, on_core, False, have)
        if saved >= thresholds.GOOD_ENOUGH * wait * (1 - active / have):
            does = "does" if active == 1 else "do"
            evidence += f". Only {active} of the {have} workers {does} the work; the rest get none."
            return Remedy(evidence, _more_shards(have), saved, is_modelled=True)
    workers, saved = capacity.best_workers(rank, wait, work, on_core, False, _most_workers(loader))
    action, more = _more_workers(loader, workers)
    workers_help = "would not help"
    if not computes(loader):
        evidence += f"; {1 - on_core:.0%} of that is waiting, as for a disk or a network."
        if workers > have:
            return Remedy(evidence, more, saved, action, is_modelled=True)
        if remedy := _too_few_shards(rank, loader, wait, work, evidence):
            return remedy
    elif (free := capacity.free_cores(rank, wait, 0.0, work * on_core)) is None:
        evidence += f" of CPU work; {_HIDDEN_CORES}."
        workers_help = "may help too"
    else:
        evidence += f" of CPU work; {'more cores are' if free > have else 'no other core is'} free."
        if free > have:
            if workers > have and saved >= thresholds.GOOD_ENOUGH * wait * (1 - have / workers):
                return Remedy(evidence, more, saved, action, is_modelled=True)
            workers_help = "would help little"
        elif workers > have:
            workers_help = _without_free_core(rank, saved)
    # Workers that have less to do also give the training thread its core back.
    rest = total - wait - min(rank.cpu.wait, (total - wait) / 2) * found.share
    rest += capacity.receiving(rank, wait)
    saved = max(total - max(rest, work * (1 - found.share) / active), 0.0)
    advice = f"{_cheaper(found)} {_on_more(loader, 'workers', workers_help)}"
    return Remedy(evidence, advice, saved if found.culprit else None)


def _more_workers(loader: Loader, workers: int) -> tuple[Action | None, str]:
    """No action where that alone would repeat the samples."""
    settings = loader_settings.for_workers(loader, workers, need_processes=computes(loader))
    action, place = loader_settings.action(loader, settings), loader_settings.place(loader)
    setting = loader_settings.name(loader, WORKERS)
    change = f"Set {action} {place}."
    if loader.workers and len(settings) == 1:
        where = f" {place}" if loader.maker else ""
        change = f"Raise {setting} from {loader.workers} to {workers}{where}."
    if any(PERSISTENT in own for own in action.settings):
        change = f"{STALE_COPIES} {change}"
    if loader.maker == "keras":
        return action, f"Its __getitem__ will run side by side. {_OTHER_NUMBERS} {change}"
    if not loader.settings.get("stream"):
        return action, f"{_OTHER_NUMBERS} {change}"
    if not loader.settings.get("split"):
        return None, (
            "First split it among the workers, with get_worker_info(): each one runs the whole of "
            "an IterableDataset, so every sample would be trained on several times. Splitting "
            f"changes the order of the samples, and needs a shard for each worker. {change}"
        )
    if shards := int(loader.settings.get("shards", 0)):
        how = f"The library will split it among the workers by its {count(shards, 'shard')}."
        how += " More shards would allow more workers." * (workers == shards)
    else:
        how = (
            "Check that its code will split it among the workers, with a shard for each, or every "
            "sample will be trained on several times."
        )
    return action, f"{how} {_OTHER_ORDER} {change}"


def _too_few_shards(
    rank: Rank, loader: Loader, wait: float, work: float, evidence: str
) -> Remedy | None:
    """For work that mostly waits, where the shards allow no further worker."""
    shards = int(loader.settings.get("shards", 0))
    wanted, saved = capacity.best_workers(
        rank, wait, work, _on_core(loader), not loader.workers, sys.maxsize
    )
    if not 0 < shards <= max(loader.workers, 1) or wanted <= shards:
        return None
    evidence += f" The dataset has {count(shards, 'shard')}, and a worker needs one of its own."
    return Remedy(evidence, _more_shards(wanted), saved, is_modelled=True)


def _more_shards(least: int) -> str:
    return (
        f"{_OTHER_ORDER} Split it among the workers: store the data in at least {least} shards, "
        "and have each worker read its own. Use no more workers than shards."
    )


def _most_workers(loader: Loader) -> int:
    return int(loader.settings.get("shards") or sys.maxsize)


def _on_more(loader: Loader, workers: str, effect: str) -> str:
    if loader.settings.get("stream"):
        return f"If you split it among the workers, more {workers} {effect}."
    return f"More {workers} {effect}."


def _whole_batches(rank: Rank, loader: Loader, wait: float, found: Blame) -> Remedy | None:
    """Where a row needs no work, the cost is in fetching and joining rows one by one."""
    batch = loader.settings.get("batch_size", 0)
    per_sample = wait / max(rank.samples, 1)
    is_table = found.short_name.startswith(_TABLES)
    most = thresholds.TABLE_SECONDS_PER_SAMPLE if is_table else thresholds.BARE_SECONDS_PER_SAMPLE
    if in_memory(loader) and batch > 1 and (is_table or not found.culprit or per_sample <= most):
        advice = "index the tensors with a batch's indices at once, with no workers, or "
    elif batch >= thresholds.LARGE_BATCH and per_sample <= most:
        advice = "slice the arrays yourself, use the dataset's own iter(batch_size), or "
    else:
        return None
    return Remedy(
        f"It fetches {batch:,.0f} rows one at a time, in {duration(per_sample)} each.",
        f"Fetch whole batches: {advice}give the DataLoader a BatchSampler as its sampler, with "
        "batch_size=None.",
        wait,
    )


def _with_idle_workers(loader: Loader, evidence: str) -> Remedy:
    empty = loader.queue.counts[0] / loader.queue.total if loader.queue.total else 0.0
    if empty > 0.5:
        advice = "The time goes into passing batches on. Return fewer or smaller tensors in each."
    else:
        advice = (
            f"Either a few batches are very slow (raise {loader_settings.name(loader, PREFETCH)}), "
            "or receiving one is (return fewer, smaller tensors)."
        )
    return Remedy(f"{evidence}, so the workers are mostly idle.", advice, None, blames_code=False)


def _free_phrase(free: int | None) -> str:
    phrases = {None: _HIDDEN_CORES, 0: "no core is free while the model runs", 1: "1 core is free"}
    return phrases.get(free, f"{free} cores are free")


def _on_core(loader: Loader) -> float:
    return loader.work.on_core / loader.work.seconds if loader.work.seconds else 1.0


def _cheaper(found: Blame) -> str:
    what = found.short_name or "the work for each sample"
    if not found.is_librarys:
        return f"Make {what} cheaper or, if it draws no random numbers, store its results once."
    if "collat" in what.lower():
        return (
            f"Give {what} rows that are tensors of one shape already, or pass a collate function "
            "of your own that stacks whole arrays."
        )
    return (
        f"{what} is the library's. Give it less to do, such as smaller or ready-made items, or, if "
        "it draws no random numbers, store its results once."
    )


def _removed(wait: float, found: Blame) -> float | None:
    return wait * found.share if found.culprit else None
