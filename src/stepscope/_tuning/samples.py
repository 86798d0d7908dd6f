"""Whether a variant gets the samples that the original does, and how far its loss moves."""

import math
from itertools import chain

from stepscope._dry_run import protocol
from stepscope._tuning.record import Batch, Record

_CHANCE_COLLISIONS = 4
_PEEKED = 4  # batches; a job may look at one or two before its first epoch
_ROUNDING = 1e-3
_LEAST_DISTINCT = 0.8  # of the original's
_MOST_BATCHES = 1.5  # of the original's epoch; each worker ends with a short one
_EPOCH_TOLERANCE = 0.02  # each of a stream's workers may drop a last batch


def difference(survey: Record, original: Record, variant: Record) -> str:
    """Empty if none shows. The survey tells what is the same in each run of the unchanged job."""
    for target, theirs in variant.batches.items():
        ours = original.batches.get(target, [])
        is_stream = (protocol.STREAM, target) in original.facts
        if not is_stream and is_repeatable(survey, original, target) and not _agree(ours, theirs):
            return (
                "The same indices give other values, as when the dataset has a state or a random "
                "generator of its own, which each worker copies."
            )
        if _repeats(ours, theirs) or (is_stream and _collides(survey.batches[target], theirs)):
            return "Samples are repeated or left out."
    for key, count in variant.epoch_samples.items():
        expected = original.epoch_samples.get(key, count)
        if abs(count - expected) > expected * _EPOCH_TOLERANCE:
            return f"An epoch has {count:,} samples, not {expected:,}."
    for target, epoch in original.epoch_samples.keys() - variant.epoch_samples.keys():
        whole, so_far = (_count(run.batches.get(target, []), epoch) for run in (original, variant))
        if whole and so_far > whole * _MOST_BATCHES:
            return "An epoch has more samples."
    return ""


def is_repeatable(survey: Record, original: Record, target: str) -> bool:
    first, second = (run.batches.get(target, []) for run in (survey, original))
    return bool(_by_key(first).keys() & _by_key(second).keys()) and _agree(first, second)


def loss_shift(original: Record, variant: Record) -> float | None:
    """The mean distance between the losses of the same steps, as a share of the original's."""
    pairs = [p for p in zip(original.losses, variant.losses, strict=False) if math.isfinite(p[0])]
    size = sum(abs(ours) for ours, _ in pairs)
    return sum(abs(theirs - ours) for ours, theirs in pairs) / size if size else None


def _by_key(batches: list[Batch]) -> dict[tuple[int, int], list[float]]:
    known = (batch for batch in batches if batch.parts)
    return {(b.epoch, b.key): list(chain(*b.parts)) for b in known if b.key is not None}


def _agree(first: list[Batch], second: list[Batch]) -> bool:
    ours, theirs = _by_key(first), _by_key(second)
    return all(
        len(ours[key]) == len(theirs[key]) and all(map(_is_close, ours[key], theirs[key]))
        for key in ours.keys() & theirs.keys()
    )


def _is_close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_ROUNDING, abs_tol=1e-6)


def _repeats(first: list[Batch], second: list[Batch]) -> bool:
    """Whether as many rows hold far fewer different ones, in whatever order they come."""
    _, ours, theirs = _distinct(first, second)
    return theirs < ours * _LEAST_DISTINCT


def _collides(first: list[Batch], second: list[Batch]) -> bool:
    """Workers that each shuffle the whole of a stream meet on some rows long before its end."""
    epoch = max(batch.epoch for batch in first[:_PEEKED]) if first else 0
    rows, ours, theirs = _distinct(
        *([b for b in run if b.epoch == epoch] for run in (first, second))
    )
    return rows - theirs > 2 * (rows - ours) + _CHANCE_COLLISIONS


def _distinct(first: list[Batch], second: list[Batch]) -> tuple[int, int, int]:
    """A number of rows, and how many of them each run's most varied part tells apart."""
    runs = [
        [list(chain(*part)) for part in zip(*(batch.parts for batch in run), strict=False)]
        for run in (first, second)
    ]
    rows = min(max(map(len, parts), default=0) for parts in runs)
    ours, theirs = (max((len(set(part[:rows])) for part in parts), default=0) for parts in runs)
    return rows, ours, theirs


def _count(batches: list[Batch], epoch: int) -> int:
    return sum(batch.epoch == epoch for batch in batches)
