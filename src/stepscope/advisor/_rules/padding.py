"""Batches that are mostly padding."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Run
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.steady import speedup_from, steady_seconds, steady_total


def padding(run: Run) -> Iterator[Finding]:
    rank, model = run.typical, run.typical.model
    if not model.width:
        return
    passes = sum(steady_seconds(rank, phase) for phase in (names.FORWARD, names.BACKWARD))
    total = steady_total(rank) or 1.0
    if model.longest <= model.width / 2:
        needed = model.longest
        advice = (
            "Dropout will draw other numbers. Pad each batch only to its longest sequence, as "
            'DataCollatorWithPadding does, not with padding="max_length".'
        )
    else:
        needed = model.mean_length
        advice = (
            "This changes which samples share a batch, and so the results. Batch sequences of like "
            "length together (group_by_length), or pack them."
        )
    saved = passes * (1 - needed / model.width)
    if saved >= total * thresholds.PADDING_SHARE:
        # Short sequences cost little more than their model's fixed work.
        is_wide = model.width >= thresholds.PADDED_WIDTH
        yield Finding(
            "padding",
            severity_of(saved / total) if is_wide else "info",
            "Most of each batch is padding",
            f"Batches are {model.width:,} tokens wide. By their attention_mask, a batch's longest "
            f"sequence has {model.longest:,}, and the mean is {model.mean_length:,}.",
            advice,
            seconds=saved,
            speedup=speedup_from(rank, saved),
            culprit=f"padding to {model.width:,} tokens",
        )
