"""The sentences that every format of the report shares."""

import heapq
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from stepscope import _names as names
from stepscope._export.brief import CATALOG_PREFIXES
from stepscope._reports import attempts
from stepscope._run import Histogram, Loader, Loop, Rank, Run, UserMetric
from stepscope._wording import count, duration, figure
from stepscope.advisor._rules import findings_of
from stepscope.advisor._rules.course import has_verdict
from stepscope.advisor._rules.finding import Finding

_HEALTHY = (
    "healthy",
    "Nothing to fix: no cause that stepscope knows takes a notable share of the time",
)
_UNKNOWN = "unknown", "Nothing to fix in what could be read, but not all could be; see the notes"
_CLEAR = "clear", "Nothing to fix in the steps that it made"
_UNTIMED_DEVICE = (
    "Device time is unknown. The phases are by the host's clock, which shows where the job waits "
    "for the device rather than where the device works, so no gain is predicted."
)
_NOT_THE_USERS = ("stepscope.", *CATALOG_PREFIXES)
_NOTABLE_COLLECTING = 0.03
_MAGNITUDES = (("B", 1e9), ("M", 1e6), ("k", 1e3))


class Context(NamedTuple):
    """None stands for what is not known."""

    device: str | None
    precision: str | None
    batch_size: int | None
    parameters: int | None
    trainable_parameters: int | None
    threads: int | None
    workers: int | None
    cores: float | None


class LoopRow(NamedTuple):
    name: str
    steps: int
    per_step: str
    level: str  # a severity, or the word of `all_clear`
    verdict: str


def ending(run: Run) -> str:
    return with_caveat(attempts.in_words(run.state), run)


def with_caveat(state: str, run: Run) -> str:
    return ", ".join(filter(None, [state, "incomplete data" * run.is_partial]))


def headline(run: Run) -> str:
    rank = run.typical
    parts = [f"{count(rank.steps, 'step')} in {duration(rank.seconds)}"] if rank.steps else []
    if rank.is_inference:
        parts[0] = f"{count(rank.steps, 'step')} of inference in {duration(rank.seconds)}"
    if run.loops:
        parts.append(loop_count(run))
    elif rank.steps:
        parts.append(f"{duration(rank.seconds / rank.steps)} per step")
    if rank.samples and rank.seconds and not run.loops:
        parts.append(f"{figure(round(rank.samples / rank.seconds, 1))} samples/s")
    if len(run.ranks) > 1:
        parts.append(f"on a typical one of {len(run.ranks):,} ranks")
    return ", ".join(filter(None, [*parts, ending(run)]))


def context(rank: Rank) -> Context:
    model, training = rank.model, [loader for loader in rank.loaders if loader.wait]
    loader = max(training, key=lambda loader: loader.wait, default=Loader(""))
    batch_size = loader.settings.get("batch_size") or rank.samples / max(rank.steps, 1)
    return Context(
        device=model.device or None,
        precision=model.precision or None,
        batch_size=round(batch_size) or None,
        parameters=model.parameters or None,
        trainable_parameters=model.trainable if model.parameters else model.trainable or None,
        threads=model.threads or None,
        workers=loader.workers if "num_workers" in loader.settings else None,
        cores=rank.cpu.cores or None,
    )


def context_line(rank: Rank) -> str:
    known = context(rank)
    size = known.parameters and f"{_in_short(known.parameters)} parameters"
    if known.trainable_parameters != known.parameters:
        trainable = f"{_in_short(known.trainable_parameters or 0)} trainable"
        size = f"{size} ({trainable})" if size else f"{trainable} parameters"
    parts = [
        known.device,
        known.precision,
        known.batch_size and f"batch size {known.batch_size:,}",
        size,
        known.threads and count(known.threads, "thread"),
        known.workers is not None and count(known.workers, "worker"),
        known.cores and f"{figure(known.cores)} core{'s' * (known.cores != 1)}",
    ]
    return ", ".join(part for part in parts if part)


def _in_short(number: int) -> str:
    letter, size = next(((letter, n) for letter, n in _MAGNITUDES if number >= n), ("", 1))
    return f"{figure(number / size)}{letter}"


def collecting(rank: Rank) -> str:
    """Empty unless it is notable."""
    seconds = sum(rank.collecting.values())
    if not rank.seconds or seconds < _NOTABLE_COLLECTING * rank.seconds:
        return ""
    phase = max(rank.collecting, key=rank.collecting.__getitem__)
    return (
        f"The phases include {duration(seconds)} ({seconds / rank.seconds:.0%}) of garbage "
        f"collection, above all in {phase}."
    )


def all_clear(run: Run, findings: list[Finding]) -> tuple[str, str] | None:
    """The verdict, as a word and a sentence, where no finding gives one."""
    if any(f.severity != "info" or f.id == "not_enough_steps" for f in findings):
        return None
    whole = _HEALTHY if attempts.is_unbroken(run) else _CLEAR
    word, sentence = _UNKNOWN if run.is_partial else whole
    return word, prefix(run) + sentence


