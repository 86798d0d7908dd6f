"""A run, as every reader gives it and as the advisor and the reports see it.

Times are in seconds, and every default means "no signal".
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from stepscope import _names as names

KILLED = "killed"
SILENT = "silent"  # to a metrics store, which cannot tell why
UNTOLD = "ended"  # with no word, as a worker does that is killed when it has finished
OUT_OF_MEMORY = "OutOfMemoryError"

Seconds = dict[str, float]  # by phase
Loop = int | str  # its number, from 1, or `names.LATER_LOOPS`


@dataclass(frozen=True)
class Histogram:
    bounds: tuple[float, ...] = ()
    counts: tuple[float, ...] = ()  # one more than the bounds
    sum: float = 0.0

    @property
    def total(self) -> float:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        return self.sum / self.total if self.total else 0.0

    def bound_above(self, share: float) -> float | None:
        """The least bound that this share of the samples do not exceed."""
        below = zip(self.bounds, itertools.accumulate(self.counts), strict=False)
        return next((bound for bound, count in below if count >= share * self.total), None)


@dataclass(frozen=True)
class Code:
    """A function, with the user's function that called it and the library call that it was in."""

    name: str = ""
    file: str = ""
    line: int = 0
    caller: str = ""
    callee: str = ""

    def __str__(self) -> str:
        text = f"{self.name} ({self.file}:{self.line})" if self.file else self.name
        text += f", called by {self.caller}" if self.caller else ""
        callee = [part for part in self.callee.split(".") if part]
        is_method = callee[-2:-1] and callee[-2].lstrip("_")[:1].isupper()
        called = ".".join(callee[-2 if is_method else -1 :])
        return f"{text}, in {called}" if called and called != self.name else text


@dataclass(frozen=True)
class FunctionTime:
    """An estimate from stack samples: trust its share of its group, not its seconds."""

    code: Code
    phase: str
    seconds: float
    loader: str = ""
    part: str = ""
    process: str = ""  # empty for the training thread
    work: str = ""  # see `names.WORK`


