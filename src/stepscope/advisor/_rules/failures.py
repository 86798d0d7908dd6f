"""Hangs, and running out of device memory."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from stepscope import _names as names
from stepscope._run import OUT_OF_MEMORY, Rank, Run, Stall
from stepscope._wording import count, duration, size
from stepscope.advisor._rules.finding import Finding

_LOOK_THERE = (
    "Look there for a lock, a read or a request with no time-out. The job's log and the `stall` "
    "span have the whole stacks."
)
_INHERITED_LOCK = (
    " This is a deadlock, not a slow read: a forked loader worker waits for a lock, and has no "
    "other thread that could release it. It was probably forked while a thread held that lock."
)
_AVOID_FORK = (
    'Start the workers with multiprocessing_context="spawn" or "forkserver", or take the lock '
    "around each fork with os.register_at_fork."
)
_CHECK_THE_RANKS = (
    "Check the network and the devices, and that all ranks call the same collectives in order."
)
_IN_ORDER = (names.DATA, names.FORWARD, names.BACKWARD, names.OPTIMIZER)
_PLACES = 4
_AGE_ROUNDING = 0.1


class _Standing(NamedTuple):
    rank: Rank
    stall: Stall
    step: int  # 0 if it is not known

    @property
    def is_stuck(self) -> bool:
        return not (self.stall.waiting or self.stall.may_be_waiting)

    def is_behind(self, other: "_Standing") -> bool:
        if self.step != other.step:
            return 0 < self.step < other.step
        own, others = self.stall.phase, other.stall.phase
        return bool(self.step) and own in _IN_ORDER and others in _after(own)

    @property
    def place(self) -> str:
        place = self.stall.phase + (f" of step {self.step:,}" if self.step else "")
        return place + (f", at {self.stall.code}" if self.stall.code.name else "")


def stall(run: Run) -> Iterator[Finding]:
    stalled = [_standing(rank) for rank in run.ranks if rank.stalls]
    if not stalled:
        return
    stalled.sort(key=lambda each: -each.stall.seconds)
    silent = [rank for rank in run.ranks if not rank.stalls]
    if silent and not any(each.is_stuck for each in stalled):
        yield _absent(silent, stalled)
    elif blamed := _to_blame(stalled):
        yield _held_up(run, blamed, sum(not e.is_stuck for e in stalled if e is not blamed))
    else:
        yield _undecided(run, stalled)


def _standing(rank: Rank) -> _Standing:
    """The step is that of its latest stall, and a place's time is that of all its stalls there."""
    present = [s for s in rank.stalls if s.seconds >= rank.stalled_for - _AGE_ROUNDING]
    if rank.stalled_for and present:
        return _Standing(rank, min(present, key=lambda stall: stall.seconds), rank.stall_step)
    worst = max(rank.stalls, key=lambda s: (not s.waiting, not s.may_be_waiting, s.seconds))
    return _Standing(rank, worst, rank.stall_step if len(rank.stalls) == 1 else 0)


def _after(phase: str) -> tuple[str, ...]:
    return _IN_ORDER[_IN_ORDER.index(phase) + 1 :]


def _to_blame(stalled: list[_Standing]) -> _Standing | None:
    """Of the ranks that are not known to wait, the one whose host has come least far."""
    if stuck := [each for each in stalled if each.is_stuck]:
        stuck = [each for each in stuck if each.rank.stalled_for] or stuck
        is_one_hang = stuck[0].rank.stalled_for or len({each.step for each in stuck}) == 1
        return _last(stuck) if is_one_hang and all(each.step for each in stuck) else stuck[0]
    last = _last([each for each in stalled if each.stall.may_be_waiting])
    if last and all(each is last or _may_wait_for(each, last) for each in stalled):
        return last
    return None


def _last(ranks: list[_Standing]) -> _Standing | None:
    """The one that is behind all the others."""
    least = min((each.step for each in ranks), default=0)
    rear = [each for each in ranks if each.step == least]
    rear.sort(key=lambda each: each.stall.phase not in _IN_ORDER or -len(_after(each.stall.phase)))
    return rear[0] if rear and all(rear[0].is_behind(each) for each in rear[1:]) else None


def _may_wait_for(rank: _Standing, last: _Standing) -> bool:
    """If a device hangs, one host may wait for a result while another runs on into the model."""
    is_level = rank.step == last.step > 0 and not rank.is_behind(last)
    return last.is_behind(rank) or (is_level and last.stall.phase not in names.MODEL_PHASES)


def _held_up(run: Run, blamed: _Standing, waiting: int) -> Finding:
    rank, worst, _ = blamed
    several = len(run.ranks) > 1
    who = f"Rank {rank.number} on {rank.host}" if several else "The loop"
    evidence = f"{who} made no progress for {duration(worst.seconds)}, in {worst.phase}. "
    evidence += _outcome(run, rank)
    evidence += f" {count(waiting, 'rank')} waited for it." if waiting else ""
    return Finding(
        "stall",
        "critical",
        _title(run, rank),
        evidence + _INHERITED_LOCK * worst.on_inherited_lock,
        _AVOID_FORK if worst.on_inherited_lock else _LOOK_THERE,
        seconds=worst.seconds,
        rank=rank.number if several else None,
        culprit=str(worst.code) or None,
    )


