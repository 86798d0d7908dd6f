"""What a thread can be doing, as instrumentors and users report it."""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

from stepscope import _names as names


class Role(enum.Enum):
    """What an activity says about where steps begin and end, and the detail that it comes with."""

    PLAIN = enum.auto()
    OPEN = enum.auto()  # begins a pass over a loader
    FETCH = enum.auto()  # enter: the call site; leave: (samples, bytes), or None at the pass's end
    TRAIN = enum.auto()  # enter: the model's id, if there is one
    INFER = enum.auto()  # a forward pass that may be evaluation; enter: the id of a resting model
    UPDATE = enum.auto()  # enter: the optimizer's id; leave: whether no other optimizer exists
    WAIT = enum.auto()  # for other ranks, within whatever phase is open


@dataclass(frozen=True, eq=False, slots=True)
class Activity:
    phase: str
    role: Role = Role.PLAIN
    loader: str = ""
    part: str = ""
    opaque: bool = False  # what happens inside it belongs to it
    shows_through: bool = False  # even inside an opaque one


class Signal(enum.Enum):
    """An instant, not an interval."""

    BEGIN_STEP = enum.auto()  # detail: an Authority
    END_STEP = enum.auto()  # detail: a Mark
    END_LOOP = enum.auto()
    SET_UP = enum.auto()  # the job is still building its model or optimizer
    DEVICE_BUSY = enum.auto()
    DEVICE_IDLE = enum.auto()


class Authority(enum.IntEnum):
    """Who says where steps end. Once one has spoken, those below it are ignored."""

    DETECTION = 0
    FRAMEWORK = 1
    USER = 2


class Mark(NamedTuple):
    authority: Authority
    count: int = 1  # type: ignore[assignment]  # steps done at once; 0 for one that failed
    number: int | None = None  # the framework's own number for the last of them
    samples: int | None = None  # else those fetched


DETECTED = Mark(Authority.DETECTION)
ONE_STEP = Mark(Authority.FRAMEWORK)

# An event is a kind, a time and a detail. The kind None leaves the innermost open activity.
Kind = Activity | Signal | None
Fetch = tuple[str, float, float, int]  # a loader's name, start and end in seconds, bytes
NO_BATCH = (-1, 0)  # the size of what a fetch returns to say that its pass has ended

IDLE = Activity(names.OTHER)
SUSPENDED = Activity(names.OTHER)  # time that is counted nowhere
FORWARD = Activity(names.FORWARD, Role.TRAIN)
INFERENCE = Activity(names.FORWARD, Role.INFER)
BACKWARD = Activity(names.BACKWARD, Role.TRAIN, opaque=True)
UPDATE = Activity(names.OPTIMIZER, Role.UPDATE)
OPTIMIZER = Activity(names.OPTIMIZER)
COMPUTE = Activity(names.COMPUTE)
COMPILE = Activity(names.COMPILE, opaque=True, shows_through=True)
CHECKPOINT = Activity(names.CHECKPOINT, opaque=True)
SERIALIZING = Activity(names.CHECKPOINT, opaque=True)  # perhaps only into memory
EVALUATION = Activity(names.EVALUATION, opaque=True)
SCORING = Activity(names.EVALUATION, opaque=True)  # a trainer's; all there is, if it never trains
COMMUNICATION = Activity(names.OTHER, Role.WAIT, shows_through=True)

_OPAQUE = (names.DATA, names.BACKWARD, names.COMPILE, *names.PAUSES)
MARKED = {
    phase: Activity(phase, opaque=phase in _OPAQUE, shows_through=True) for phase in names.PHASES
}


@functools.cache
def waiting_in(phase: str) -> Activity:
    return Activity(phase, Role.WAIT, opaque=True)


@functools.cache
def as_evaluation(activity: Activity) -> Activity:
    if activity.phase in (names.COMPILE, *names.PAUSES) or activity is SUSPENDED:
        return activity
    role = Role.WAIT if activity.role is Role.WAIT else Role.PLAIN
    return Activity(names.EVALUATION, role, activity.loader, activity.part, opaque=True)
