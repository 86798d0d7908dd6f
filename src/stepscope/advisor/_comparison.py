"""What changed between two runs, in wall time per step."""

import re
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace

from stepscope import _names as names
from stepscope._errors import InputError
from stepscope._run import Rank, Run
from stepscope._wording import count, figure
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import blame
from stepscope.advisor._rules.host import strangers_share
from stepscope.advisor._rules.inputs import blame_input

WAITING = "other ranks"

# Noise, as shares of the time per step
MIN_NOISE = 0.02  # two runs differ by this much in ways that neither shows
MAX_NOISE = 0.20
ASSUMED_NOISE = 0.05

_HIGH_NOISE = 0.10
_BLOCKS = 9
_MIN_BLOCKS = 5
_SPREADS = 2.5
_NOTABLE_SHARE = 0.01  # of the step, for a phase to have changed
_CULPRIT_SHARE = 0.4  # of its phase's change
_LEAP = 2.0
_UNEQUAL = 1.1
_LOCATION = re.compile(r" \([^()]*:\d+\)")


@dataclass(frozen=True)
class Change:
    """In seconds per step."""

    name: str
    old: float
    new: float
    noise: float = 0.0
    culprit: str | None = None

    @property
    def difference(self) -> float:
        return self.new - self.old

    @property
    def is_real(self) -> bool:
        return abs(self.difference) > self.noise

    @property
    def is_leap(self) -> bool:
        """A cost came or went, which the noise of the other phases cannot account for."""
        return self.is_real and max(self.old, self.new) >= _LEAP * min(self.old, self.new)


@dataclass(frozen=True)
class Comparison:
    step: Change
    phases: tuple[Change, ...]
    caveats: tuple[str, ...]
    loops: str = ""  # which were compared, where there are several

    @property
    def growth(self) -> float:
        return self.step.difference / self.step.old

    @property
    def certain_growth(self) -> float:
        """All of the growth if it stands out of the noise; else the part that leaps explain."""
        if self.step.is_real:
            return self.growth
        leaps = sum(phase.difference for phase in self.phases if phase.is_leap) / self.step.old
        explained = statistics.median([0.0, leaps, self.growth])
        return explained if abs(explained) > MIN_NOISE else 0.0

    def is_slower_by(self, share: float) -> bool:
        return self.certain_growth > share


def compare(old: Run, new: Run) -> Comparison:
    """Raises `InputError` if either run is too short to tell."""
    if not (old.loops or new.loops):
        return _compare(old, new)
    olds, news = old.loops or (old,), new.loops or (new,)
    if len(olds) != len(news):
        which = (
            f"The job had {count(len(olds), 'loop')} and now has {len(news)}, so only the last "
            f"are compared: old loop {olds[-1].loop} and new loop {news[-1].loop}."
        )
        return replace(_compare(olds[-1], news[-1]), loops=which)
    pairs = list(zip(olds, news, strict=True))
    long = [pair for pair in pairs if min(map(_steady_steps, pair)) >= thresholds.MIN_STEPS]
    found = {after.loop: _compare(before, after) for before, after in long or pairs}
    growth = {loop: comparison.certain_growth for loop, comparison in found.items()}
    shown = max(reversed(growth), key=lambda loop: (growth[loop] > 0, abs(growth[loop])))
    words = {loop: f"{grown:+.1%}" if grown else "no change" for loop, grown in growth.items()}
    each = "; ".join(f"{after.loop}: {words.get(after.loop, 'too short')}" for after in news)
    return replace(found[shown], loops=f"{each}. What follows is about loop {shown}.")