def verdict(run: Run, findings: list[Finding]) -> str:
    """In a word: the id of the most important finding, or that of `all_clear`."""
    loop, shown = leading_loop(run, findings)
    word = (all_clear(loop, shown) or [shown[0].id])[0]
    is_of_loop = run.loops and all(finding.loop for finding in shown[:1])
    return f"{word} ({loop_name(loop.loop).lower()})" if is_of_loop else word


def prefix(run: Run) -> str:
    return f"{loop_name(run.loop)}: " if run.is_one_loop else ""


def leading_loop(run: Run, findings: list[Finding]) -> tuple[Run, list[Finding]]:
    """The loop to show in full, with its findings and those about all loops.

    It is that of the most important warning, or else the latest with a verdict.
    """
    if not run.loops:
        return run, findings
    worst = next((f.loop for f in findings if f.loop and f.severity != "info"), None)
    loop = max(reversed(run.loops), key=lambda loop: (loop.loop == worst, has_verdict(loop)))
    return loop, [finding for finding in findings if finding.loop in (loop.loop, None)]


def loop_rows(run: Run, findings: list[Finding]) -> list[LoopRow]:
    rows = []
    for loop in run.loops:
        own, rank = findings_of(loop, findings), loop.typical
        clear = all_clear(loop, own)
        level, verdict = (clear[0], "") if clear else (own[0].severity, own[0].title)
        name = loop_name(loop.loop) + (" (latest)" if loop is run.loops[-1] else "")
        per_step = duration(rank.seconds / rank.steps) if rank.steps else "-"
        rows.append(LoopRow(name, rank.steps, per_step, level, verdict))
    return rows


def loop_count(run: Run) -> str:
    return f"{len(run.loops)}{'+' * (run.loops[-1].loop == names.LATER_LOOPS)} loops"


def loop_name(loop: Loop | None) -> str:
    return f"Loop {names.MAX_LOOPS + 1}+" if loop == names.LATER_LOOPS else f"Loop {loop}"


def title(finding: Finding) -> str:
    return f"{loop_name(finding.loop)}: {finding.title}" if finding.loop else finding.title


def gain(finding: Finding) -> str:
    if not finding.speedup:
        return ""
    factor = f"{finding.speedup:.{1 if finding.speedup >= 1.25 else 2}f}x"
    return f"{'at most' if finding.at_most else 'about'} {factor} faster"


def tune_command(findings: list[Finding], job: Sequence[str] = ()) -> list[str]:
    """Its words, quoted; none unless a warning's remedy can be tried. No job's is stored."""
    actions = [f.action for f in findings if f.action and f.severity != "info"]
    if not (actions := [action for action in actions if action.can_be_tried]):
        return []
    allowed = ["--allow", "numerics"] if any(action.changes_results for action in actions) else []
    words = list(map(shlex.quote, job)) or ["YOUR TRAINING COMMAND"]
    return ["stepscope", "tune", *allowed, "--", *words]


def users_metrics(run: Run) -> list[UserMetric]:
    """Without the parts of the runtime catalog that the instrumentors fill."""
    return [metric for metric in run.metrics if not metric.name.startswith(_NOT_THE_USERS)]


def some_of_each(metrics: list[UserMetric], limit: int) -> list[UserMetric]:
    """Each metric's first series, before any metric's second."""
    seen: Counter[str] = Counter()
    places = []
    for position, metric in enumerate(metrics):
        places.append((seen[metric.name], position))
        seen[metric.name] += 1
    return [metrics[n] for n in sorted(n for _, n in heapq.nsmallest(limit, places))]


def metric_name(metric: UserMetric) -> str:
    labels = ", ".join(f"{key}={value}" for key, value in metric.labels)
    return f"{metric.name}{{{labels}}}" if labels else metric.name


def metric_value(metric: UserMetric) -> str:
    value, unit = metric.value, f" {metric.unit}" if metric.unit[:1] not in ("", "1", "{") else ""
    if isinstance(value, Histogram):
        return f"mean {figure(value.mean)}{unit} of {count(value.total, 'sample')}"
    return value if isinstance(value, str) else f"{figure(value)}{unit}"


def notes(run: Run) -> list[str]:
    dropped = [f"{d.count:,.0f} {d.item} ({d.source})" for d in run.dropped if d.count]
    found = [*run.notes, *([f"Dropped: {', '.join(dropped)}."] if dropped else [])]
    if run.typical.device.clock == names.HOST_CLOCK:
        found.append(_UNTIMED_DEVICE)
    if run.brief_ranks and (run.scopes or run.operators):
        found.append(f"Scopes and operators leave out {count(len(run.brief_ranks), 'later rank')}.")
    return found
