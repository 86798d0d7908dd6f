"""Proposals as plain sentences with the measured figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from stepscope._profile import Cluster, Profile
from stepscope._readers.mindspore import ProfileFolder, Warn, log_warning
from stepscope.advisor._proposers import rules
from stepscope.advisor._proposers.parallel import parallel

_MEAN_INTERVAL = {"mode": "proc", "proc_name": "iteration_interval", "step_id": 0}
_OPTIONS = {"step_trace": {"iter_interval": {"filter_condition": _MEAN_INTERVAL}}}

_Sentences = Iterator[tuple[str, str, str]]  # id, evidence, advice

_QUEUE_ADVICE = {
    "data_process": (
        "Data processing does not keep up with training. Speed up the input pipeline, or give its "
        "slowest operator more workers."
    ),
    "device_queue_op,data_transmission": (
        "Batches are ready on the host but reach the device late. Speed up the transfer, for "
        "example by sending smaller data types."
    ),
}
_OPERATOR_ADVICE = {
    "dataset_op": "Tune num_parallel_workers of the source {}.",
    "generator_op": (
        "Tune num_parallel_workers of {}, speed up its Python code or store the data in a format "
        "that is faster to read."
    ),
    "map_op": "Tune num_parallel_workers of {}, or speed up the Python function that it calls.",
    "batch_op": "Raise the prefetch size for {}.",
}
_COMMUNICATION = "Communication that no computation overlaps takes {val:g}% of a step"
_CLUSTER = {
    "step_interval": (
        "Rank {rank_id} waits {val:g} ms for its input each step, {percent:g}% above the mean.",
        "Check the input pipeline and the host of rank {rank_id}: the other ranks wait for it.",
    ),
    "flops_per_second": (
        "Rank {rank_id} computes at {val:g} GFLOPS, {percent:g}% below the mean.",
        "Check whether the device of rank {rank_id} is shared, throttled or faulty.",
    ),
    "cluster_link": (
        "The {link_type} link from rank {src_rank} to rank {des_rank} has a bandwidth of {val:g}, "
        "{percent:g}% below the mean of its type.",
        "Check the connection between ranks {src_rank} and {des_rank}.",
    ),
    "data_parallel_communication_rate": (
        _COMMUNICATION + " (the limit is {threshold:g}%).",
        "Tune how gradients are grouped for all-reduce, so that it overlaps the backward pass.",
    ),
    "model_parallel_communication_rate": (
        _COMMUNICATION + " (the limit is {threshold:g}%).",
        "Shard the operators so that fewer tensors move between devices.",
    ),
    "pipeline_parallel_between_stage": (
        "Receiving from other stages takes {val:g}% of a step (the limit is {threshold:g}%).",
        "Balance the stages, or use more micro-batches.",
    ),
    "pipeline_parallel_within_stage": (
        "Collective communication takes {val:g}% of a step in stage {stage} (the limit is "
        "{threshold:g}%).",
        "Shard the operators of stage {stage} so that fewer tensors move between its devices.",
    ),
    "pipeline_parallel_flops": (
        "Stage {stage} does {percent:g}% more computation than the mean of the stages.",
        "Move layers from stage {stage} to the other stages.",
    ),
}


@dataclass(frozen=True)
class Advice:
    id: str  # the proposal's key
    device: str | None  # None for the cluster as a whole
    evidence: str
    advice: str


def advice_for(folder: Path, warn: Warn = log_warning) -> list[Advice]:
    """Advice for each device of a MindSpore profile folder, then for its cluster.

    `warn` is called once for each file that is damaged or missing.
    Keys that name no problem are left out.
    """
    warnings: list[str] = []
    reader = ProfileFolder(folder, warnings.append)
    reader.warn_of_a_missing_device()
    advice = []
    for device in reader.devices():
        profile = reader.read(device, ("intervals", "queues", "operators"))
        sentences = (*_interval(profile), *_queues(profile), *_operators(profile))
        advice += [Advice(key, device, *text) for key, *text in sentences]
    advice += [Advice(key, None, *text) for key, *text in _cluster(reader.cluster())]
    for warning in dict.fromkeys(warnings):
        warn(warning)
    return advice


def _interval(profile: Profile) -> _Sentences:
    for key in rules.step_trace(profile, _OPTIONS):
        yield (
            key,
            f"A step waits {profile.intervals.mean_ms:g} ms for its input on average (the limit "
            f"is {rules.INTERVAL_LIMIT} ms).",
            "Speed up the input pipeline, and any other work between steps.",
        )


def _queues(profile: Profile) -> _Sentences:
    proposal = rules.minddata(profile, {})
    for parts in proposal.get("minddata_warning_op", ()):
        empty, samples, full, _ = proposal["minddata_device_queue"]
        evidence = f"The host queue was empty for {empty} of {samples} batches and full for {full}."
        if device := proposal.get("minddata_get_next_queue"):
            evidence += f" The device's queue was empty for {device[0]} of {device[1]}."
        yield "minddata_warning_op", evidence, _QUEUE_ADVICE[parts]
    for busy in proposal.get("minddata_cpu_utilization", ()):
        yield (
            "minddata_cpu_utilization",
            f"The machine's CPUs were {busy}% busy (the limit is {rules.BUSY_LIMIT_PERCENT}%).",
            "Too little CPU is left for data processing. Stop other work on the machine, make the "
            "pipeline cheaper or use more cores.",
        )


def _operators(profile: Profile) -> _Sentences:
    proposal = rules.minddata_pipeline(profile, {})
    if not proposal:
        return
    usage = {op.id: op.usage for op in profile.operators}
    evidence = []
    for op in rules.bottlenecks(profile.operators):
        queues = [f"its output queue is {op.usage:.0%} full"] if op.parent is not None else []
        if op.children:
            least = min(usage[child] for child in op.children)
            queues.append(f"its input queues are at least {least:.0%} full")
        figures = f": on average {' and '.join(queues)}" if queues else ""
        evidence.append(f"{op.name} may be the input pipeline's bottleneck{figures}.")
    advice = [
        text.format(names.replace("/", ", "))
        for key, text in _OPERATOR_ADVICE.items()
        for names in proposal.get(f"minddata_pipeline-{key}", ())
    ]
    yield (
        "minddata_pipeline-general",
        " ".join(evidence),
        " ".join(advice) or "Speed up that part of the pipeline, or give it more workers.",
    )


def _cluster(cluster: Cluster) -> _Sentences:
    proposal = parallel(Profile(cluster=cluster), {})
    proposal.update(proposal.pop("parallel_strategy", {}))
    for key, value in proposal.items():
        evidence, advice = _CLUSTER[key]
        for figures in value if isinstance(value, list) else [value]:
            yield key, evidence.format(**figures), advice.format(**figures)