def _compare(old: Run, new: Run) -> Comparison:
    before, after = _checked_costs(old), _checked_costs(new)
    totals = sum(before.values()), sum(after.values())
    faster, slower = (old, new) if totals[0] <= totals[1] else (new, old)
    # From the faster run alone, so that nothing that the slower one adds can pass for noise.
    measured = _noise(faster.typical)
    crowding = _crowding(faster, slower) / min(totals)
    noise = (ASSUMED_NOISE if measured is None else max(measured, MIN_NOISE)) + crowding
    phases = []
    for phase in (*names.PHASES, WAITING):
        costs = before.get(phase, 0.0), after.get(phase, 0.0)
        if any(costs):
            # The whole wait for a core may have fallen into any one phase of the step.
            least = max(_NOTABLE_SHARE, 0.0 if phase in names.PAUSES else crowding)
            own = max(noise * min(costs), least * min(totals))
            changed = abs(costs[1] - costs[0]) > own
            runs = (old, new) if costs[0] < costs[1] else (new, old)
            culprit = _culprit(*runs, phase) if changed else None
            phases.append(Change(phase, *costs, own, culprit))
    step = Change("step", *totals, noise * min(totals))
    of_old = crowding * min(totals) / step.old  # as the noise is shown
    return Comparison(step, tuple(phases), tuple(_caveats(old, new, measured, of_old)))


def _steady_steps(run: Run) -> int:
    return max(run.typical.steps - run.typical.warmup_steps, 0)


def _checked_costs(run: Run) -> dict[str, float]:
    which = f"loop {run.loop} of " * run.is_one_loop + f"run {run.name!r}"
    if _steady_steps(run) < thresholds.MIN_STEPS:
        raise InputError(
            f"{which} has {count(_steady_steps(run), 'step')} after its warm-up, "
            f"and a comparison needs {thresholds.MIN_STEPS}"
        )
    costs = _costs(run.typical)
    if not sum(costs.values()):
        raise InputError(f"{which} has steps, but no record of their time")
    return costs


def _costs(rank: Rank) -> dict[str, float]:
    """Means, so that a rare cost counts in full."""
    costs: dict[str, float] = defaultdict(float)
    for phase, seconds in rank.phases.items():
        # Pauses are never warm-up.
        steps = max(rank.steps - (0 if phase in names.PAUSES else rank.warmup_steps), 1)
        waiting = rank.communication.get(phase, 0.0)
        costs[phase] = max(seconds - rank.warmup.get(phase, 0.0) - waiting, 0.0) / steps
        costs[WAITING] += waiting / steps
    return costs


def _crowding(faster: Run, slower: Run) -> float:
    """How much longer a step waited for a core, if the job did not fill the cores by itself."""
    rank = slower.typical
    if strangers_share(slower) <= thresholds.CPU_WAIT_SHARE:
        return 0.0
    # As a share of all the time, since the wait of a long warm-up is not counted apart.
    waits = [r.cpu.wait / r.seconds * sum(_costs(r).values()) for r in (faster.typical, rank)]
    return max(waits[1] - waits[0], 0.0)


def _noise(rank: Rank) -> float | None:
    """Each phase adds at most `MAX_NOISE` of its own time, however unevenly that time falls."""
    costs, spreads = _costs(rank), _spreads(rank)
    levels = {
        phase: costs[phase] + rank.communication.get(phase, 0.0) / rank.steps for phase in spreads
    }
    allowed = sum(min(_SPREADS * spreads[phase], MAX_NOISE * levels[phase]) for phase in spreads)
    return allowed / sum(levels.values()) if any(levels.values()) else None


def _spreads(rank: Rank) -> dict[str, float]:
    """How far each phase's time per step wanders in the course of the run.

    It is the narrowest range that holds half of the blocks, which a rare cost does not widen.
    """
    blocks = _blocks(rank)
    if len(blocks) < _MIN_BLOCKS:
        return {}
    half = (len(blocks) + 1) // 2
    spreads = {}
    for phase in rank.phases.keys() - set(names.PAUSES):
        levels = sorted(block.get(phase, 0.0) for block in blocks)
        spreads[phase] = min(
            high - low for low, high in zip(levels, levels[half - 1 :], strict=False)
        )
    return spreads


