"""Batches that are mostly padding."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Run
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.steady import speedup_from, steady_seconds, steady_total

_TO_LONGEST = (
    "This changes the random numbers of dropout. Pad each batch only to its longest sequence, as "
    'DataCollatorWithPadding does, not with padding="max_length".'
)
_BY_LENGTH = (
    "This changes which samples share a batch, and so the results. Batch sequences of like length "
    "together (group_by_length), and pad each batch only to its longest. Or pack them."
)


def padding(run: Run) -> Iterator[Finding]:
    rank, model = run.typical, run.typical.model
    if not model.width:
        return
    passes = sum(steady_seconds(rank, phase) for phase in (names.FORWARD, names.BACKWARD))
    total = steady_total(rank) or 1.0
    in_steps = total - sum(steady_seconds(rank, phase) for phase in names.PAUSES)
    for needed, advice in ((model.longest, _TO_LONGEST), (model.mean_length, _BY_LENGTH)):
        empty = 1 - needed / model.width
        if passes * empty <= in_steps * thresholds.PADDING_SHARE:
            continue
        # Evaluation's batches are not seen, but may be padded alike, and the gain is a bound.
        most_saved = (passes + steady_seconds(rank, names.EVALUATION)) * empty
        # Short sequences cost little more than their model's fixed work.
        is_wide = model.width >= thresholds.PADDED_WIDTH
        yield Finding(
            "padding",
            severity_of(passes * empty / total) if is_wide else "info",
            "Most of each batch is padding",
            f"Batches are {model.width:,} tokens wide. By their attention_mask, a batch's longest "
            f"sequence has {model.longest:,}, and the mean is {model.mean_length:,}.",
            advice,
            seconds=passes * empty,
            speedup=speedup_from(rank, most_saved),
            culprit=f"padding to {model.width:,} tokens",
        )
        return
