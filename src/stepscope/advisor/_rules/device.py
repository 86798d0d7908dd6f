"""What keeps an accelerator from working, or from working as fast as it can."""

from collections.abc import Iterator
from dataclasses import replace

from stepscope import _names as names
from stepscope._run import FunctionTime, Rank, Run
from stepscope._wording import count, duration, size
from stepscope.advisor._rules import loader_settings, thresholds
from stepscope.advisor._rules.culprits import Blame, blame
from stepscope.advisor._rules.finding import Action, Finding, Severity, severity_of
from stepscope.advisor._rules.modes import slows_python
from stepscope.advisor._rules.samples import not_arithmetic, scaled_samples, seconds_of
from stepscope.advisor._rules.steady import (
    is_serious,
    model_seconds,
    speedup_from,
    starved_seconds,
    steady_seconds,
    steady_total,
)

_HOSTS = (names.DATA, names.OTHER)  # the phases in which the device idles
_UNTIMED = " The device may have been busy meanwhile, so the loss can be smaller."
_HIDEABLE = ("input_bound", "host_overhead", "python_in_step", "garbage_collection", "checkpoint")


def within_knowledge(run: Run, finding: Finding) -> Finding:
    """By the host's clock, a line takes long if it waits for the device or hides behind it."""
    if run.typical.device.clock != names.HOST_CLOCK:
        return finding
    if finding.id in _HIDEABLE:
        severity: Severity = "info" if finding.severity == "info" else "warning"
        finding = replace(finding, evidence=finding.evidence + _UNTIMED, severity=severity)
    return replace(finding, speedup=None)


def host_sync(run: Run) -> Iterator[Finding]:
    """A host that never waited could do its own work while the device does its own."""
    rank = run.typical
    waits = [f for phase in names.MODEL_PHASES for f in _blocking(rank, phase)]
    idle = sum(steady_seconds(rank, phase) for phase in _HOSTS) + _launching(rank)
    seconds, total, found = min(seconds_of(waits), idle), steady_total(rank), _lines(waits)
    if _is_timed(rank) and found.culprit and _is_notable(rank, seconds):
        yield Finding(
            "host_sync",
            severity_of(seconds / total),
            "The host waits for the device, and then the device for the host",
            f"The host blocks on the device for {duration(seconds_of(waits) / rank.steps)} per "
            f"step, so it cannot queue work ahead. The device then has none for "
            f"{duration(idle / rank.steps)}, {idle / total:.0%} of the time.",
            "Remove every such wait from the step. Keep losses and metrics on the device, and read "
            "them only every so many steps. Copy batches from pinned memory, with "
            "non_blocking=True.",
            seconds=seconds,
            speedup=speedup_from(rank, seconds),
            culprit=found.culprit,
            breakdown=found.breakdown,
        )


def slow_copy(run: Run) -> Iterator[Finding]:
    rank = run.typical
    # A copy also waits for the kernels before it. Only the marks of a fetch part the two.
    loader = max(rank.loaders, key=lambda loader: loader.wait, default=None)
    between = [f for f in _blocking(rank, names.COMPUTE) if f.part == names.DEVICE_WAIT]
    copies = [function for function in between if function.work == names.COPY]
    seconds, total, found = seconds_of(copies), steady_total(rank), _lines(copies)
    if not (loader and rank.samples and _is_timed(rank) and _is_notable(rank, seconds)):
        return
    evidence = (
        f"Copies to the device take {duration(seconds / rank.steps)} per step, "
        f"{seconds / total:.0%} of the time."
    )
    advice = "Send fewer bytes, such as uint8 images, and convert them on the device."
    action = None
    if loader.settings.get(loader_settings.PINNED) == 0:
        action = loader_settings.action(loader, {loader_settings.PINNED: True})
        evidence += " The loader's batches are not in pinned memory, which is faster to copy from."
        change = f"Set {action} {loader_settings.place(loader)}, and copy with non_blocking=True."
        advice = f"{change} {advice}"
    else:
        advice += " Or copy the next batch from pinned memory on a stream of its own."
    yield Finding(
        "slow_copy",
        severity_of(seconds / total),
        "Copying batches to the device takes the time",
        evidence,
        advice,
        seconds=seconds,
        culprit=found.culprit,
        breakdown=found.breakdown,
        action=action,
    )


