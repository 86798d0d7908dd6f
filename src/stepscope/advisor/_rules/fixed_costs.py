"""Work in pieces so small that each one's fixed cost is most of its time."""

from collections.abc import Iterator

from stepscope._run import Run
from stepscope._wording import count, duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.modes import slows_python
from stepscope.advisor._rules.samples import interpreter_seconds
from stepscope.advisor._rules.steady import steady_total

_INSTEAD = {
    "fit": "train_on_batch or, if the updates may change, one fit for many samples",
    "evaluate": "test_on_batch, or one evaluate for many samples",
    "predict": "predict_on_batch or the model itself, or one predict for many samples",
}


def short_calls(run: Run) -> Iterator[Finding]:
    rank = run.typical
    repeated = [calls for calls in rank.short_calls if calls.count >= thresholds.MIN_SHORT_CALLS]
    if run.is_one_loop or not repeated:
        return
    worst = max(repeated, key=lambda calls: calls.seconds)
    # They may lie in the loop or outside it.
    seconds, total = sum(calls.seconds for calls in repeated), rank.wall_seconds
    total -= sum(f.seconds for f in rank.outside_functions if f.code.name and not f.code.file)
    if seconds >= max(total * thresholds.SHORT_CALLS_SHARE, thresholds.NOTABLE_SECONDS):
        method = worst.code.callee
        yield Finding(
            "short_calls",
            severity_of(seconds / total),
            f"Keras's {method} is called for one batch at a time",
            f"{count(worst.count, 'call')} of {method} took "
            f"{duration(worst.seconds / worst.count)} each, beside their batch or two. Each "
            "call sets up a data pipeline and callbacks anew.",
            f"Use {_INSTEAD.get(method, 'one call for many samples')}.",
            seconds=seconds,
            culprit=str(worst.code),
        )


def small_batches(run: Run) -> Iterator[Finding]:
    rank = run.typical
    batch, total = rank.samples / rank.steps, steady_total(rank)
    low, high = thresholds.SMALL_STEP_SECONDS
    is_small = 0 < batch <= thresholds.SMALL_BATCH and low <= total / rank.steps <= high
    if not is_small or rank.steps < thresholds.MANY_STEPS or slows_python(rank):
        return
    in_python = interpreter_seconds(rank)
    if in_python >= total * thresholds.SMALL_BATCH_INTERPRETER_SHARE:
        yield Finding(
            "small_batches",
            "warning",
            "Batches are too small for a step's fixed cost",
            f"A step of {count(round(batch), 'sample')} takes {duration(total / rank.steps)}, and "
            f"{in_python / total:.0%} of that is the framework's Python, which does not grow with "
            "the batch.",
            "Raise the batch size."
            if rank.is_inference
            else "This changes the results, and may need another learning rate. Raise the batch "
            "size.",
            culprit=f"batch size {round(batch)}",
        )