def _blocks(rank: Rank) -> list[dict[str, float]]:
    """The time per step of each phase, in about equal parts of the run after its warm-up."""
    seconds: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    steps: dict[int, float] = defaultdict(float)
    done: float = -rank.warmup_steps
    for window in rank.windows:
        if done >= 0:
            block = min(int(done * _BLOCKS / (rank.steps - rank.warmup_steps)), _BLOCKS - 1)
            steps[block] += window.steps
            for phase, spent in window.phases.items():
                seconds[block][phase] += spent
        done += window.steps
    return [{p: s / steps[b] for p, s in seconds[b].items()} for b in steps if steps[b]]


def _culprit(faster: Run, slower: Run, phase: str) -> str | None:
    if phase != WAITING:
        return _function(faster.typical, slower.typical, phase)
    waits = [_costs(run.typical)[WAITING] for run in (faster, slower)]
    last = max((r for r in slower.ranks if r.steps), key=lambda r: r.own_seconds_per_step)
    same = (rank for rank in faster.ranks if rank.number == last.number and rank.steps)
    before = next(same, faster.typical)
    low, high = _costs(before), _costs(last)
    grown = max(names.PHASES, key=lambda phase: high[phase] - low[phase])
    if high[grown] - low[grown] < _CULPRIT_SHARE * (waits[1] - waits[0]):
        return None
    function = _function(before, last, grown)
    return f"rank {last.number}, in {grown}" + (f", {function}" if function else "")


def _function(faster: Rank, slower: Rank, phase: str) -> str | None:
    """The one that accounts for most of the difference in a phase."""
    low, high = _costs(faster)[phase], _costs(slower)[phase]
    # Code is edited between runs, so a function is known by its name and not by its line.
    known = {_LOCATION.sub("", name): share for name, share in _shares(faster, phase)}
    unknown = 0.0 if known else 1.0  # with no samples, any function may have had the whole phase
    gains = {
        name: share * high - known.get(_LOCATION.sub("", name), unknown) * low
        for name, share in _shares(slower, phase)
    }
    name = max(gains, key=lambda name: gains[name], default=None)
    return name if name and gains[name] >= _CULPRIT_SHARE * (high - low) else None


def _shares(rank: Rank, phase: str) -> list[tuple[str, float]]:
    sampled = (function for function in rank.functions if function.phase == phase)
    found = blame_input(rank)[1] if phase == names.DATA else blame(sampled)
    return [*found.breakdown, *([(found.culprit, found.share)] if found.culprit else [])]


def _caveats(old: Run, new: Run, noise: float | None, crowding: float) -> list[str]:
    ranks = old.typical, new.typical
    batches = [rank.samples / rank.steps for rank in ranks]
    caveats = [f"In run {run.name!r}: {gap}" for run in (old, new) for gap in run.gaps]
    if noise is None:
        caveats.append(
            f"The faster run is too brief to show its noise, so {ASSUMED_NOISE:.0%} is assumed."
        )
    elif noise > _HIGH_NOISE:
        caveats.append(
            "The faster run's speed is uneven, so a small change would not show. "
            "If the machine was busy, run both again."
        )
    if crowding > MIN_NOISE:
        caveats.append(
            "Other programs kept the slower run waiting for a core, which adds "
            f"{crowding:.0%} to the noise. For a sharper answer, run both on a quiet machine."
        )
    if all(batches) and max(batches) > _UNEQUAL * min(batches):
        sizes = [figure(round(batch, 1)) for batch in batches]
        caveats.append(f"A step had {sizes[0]} samples and now has {sizes[1]}.")
    if len(old.ranks) != len(new.ranks):
        caveats.append(f"The job had {count(len(old.ranks), 'rank')} and now has {len(new.ranks)}.")
    if max(rank.steps for rank in ranks) > _UNEQUAL * min(rank.steps for rank in ranks):
        caveats.append(
            "The runs differ in length, so a cost that comes once, such as a last checkpoint, "
            "weighs more in the shorter."
        )
    return caveats