def small_kernels(run: Run) -> Iterator[Finding]:
    """How much of that time the kernels fill is not known, so neither is the gain."""
    rank = run.typical
    if not (_is_timed(rank) and _is_launch_bound(rank)):
        return
    seconds = _launching(rank)
    evidence = (
        f"For {duration(seconds / rank.steps)} per step, {seconds / steady_total(rank):.0%} of the "
        "time, the device ends the model's kernels as fast as the host launches them. The graph "
        f"has {rank.model.nodes:,} nodes."
    )
    # Other processes can only raise this figure.
    if (busy := rank.device.utilization) is not None and busy <= thresholds.LOW_UTILIZATION:
        evidence += f" Its driver saw a kernel running for only {busy:.0%} of the time."
    yield Finding(
        "small_kernels",
        "warning",
        "The device idles behind many small kernels",
        evidence,
        "This can change the results. Launch fewer kernels, with torch.compile's "
        'mode="reduce-overhead" or CUDA graphs, and with a fused optimizer. Or raise the batch '
        "size, which costs little until the device is busy.",
        seconds=seconds,
        action=Action({"compile": "reduce-overhead"}, "model"),
    )


def tensor_cores(run: Run) -> Iterator[Finding]:
    """It is only a note, since full precision may be wanted and the gain is not measured."""
    rank = run.typical
    working = _working(rank)
    if "float32_products" in rank.model.modes and working >= thresholds.DEVICE_BOUND_SHARE:
        yield Finding(
            "tensor_cores",
            "info",
            "Matrix products run in float32, without the tensor cores",
            f"The device works for {working:.0%} of the time, in float32. Its tensor cores "
            "multiply matrices faster in TF32 or bfloat16; by default only convolutions use them.",
            'This changes the results. Call torch.set_float32_matmul_precision("high"), or train '
            "under bfloat16 autocast.",
            culprit="float32 matrix products",
            action=Action({"tf32": True}, "process"),
        )


def unused_memory(run: Run) -> Iterator[Finding]:
    rank = run.typical
    used, limit = rank.device.memory_peak, rank.device.memory_limit
    is_model_bound = model_seconds(rank) >= steady_total(rank) * thresholds.DEVICE_BOUND_SHARE
    if (
        0 < used <= limit * thresholds.MEMORY_SLIVER
        and is_model_bound
        and rank.model.device != "cpu"
    ):
        batch = round(rank.samples / rank.steps)
        yield Finding(
            "unused_memory",
            "info",
            "The job uses a sliver of the device's memory",
            f"It has held at most {size(used)} of {size(limit)}.",
            "A larger batch may fit, and do more in the same time. Take it from any gradient "
            "accumulation first; beyond that it changes the results.",
            culprit=f"{count(batch, 'sample')} in a step" if batch else None,
        )


def _is_timed(rank: Rank) -> bool:
    is_serial = "launch_blocking" in rank.model.modes or slows_python(rank)
    return rank.device.clock == names.DEVICE_CLOCK and rank.model.device != "cpu" and not is_serial


def _is_notable(rank: Rank, seconds: float) -> bool:
    return is_serious(rank, seconds, thresholds.WARNING_SHARE, thresholds.MIN_SECONDS_PER_STEP)


def _blocking(rank: Rank, phase: str) -> list[FunctionTime]:
    return [f for f in scaled_samples(rank, phase) if f.work in names.BLOCKING]


def _lines(waits: list[FunctionTime]) -> Blame:
    return blame(replace(function, work="") for function in waits)


def _starved(rank: Rank, phase: str) -> float:
    """The device also ends a phase level with a host that has waited for it."""
    seconds = min(starved_seconds(rank, phase), steady_seconds(rank, phase))
    return max(seconds - seconds_of(_blocking(rank, phase)), 0.0)


def _launching(rank: Rank) -> float:
    """Without the job's other work in those phases, which has a finding of its own."""
    return sum(
        max(_starved(rank, phase) - seconds_of(not_arithmetic(scaled_samples(rank, phase))), 0.0)
        for phase in names.MODEL_PHASES
    )


def _is_launch_bound(rank: Rank) -> bool:
    """A wait that no stack shows can hide in a forward pass, so the backward pass must agree."""
    backward = steady_seconds(rank, names.BACKWARD)
    longest = rank.steps * rank.model.nodes * thresholds.LAUNCH_SECONDS_PER_NODE
    return (
        0 < backward <= longest
        and _starved(rank, names.BACKWARD) >= backward * thresholds.STARVED_BACKWARD_SHARE
        and is_serious(rank, _launching(rank), thresholds.LAUNCH_BOUND_SHARE)
    )


def _working(rank: Rank) -> float:
    """The share of the time in which the device sets the pace."""
    seconds = sum(steady_seconds(rank, p) - _starved(rank, p) for p in names.MODEL_PHASES)
    return seconds / steady_total(rank) if _is_timed(rank) else 0.0