def _undecided(run: Run, stalled: list[_Standing]) -> Finding:
    stuck = [each for each in stalled if each.is_stuck]
    rank, worst, _ = (stuck or stalled)[0]
    evidence = f"Training made no progress for {duration(worst.seconds)}. {_outcome(run, rank)} "
    if all(each.stall.waiting for each in stalled):
        evidence += "Every rank was waiting in a collective, or for its device. "
    has_lock = any(each.stall.on_inherited_lock for each in stuck)
    is_shared = all(each.stall.code == worst.code for each in stuck or stalled)
    return Finding(
        "stall",
        "critical",
        _title(run, rank),
        evidence + _places(stalled) + _INHERITED_LOCK * has_lock,
        _AVOID_FORK if has_lock else _LOOK_THERE if stuck else _CHECK_THE_RANKS,
        seconds=worst.seconds,
        culprit=str(worst.code) or None if is_shared else None,
    )


def _places(stalled: list[_Standing]) -> str:
    """The rarest first, since a fault sets few ranks apart."""
    places: dict[str, list[int]] = defaultdict(list)
    for each in sorted(stalled, key=lambda each: (each.step, each.rank.number)):
        places[each.place].append(each.rank.number)
    rows = sorted(places.items(), key=lambda row: len(row[1]))
    told = [f"{_ranks(numbers).capitalize()} stood in {place}." for place, numbers in rows]
    if rest := sum(len(numbers) for _, numbers in rows[_PLACES:]):
        told[_PLACES:] = [f"{count(rest, 'rank')} stood elsewhere."]
    return " ".join(told)


def _ranks(numbers: list[int]) -> str:
    if len(numbers) > _PLACES:
        return count(len(numbers), "rank")
    return f"rank{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


def _absent(silent: list[Rank], stalled: list[_Standing]) -> Finding:
    """A host that waits for its device can be silent too, if it holds the GIL meanwhile."""
    states, seconds = {each.rank.state for each in stalled}, stalled[0].stall.seconds
    rank = min(silent, key=lambda other: (other.state in states, other.steps))
    if rank.state in states and not all(each.stall.waiting for each in stalled):
        evidence = f"Training made no progress for {duration(seconds)}. {_places(stalled)} "
        evidence += f"{_ranks([r.number for r in silent]).capitalize()} reported no hang."
        advice = "Look at those places, and check whether the other ranks are alive."
        return Finding("stall", "critical", "A rank stands still", evidence, advice, seconds)
    return Finding(
        "stall",
        "critical",
        f"The other ranks wait for rank {rank.number}",
        f"{count(len(stalled), 'rank')} waited in a collective for {duration(seconds)}. Rank "
        f"{rank.number} on {rank.host} reported no hang; its last state is "
        f"{rank.state or 'unknown'}, after {count(rank.steps, 'step')}.",
        f"Check whether rank {rank.number} was busy on its own, ran out of batches early or died.",
        seconds=seconds,
        rank=rank.number,
    )


def _title(run: Run, rank: Rank) -> str:
    return "Training hangs" if _is_stuck(run, rank) else "Training hung for a while"


def _is_stuck(run: Run, rank: Rank) -> bool:
    """An earlier attempt's stall is still the latest, if the present one has had none."""
    return bool(rank.stalled_for) and all(attempt.is_stuck for attempt in run.attempts[-1:])


def _outcome(run: Run, rank: Rank) -> str:
    if not _is_stuck(run, rank):
        if stuck := [number for number, a in enumerate(run.attempts[:-1], 1) if a.is_stuck]:
            return f"Attempt {stuck[-1]} ended stuck, and the job was started again."
        return "The stall is over."
    when = f"after {count(rank.steps, 'step')}"
    return (
        f"It is still stuck, {when}." if rank.state == names.RUNNING else f"It ended stuck, {when}."
    )


def out_of_memory(run: Run) -> Iterator[Finding]:
    for rank in run.ranks:
        fatal = rank.state == OUT_OF_MEMORY
        if step := rank.device.out_of_memory_step or (fatal and rank.steps + 1):
            limit = f" of {size(rank.device.memory_limit)}" if rank.device.memory_limit else ""
            yield Finding(
                "out_of_memory",
                "critical" if fatal else "warning",
                "The GPU ran out of memory",
                f"The device's memory{limit} ran out in step {step:,}.",
                "Use smaller batches with gradient accumulation, mixed precision or activation "
                "checkpointing.",
                rank=rank.number if len(run.ranks) > 1 else None,
            )
            return