@dataclass(frozen=True)
class Module:
    """Like modules at one place in the model. Times are of one probed step, with the children."""

    name: str  # in its parent, such as `layers.*`; empty where it has none
    kind: str  # its class
    forward: float = 0.0
    backward: float = 0.0
    calls: int = 1
    children: tuple["Module", ...] = ()  # the dearest first; the cheapest are left out
    path: str = ""  # the names from the outermost module's class down, with dots
    operators: tuple[tuple[str, float], ...] = ()  # its own dearest in backward, if they are dear

    @property
    def seconds(self) -> float:
        return self.forward + self.backward

    def walk(self) -> Iterator["Module"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def __str__(self) -> str:
        return self.path if self.path.endswith(self.kind) else f"{self.path} ({self.kind})"


@dataclass(frozen=True)
class GraphLoop:
    """A Python loop that builds much of the autograd graph, in one probed step."""

    code: Code  # without a name where only stack samples can tell
    nodes: int
    depth: int  # of the longest chain of nodes that need each other's results
    forward: float = 0.0
    backward: float = 0.0


@dataclass(frozen=True)
class Model:
    device: str = ""
    precision: str = ""
    threads: int = 0
    parameters: int = 0
    trainable: int = 0
    tensors: int = 0  # that hold the trainable parameters
    not_updated: int = 0  # that get a gradient, but are in no optimizer
    not_updated_in: str = ""  # the module with the most of them
    not_reached: int = 0  # that have a gradient, but not from the backward pass
    not_looked_up: int = 0  # trainable, in the rows of dense embeddings that a step does not use
    largest: tuple[tuple[str, int], ...] = ()  # modules, by their own trainable parameters
    modes: frozenset[str] = frozenset()
    modules: tuple[Module, ...] = ()  # the outermost, the dearest first
    loops: tuple[GraphLoop, ...] = ()
    first_nodes: int = 0  # of the graph, in the first probed step
    nodes: int = 0  # and in the last
    earlier_nodes: int = 0  # of those, made before that step
    graph_keeper: str = ""  # the module that ties them to it, or what extends a Session's graph
    higher_order: int = 0  # 1 if it takes the gradient of a gradient
    inner_loop: int = 0  # 1 if a step runs an optimization of its own, as an attack or MAML does
    width: int = 0  # of a batch of sequences, in tokens
    longest: int = 0
    mean_length: int = 0
    unrolled: int = 0  # the most products with one weight in a compiled function
    unrolled_gradients: int = 0  # the most that one takes
    unrolled_in: str = ""


@dataclass(slots=True)
class Window:
    """What happened in an interval that ends at `time`."""

    time: float
    steps: float = 0
    phases: Seconds = field(default_factory=dict)
    memory: dict[str, float] = field(default_factory=dict)  # bytes, by process
    utilization: float | None = None  # of the device

    @property
    def seconds(self) -> float:
        return sum(self.phases.values())


@dataclass(frozen=True)
class Work:
    seconds: float = 0.0
    on_core: float = 0.0
    batches: float = 0


@dataclass(frozen=True)
class Loader:
    name: str
    settings: dict[str, float] = field(default_factory=dict)
    wait: float = 0.0  # of the training loop, in the phase `data`
    starting_wait: Seconds = field(default_factory=dict)
    passes: float = 0
    starting: Work = Work()
    work: Work = Work()
    queue: Histogram = Histogram()
    evaluation_wait: float = 0.0
    maker: str = ""  # the library whose settings make it
    sampler_share: float = 0.0  # of the waits, in which the loop's own thread draws the order

    @property
    def workers(self) -> int:
        return int(self.settings.get("num_workers", 0))


@dataclass(frozen=True)
class Stage:
    name: str
    code: Code = Code()
    seconds: float = 0.0
    on_core: float | None = None
    elements: float = 0
    parallelism: float = 1
    buffer: float = 0
    queue: Histogram = Histogram()


@dataclass(frozen=True)
class Recompilation:
    code: Code
    count: float
    seconds: float
    reason: str = ""


@dataclass(frozen=True)
class ShortCalls:
    """Of a framework's whole loop, for a batch or two each."""

    code: Code
    count: float
    seconds: float


@dataclass(frozen=True)
class Stall:
    phase: str
    code: Code
    seconds: float
    waiting: bool = False  # for other ranks
    on_inherited_lock: bool = False  # in a worker that was forked while it was held
    may_be_waiting: bool = False  # its stack cannot tell


@dataclass(frozen=True)
class Cpu:
    cores: float = 0
    process: float = 0.0
    wait: float = 0.0
    host_busy: float = 0.0
    host_idle: float = 0.0

    @property
    def busy_share(self) -> float:
        return self.host_busy / (self.host_busy + self.host_idle or 1.0)


@dataclass(frozen=True)
class Pool:
    """The cores of a mask or a quota, and how many ranks draw on them."""

    cores: float
    ranks: float

    @property
    def each(self) -> float:
        return self.cores / self.ranks


@dataclass(frozen=True)
class Limits:
    affinity: int = 0  # a bit for each core
    quotas: dict[str, float] = field(default_factory=dict)  # cores, by cgroup
    memory_group: str = ""  # the cgroup with the least left, or `names.OF_THE_HOST`
    pool: Pool | None = None  # the one that leaves the rank least

    def part_on(self, other: "Limits") -> float:
        """How many of its cores are the other's too, as a share; all, where that is not known."""
        if not (self.affinity and other.affinity):
            return 1.0
        return (self.affinity & other.affinity).bit_count() / self.affinity.bit_count()


@dataclass(frozen=True)
class Device:
    memory: float = 0
    memory_limit: float = 0
    memory_peak: float = 0
    utilization: float | None = None  # by all its processes
    clock: str = ""  # see `names.CLOCK`
    starved: Seconds = field(default_factory=dict)
    out_of_memory_step: int | None = None


@dataclass(frozen=True)
class Rank:
    """With several `loops`, it has only their summed steps and times, and what the process has."""

    number: int = 0
    host: str = ""
    state: str = ""
    steps: int = 0
    samples: int = 0
    phases: Seconds = field(default_factory=dict)
    warmup_steps: int = 0
    warmup: Seconds = field(default_factory=dict)
    spikes: Seconds = field(default_factory=dict)
    spike_steps: dict[str, float] = field(default_factory=dict)
    communication: Seconds = field(default_factory=dict)
    checkpoints: int = 0
    evaluations: int = 0
    collecting: Seconds = field(default_factory=dict)  # garbage, after the warm-up
    longest_collecting: float = 0.0  # in one step
    probing: float = 0.0  # ours, in the phase `other`
    outside: Seconds = field(default_factory=dict)  # the process's, by the part of its life
    outside_functions: tuple[FunctionTime, ...] = ()  # with that part as their phase
    model: Model = Model()
    durations: Histogram = Histogram()
    windows: tuple[Window, ...] = ()
    functions: tuple[FunctionTime, ...] = ()
    loaders: tuple[Loader, ...] = ()
    stages: tuple[Stage, ...] = ()
    recompilations: tuple[Recompilation, ...] = ()
    short_calls: tuple[ShortCalls, ...] = ()  # the process's
    stalls: tuple[Stall, ...] = ()
    stalled_for: float = 0.0  # when the rank was last heard from
    stall_step: int = 0  # the host's, in the latest
    cpu: Cpu = Cpu()
    limits: Limits = Limits()
    memory_available: float | None = None
    device: Device = Device()
    is_inference: bool = False  # a step is a batch, and nothing trains
    loop: Loop | None = 1  # None where the run has no loop, or several
    loops: tuple["Rank", ...] = ()  # the same loops on every rank

    @property
    def seconds(self) -> float:
        return sum(self.phases.values())

    @property
    def is_detailed(self) -> bool:
        return bool(self.cpu.cores) or any(part.durations.total for part in (self, *self.loops))

    @property
    def wall_seconds(self) -> float:
        """Of the process, so not for one of several loops."""
        return self.seconds + sum(self.outside.values())

    @property
    def own_seconds(self) -> float:
        return self.seconds - sum(self.communication.values())

    @property
    def own_seconds_per_step(self) -> float:
        return self.own_seconds / max(self.steps, 1)

    @property
    def wait_per_step(self) -> float:
        return sum(self.communication.values()) / max(self.steps, 1)


@dataclass(frozen=True)
class Timed:
    """A scope or an operator, summed over the ranks."""

    name: str
    seconds: float
    calls: float


@dataclass(frozen=True)
class UserMetric:
    name: str
    labels: tuple[tuple[str, str], ...]
    unit: str
    value: float | str | Histogram


@dataclass(frozen=True)
class Dropped:
    item: str
    source: str
    count: float


@dataclass(frozen=True)
class Span:
    name: str
    start: float  # from the start of its step
    seconds: float
    depth: int


@dataclass(frozen=True)
class StepTrace:
    step: int
    rank: int
    seconds: float
    spans: tuple[Span, ...]
    loop: str = ""  # as its span has it, so empty for the first


@dataclass(frozen=True)
class Attempt:
    """One start of a run. Its steps and `parts` are those of the rank that came furthest."""

    started: float  # Unix times
    ended: float  # or was last heard from
    state: str
    ranks: int
    steps: int
    parts: (
        Seconds  # of its time and the time down before it; what it did again counts as productive
    )
    resumed_step: int | None = None  # the trainer's own count before its first step
    saved_steps: int | None = None  # of its own, at its last checkpoint
    is_stuck: bool = False  # when it was last heard from
    redone_steps: int | None = 0  # None where it cannot be known

    @property
    def redone_seconds(self) -> float:
        return self.parts[names.PRODUCTIVE] * (self.redone_steps or 0) / max(self.steps, 1)


@dataclass(frozen=True)
class Run:
    name: str = ""
    ranks: tuple[Rank, ...] = ()
    attempts: tuple[Attempt, ...] = ()  # a rank has the totals of them all
    started: float = 0.0  # Unix times of the first and the last data
    updated: float = 0.0
    scopes: tuple[Timed, ...] = ()
    operators: tuple[Timed, ...] = ()
    metrics: tuple[UserMetric, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    notes: tuple[str, ...] = ()  # what could not be measured or read
    gaps: tuple[str, ...] = ()  # those of the notes that mean missing data; see `with_gaps`
    slowest: tuple[StepTrace, ...] = ()  # only where a report asks for them
    is_one_loop: bool = False  # of a run that has several

    def with_notes(self, notes: Iterable[str]) -> "Run":
        return replace(self, notes=(*self.notes, *notes))

    def with_gaps(self, gaps: Iterable[str]) -> "Run":
        """They come first, so that a report with little room shows them."""
        gaps = tuple(gaps)
        return replace(self, notes=gaps + self.notes, gaps=gaps + self.gaps)

    @property
    def is_partial(self) -> bool:
        return bool(self.gaps)

    @functools.cached_property
    def typical(self) -> Rank:
        """The rank in the middle, by the time that it spends other than waiting for the rest.

        A metrics store has the details of only a few ranks, so there it is the nearest of those.
        """
        training = [rank for rank in self.ranks if rank.steps] or [*self.ranks] or [Rank()]
        training.sort(key=lambda rank: rank.own_seconds_per_step)
        middle = training[(len(training) - 1) // 2]
        if middle.is_detailed:
            return middle
        detailed, usual = (r for r in training if r.is_detailed), middle.own_seconds_per_step
        return min(detailed, key=lambda r: abs(r.own_seconds_per_step - usual), default=middle)

    @functools.cached_property
    def brief_ranks(self) -> frozenset[int]:
        """Those that exported only their main figures, beside others that exported all."""
        brief = (rank.number for rank in self.ranks if rank.steps and not rank.is_detailed)
        return frozenset(brief if self.typical.is_detailed else ())

    @property
    def pool(self) -> Pool:
        """The typical rank's. Where that was not recorded, all that train on its host share."""
        on_host = sum(rank.host == self.typical.host for rank in self.ranks if rank.steps)
        return self.typical.limits.pool or Pool(self.typical.cpu.cores, on_host or 1)

    @functools.cached_property
    def loops(self) -> tuple["Run", ...]:
        """Each of several loops as a run of its own; none if there is only one."""
        return tuple(
            replace(self, ranks=tuple(_loop(rank, n) for rank in self.ranks), is_one_loop=True)
            for n in range(len(self.typical.loops))
        )

    @property
    def loop(self) -> Loop | None:
        return self.typical.loop if self.ranks else None

    @property
    def state(self) -> str:
        if len(self.attempts) > 1 and self.attempts[-1].state:  # the latest may have fewer ranks
            return self.attempts[-1].state
        return worst_state(rank.state for rank in self.ranks)

    @functools.cached_property
    def goodput_parts(self) -> Seconds:
        """The wall time from the first attempt's start to the last one's end."""
        if not (attempts := self.attempts):
            return {}
        parts = {part: sum(a.parts[part] for a in attempts) for part in attempts[0].parts}
        parts[names.REDONE] = sum(attempt.redone_seconds for attempt in attempts)
        parts[names.PRODUCTIVE] -= parts[names.REDONE]
        rest = attempts[-1].ended - attempts[0].started - sum(parts.values())
        return {**parts, names.OTHER: max(rest, 0.0)}

    @property
    def goodput(self) -> float | None:
        wall = sum(self.goodput_parts.values())
        return self.goodput_parts[names.PRODUCTIVE] / wall if wall else None


def worst_state(states: Iterable[str]) -> str:
    """`running` while any rank is; else the ending that most likely caused the others."""
    # After one rank has died, its peers fail in their collectives or are terminated.
    order = {
        names.RUNNING: 0,
        KILLED: 1,
        SILENT: 1,
        names.SIGTERM: 3,
        UNTOLD: 4,
        names.FINISHED: 5,
        "": 6,
    }
    return min(states, key=lambda state: order.get(state, 2), default="")


def _loop(rank: Rank, index: int) -> Rank:
    """It has its process's state, but only the last to train can have died for want of memory."""
    last = next((r for r in reversed(rank.loops) if r.steps or r.device.out_of_memory_step), None)
    is_spared = rank.state == OUT_OF_MEMORY and rank.loops[index] is not last
    return replace(rank.loops[index], state="" if is_spared else rank.state)
