"""A slow mode that was left on."""

from collections.abc import Iterator
from typing import NamedTuple

from stepscope import _names as names
from stepscope._run import Rank, Run
from stepscope._wording import count, duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import blame
from stepscope.advisor._rules.finding import Action, Finding, Severity, severity_of
from stepscope.advisor._rules.samples import interpreter_seconds, scaled_samples, seconds_of
from stepscope.advisor._rules.steady import (
    model_seconds,
    speedup_from,
    steady_seconds,
    steady_total,
)

_PROCESS = "process"


class _Switch(NamedTuple):
    title: str
    culprit: str
    effect: str
    advice: str
    action: Action | None = None


_SWITCHES = {
    "anomaly_detection": _Switch(
        "Anomaly detection is on",
        "autograd's anomaly detection (set_detect_anomaly)",
        "It keeps a traceback for every operation, and checks every gradient.",
        "Remove torch.autograd.set_detect_anomaly(True), detect_anomaly() or the trainer's "
        "detect_anomaly=True.",
        Action({"detect_anomaly": False}, _PROCESS),
    ),
    "profiler": _Switch(
        "A profiler is left on",
        "PyTorch's profiler",
        "It records every operation of every step.",
        "Remove the profiler, or give it a schedule of a few steps.",
    ),
    "launch_blocking": _Switch(
        "Every kernel is waited for",
        "CUDA_LAUNCH_BLOCKING=1",
        "The host cannot queue work ahead of the device.",
        "Unset CUDA_LAUNCH_BLOCKING.",
    ),
    "emulated_precision": _Switch(
        "This CPU has no instructions for the model's precision",
        "16-bit precision (bfloat16 or float16 autocast) on this CPU",
        "It is emulated, which is slower than float32.",
        "This changes the results. Train in float32 on this CPU.",
    ),
    "run_eagerly": _Switch(
        "Keras runs the step eagerly",
        "run_eagerly=True",
        "The step is not compiled, so Python starts each operation.",
        "Remove run_eagerly=True from the model's compile(), and any run_functions_eagerly(True).",
        Action({"run_eagerly": False}, "model"),
    ),
    "functions_run_eagerly": _Switch(
        "Every tf.function runs eagerly",
        "tf.config.run_functions_eagerly(True)",
        "No graph is built, so Python starts each operation.",
        "Remove tf.config.run_functions_eagerly(True).",
    ),
    "graph_is_extended": _Switch(
        "Each step adds operations to the graph",
        "",
        "The Session has to prepare the ever larger graph again for each run.",
        "Build those operations once, before the loop; graph.finalize() finds any others.",
    ),
    "jit_disabled": _Switch(
        "JAX's jit is turned off",
        "jax_disable_jit",
        "Nothing is compiled, so Python starts each operation.",
        "Turn off jax_disable_jit, JAX_DISABLE_JIT or jax.disable_jit().",
    ),
    "debug_nans": _Switch(
        "JAX checks every result for NaN",
        "jax_debug_nans",
        "Each call waits for the device, and reads its results.",
        "Turn off jax_debug_nans or JAX_DEBUG_NANS.",
    ),
}
_IN_PYTHON = {"anomaly_detection", "run_eagerly", "functions_run_eagerly", "jit_disabled"}


def slow_mode(run: Run) -> Iterator[Finding]:
    rank = run.typical
    modes = rank.model.modes
    compiled = rank.phases.get(names.COMPUTE, 0.0)
    if "gradient_outside_jit" in modes and compiled <= rank.seconds / 2:
        yield Finding(
            "slow_mode",
            "warning",
            "Gradients are taken outside jit",
            "The job takes gradient after gradient with no jitted function around them, so each "
            "is traced anew and runs one operation at a time.",
            "Put the gradient and the update in one function, under jax.jit.",
            culprit="jax.grad outside jax.jit",
        )
    if rank.steps < thresholds.MIN_STEPS:
        return
    yield from _switches(rank)
    if "update_outside_jit" in modes:
        yield from _update_outside_jit(rank)
    if "eager_step" in modes and not slows_python(rank):
        yield from _eager_step(rank)
    yield from _float64(rank)
    yield from too_many_threads(run)


def slows_python(rank: Rank) -> bool:
    """Whether a mode is on that makes sound code look slow."""
    return not rank.model.modes.isdisjoint(_IN_PYTHON)


def too_many_threads(run: Run) -> Iterator[Finding]:
    rank = run.typical
    threads, cores, sharing = rank.model.threads, run.pool.cores, run.pool.ranks
    if rank.model.device != "cpu" or not cores or threads < 2:
        return
    is_waiting = rank.cpu.wait >= rank.seconds * thresholds.THREADS_WAIT_SHARE
    if threads * sharing < cores * thresholds.THREADS_PER_CORE or not is_waiting:
        return
    action = Action({"num_threads": (wanted := max(int(cores / sharing), 1))}, _PROCESS)
    each = f" in each of {sharing:.0f} ranks" if round(sharing) > 1 else ""
    who = "the job" if each or len(run.ranks) == 1 else "a rank"
    yield Finding(
        "slow_mode",
        _severity(rank),
        "There are more threads than cores",
        f"PyTorch uses {threads} threads{each}, but {who} may use {cores:g} "
        f"core{'s' * (cores != 1)}. The training thread had no core for "
        f"{min(rank.cpu.wait / rank.seconds, 1):.0%} of the time. {_affected(rank)}",
        f"Sums may round differently. Call torch.set_num_threads({wanted}), or set "
        f"OMP_NUM_THREADS={wanted}.",
        culprit=count(threads, "thread"),
        action=action,
    )


def _switches(rank: Rank) -> Iterator[Finding]:
    modes = rank.model.modes
    for mode, switch in _SWITCHES.items():
        # Keras reads that switch of TensorFlow's as its own.
        if mode in modes and not (mode == "run_eagerly" and "functions_run_eagerly" in modes):
            yield Finding(
                "slow_mode",
                _severity(rank),
                switch.title,
                f"{switch.effect} {_affected(rank)}",
                switch.advice,
                culprit=switch.culprit or rank.model.graph_keeper or None,
                action=switch.action,
            )


def _update_outside_jit(rank: Rank) -> Iterator[Finding]:
    sampled = [f for f in scaled_samples(rank, names.OTHER) if is_eager_work(f.work)]
    seconds, found = seconds_of(sampled), blame(sampled)
    if (share := seconds / steady_total(rank)) >= thresholds.PYTHON_SHARE:
        yield Finding(
            "slow_mode",
            severity_of(share),
            "The update runs outside jit",
            "The gradient is jitted, but the new weights are made one operation at a time. Such "
            f"work takes {duration(seconds / rank.steps)} per step, {share:.0%} of the time.",
            "Put the gradient and the update in one function, under jax.jit.",
            seconds=seconds,
            speedup=speedup_from(rank, seconds),
            culprit=found.culprit or "the update outside jax.jit",
            breakdown=found.breakdown,
        )


def is_eager_work(work: str) -> bool:
    return work in (*names.ARITHMETIC, names.PYTHON_LOOP)


def _eager_step(rank: Rank) -> Iterator[Finding]:
    share = interpreter_seconds(rank) / steady_total(rank)
    if steady_seconds(rank, names.BACKWARD) and share >= thresholds.INTERPRETER_SHARE:
        yield Finding(
            "slow_mode",
            _severity(rank),
            "The step runs eagerly",
            "Python starts each of TensorFlow's operations, and "
            f"{share:.0%} of the time is spent in the interpreter rather than in them.",
            "Put the tape and the update in one function, under @tf.function.",
            culprit="a GradientTape outside tf.function",
        )


def _float64(rank: Rank) -> Iterator[Finding]:
    if rank.model.precision == "float64":
        per_step = model_seconds(rank) / rank.steps
        # Small operations cost the same in any precision.
        is_large = per_step >= thresholds.SMALL_OPERATION_SECONDS * max(rank.model.nodes, 20)
        yield Finding(
            "slow_mode",
            "warning" if is_large and _severity(rank) != "info" else "info",
            "The model computes in float64",
            "That takes about twice as long as float32 on a CPU, and far longer on most GPUs. "
            + _affected(rank),
            "This changes the results. Unless the problem needs that precision, convert the model "
            "and its inputs to float32. NumPy's arrays are float64 by default.",
            culprit="float64 parameters",
        )


def _affected(rank: Rank) -> str:
    seconds = model_seconds(rank)
    return (
        f"The model's phases take {duration(seconds / rank.steps)} per step, "
        f"{seconds / (steady_total(rank) or 1):.0%} of the time."
    )


def _severity(rank: Rank) -> Severity:
    """The mode's own cost is not measured, so it is taken as half of the time that it affects."""
    share = model_seconds(rank) / (steady_total(rank) or 1) / 2
    return severity_of(share) if share >= thresholds.WARNING_SHARE else "info"
