"""Turns one thread's events into steps that tile its training loop."""

import copy
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from stepscope import _names as names
from stepscope._recording import events
from stepscope._recording.evaluation import EvaluationDetector
from stepscope._recording.events import IDLE, Activity, Authority, Fetch, Kind, Mark, Role, Signal
from stepscope._recording.pattern import Columns, Pattern
from stepscope._recording.segment import Segment, StackSample
from stepscope._recording.steps import Steps

MAX_EDGES = 1024
_MAX_SAMPLES = 4096
_MAX_FETCHES = 4096
_MAX_SUSPENSIONS = 256
_LONGEST_PATTERN = 200  # events; a step with more is long enough to pay for the general route
_LEAST_REPEATS = 4  # for which learning a pattern pays
_STEPS_BETWEEN_ATTEMPTS = 16

_PLAIN, _OPEN, _FETCH, _TRAIN, _INFER, _UPDATE, _WAIT = Role
_NO_STEP = Mark(Authority.DETECTION, count=0)


class StepDetector:
    def __init__(self) -> None:
        self.fetches: deque[Fetch] = deque(maxlen=_MAX_FETCHES)
        self.stack_samples: deque[StackSample] = deque(maxlen=_MAX_SAMPLES)
        self.suspensions: deque[tuple[float, float]] = deque(maxlen=_MAX_SUSPENSIONS)
        self.activity = IDLE
        self.authority = Authority.DETECTION
        self.last_event_at = 0.0
        self.observer: Callable[[list[Any]], None] | None = None  # of the events, after a stall
        self.looping = False  # a step has ended since the loop began
        self.has_steps = False  # if only a pending one; its owner may clear this
        self.seen: Counter[Activity] = Counter()  # until the first step, to say why there is none
        self._is_set_up = False
        self._batches: list[Steps] = []
        self._closed: list[tuple[Segment, Mark]] = []  # after those
        self._unread, self._position = Columns([], [], []), 0
        # For each open activity: its role, what it interrupted, when, and its detail.
        self._open: list[tuple[Role, Activity, float, Any]] = []
        self._segment: Segment | None = None
        # Updates that wait to be told whether the step is over, by optimizer.
        self._pending: dict[Any, Segment] = {}
        self._cut_by: Any = None  # the optimizer or authority with which the last event cut
        self._evaluation = EvaluationDetector()
        self._updating = self._in_marked_step = self._has_gradient = self.has_trained = False

    @property
    def inside_activity(self) -> bool:
        return bool(self._open)

    @property
    def has_closed(self) -> bool:
        return bool(self._batches or self._closed)

    @property
    def has_pending_step(self) -> bool:
        return bool(self._pending)

    def feed(self, flat: list[Any]) -> None:
        """Take each event's kind, time and detail. An interrupt loses no more than one event."""
        if self.observer:
            self.observer(flat)
        left = self._unread.between(self._position, len(self._unread.kinds))
        unread = Columns(left.kinds + flat[::3], left.times + flat[1::3], left.details + flat[2::3])
        self._unread, self._position = unread, 0
        kinds, times, details = unread
        cuts: dict[Any, int] = {}
        attempts: dict[Any, int] = {}
        while (position := self._position) < len(kinds):
            self._position += 1
            self._read(kinds[position], times[position], details[position])
            if (cut := self._cut_by) is not None:
                self._cut_by, length = None, position - cuts.get(cut, position)
                if length and position >= attempts.get(cut, 0) and not self._skip_repeats(length):
                    attempts[cut] = position + length * _STEPS_BETWEEN_ATTEMPTS
                cuts[cut] = self._position - 1
        self._unread = Columns([], [], [])
        if self._segment and len(self._segment.edges) > MAX_EDGES:
            undecided = self._evaluation.undecided_since
            if undecided is not None and undecided <= self._segment.end:
                self._evaluation.training(self._segment)
            self._settle_decided(self._segment)

    def take(self) -> list[Steps]:
        """What has closed since the last call."""
        self._end_batch()
        taken, self._batches = self._batches, []
        return taken

    def close_pending_step(self) -> None:
        self._close_pending(len(self._pending))

    def close_all(self) -> None:
        self.close_pending_step()
        self.release_evaluation()

    def release_evaluation(self) -> None:
        """Give out a long evaluation's time while it lasts, not only with the step after it."""
        if self._segment and self.has_trained:
            self._settle_decided(self._segment)
            part = Segment(self._segment.start, IDLE)
            for activity in [a for a in self._segment.seconds if a.phase == names.EVALUATION]:
                part.seconds[activity] = self._segment.seconds.pop(activity)
                part.began[activity] = self._segment.began[activity]
            if part.seconds:
                self._closed.append((part, _NO_STEP))

    def _read(self, kind: Kind, at: float, detail: Any) -> None:
        if self.suspensions:
            self._skip_suspensions(at)
        self.last_event_at = at
        segment = self._segment or self._begin(at)
        if kind is None:
            self._leave(segment, at, detail)
        elif type(kind) is Activity:
            self._enter(segment, kind, at, detail)
        else:
            self._signal(segment, kind, at, detail)

    def _skip_repeats(self, length: int) -> bool:
        """Total the coming steps by columns, if they repeat each other. Call it at a cut."""
        unread, first = self._unread, self._position
        step = unread.between(first, first + length)
        if length > _LONGEST_PATTERN or self._open or self.suspensions:
            return False
        if unread.kinds[first : first + _LEAST_REPEATS * length] != step.kinds * _LEAST_REPEATS:
            return False
        # The last one takes the general route, since only the next event tells that it is over.
        pattern = self._learn(step)
        if not pattern or (count := pattern.repeats(unread, first) - 1) < 1:
            return False
        repeated = unread.between(first, first + count * length)
        steps = pattern.steps(self.last_event_at, repeated, self.stack_samples)
        self.close_pending_step()
        self._end_batch()
        self._position, self.last_event_at = first + count * length, repeated.times[-1]
        self._begin(self.last_event_at)
        self._batches.append(steps)
        self.fetches.extend(pattern.fetches(repeated))
        return True

    def _learn(self, step: Columns) -> Pattern | None:
        """Give the events to a copy. If they make one step and change nothing, they always will."""
        twin, length = copy.copy(self), len(step.kinds)
        twin.fetches, twin.stack_samples, twin._closed, twin._open = deque(), deque(), [], []
        twin._evaluation, twin.seen = self._evaluation.copy(), Counter()
        twin._pending = {key: Segment(-1, IDLE, was.site) for key, was in self._pending.items()}
        twin._begin(0)
        for at, (kind, detail) in enumerate(zip(step.kinds, step.details, strict=True), 1):
            # One sample in each batch shows whether any batch is taken back as evaluation.
            twin._read(kind, at, (1, 0) if kind is None and type(detail) is tuple else detail)
        if twin._state() != self._state():
            return None
        twin.close_pending_step()
        if len(twin._closed) != 1 + bool(self._pending):
            return None
        made, mark = twin._closed[-1]
        is_whole = (made.start, made.end, made.samples) == (0, length, len(twin.fetches))
        return Pattern(step, made, mark, list(twin.fetches)) if is_whole and mark.count else None

    def _state(self) -> object:
        """All that decides what becomes of the events after a cut."""
        return (
            (self.activity, self.authority, self.looping, len(self._open)),
            (self._updating, self._in_marked_step, self._has_gradient, self.has_trained),
            [(key, segment.site) for key, segment in self._pending.items()],
            self._evaluation.state(),
        )

    def _end_batch(self) -> None:
        if closed := self._closed:
            self._closed = []
            self._batches.append(Steps.of(closed))

    def _skip_suspensions(self, until: float) -> None:
        """A suspension's bounds are rough, but it lies between two events that are far apart."""
        while self.suspensions and self._segment:
            start, end = self.suspensions[0]
            edges = self._segment.edges
            first, last = max(start, self.last_event_at, edges[-1][0]), min(end, until)
            if last - first > (end - start) / 2:
                edges += [(first, events.SUSPENDED), (last, self.activity)]
            elif until < end:
                break
            self.suspensions.popleft()

    def _begin(self, at: float) -> Segment:
        self._segment = Segment(at, self.activity)
        return self._segment

    def _enter(self, segment: Segment, activity: Activity, at: float, detail: Any) -> None:
        outer, role = self.activity, activity.role
        if not self.has_trained:
            self.seen[activity] += 1
        if activity is events.SCORING and not self._is_set_up:
            activity = outer
        elif outer.opaque and not activity.shows_through:
            activity, role = _within(outer, activity)
        if role is _TRAIN:
            if not self._has_gradient:
                segment = self._first_gradient(segment, activity, at)
            self._evaluation.training(segment, detail)
        elif role is _FETCH or role is _OPEN:
            segment = self._enter_fetch(segment, activity, at, detail)
        elif role is _UPDATE:
            role = self._enter_update(segment, detail)
        elif role is _INFER:
            if not self._in_marked_step and not self._updating:
                self._evaluation.inferring(at, detail)
        elif role is _WAIT:
            activity = events.waiting_in(outer.phase)
        self._open.append((role, outer, at, detail))
        self.activity = activity
        if activity is not outer:
            segment.edges.append((at, activity))

    def _leave(self, segment: Segment, at: float, result: Any) -> None:
        if not self._open:
            return
        role, outer, entered, detail = self._open.pop()
        left, self.activity = self.activity, outer
        if left is not outer:
            segment.edges.append((at, outer))
        if role is _UPDATE:
            self._updating = False
            if self.authority is Authority.DETECTION:
                self._pending[detail] = self._cut(segment, at, by=(detail,))
                if result:
                    self.close_pending_step()
        elif role is _FETCH:
            self._leave_fetch(segment, left, entered, at, result)
        elif role is _INFER and not self._in_marked_step:
            self._evaluation.inferred(at)

    def _first_gradient(self, segment: Segment, activity: Activity, at: float) -> Segment:
        self._has_gradient = activity.phase == names.BACKWARD
        only_inference = all(seen.role is _INFER or seen is IDLE for _, seen in segment.edges)
        return self._restart(segment, at) if only_inference and not self._open else segment

    def _enter_fetch(self, segment: Segment, activity: Activity, at: float, site: Any) -> Segment:
        if activity.role is _OPEN:
            if not self._has_gradient and any(
                a.role not in (_OPEN, _PLAIN) for _, a in segment.edges
            ):
                segment = self._restart(segment, at)
        else:
            # Another call site may be fetching for another optimizer in the same iteration.
            if self._pending and site == next(iter(self._pending.values())).site:
                self.close_pending_step()
            segment.site = segment.site or site
        if not self._in_marked_step:
            self._evaluation.fetching(segment, at, activity.loader)
        return segment

    def _leave_fetch(
        self, segment: Segment, fetch: Activity, start: float, end: float, batch: Any
    ) -> None:
        if batch is not None:
            self.fetches.append((fetch.loader, start, end, batch[1]))
            segment.samples += batch[0]
            self._evaluation.undecided_samples += batch[0]
        else:
            self._evaluation.pass_ended(segment, end)
            if not self._has_gradient and not self._open:
                self._end_loop(segment, end)

    def _enter_update(self, segment: Segment, optimizer: Any) -> Role:
        if self._updating:  # one optimizer inside another
            return _PLAIN
        self._updating = self._has_gradient = True
        self._evaluation.training(segment)
        if optimizer in self._pending:
            # If not the first comes round again, those before it belonged to an earlier loop.
            if self._pending[optimizer].site or not next(iter(self._pending.values())).site:
                self._close_pending(list(self._pending).index(optimizer))
            self.close_pending_step()
        return _UPDATE

    def _signal(self, segment: Segment, signal: Any, at: float, detail: Any) -> None:
        if signal is Signal.DEVICE_BUSY or signal is Signal.DEVICE_IDLE:
            if self.activity.phase in (names.OTHER, names.DATA) and self.activity.role is not _WAIT:
                is_busy = signal is Signal.DEVICE_BUSY
                segment.edges.append((at, events.COMPUTE if is_busy else self.activity))
        elif signal is Signal.BEGIN_STEP:
            if self._yield_to(detail):
                self._evaluation.training(segment)
                self._in_marked_step = self._has_gradient = True
        elif signal is Signal.END_STEP:
            self._end_marked_step(segment, at, detail)
        else:
            self._is_set_up |= signal is Signal.SET_UP
            is_under_way = self.looping or self._pending or self._in_marked_step
            if signal is Signal.END_LOOP or not is_under_way:
                self._end_loop(segment, at)

    def _yield_to(self, authority: Authority) -> bool:
        if authority > self.authority:
            self.close_pending_step()
            self.authority = authority
        return authority is self.authority

    def _end_marked_step(self, segment: Segment, at: float, mark: Mark) -> None:
        if self._yield_to(mark.authority):
            self._evaluation.training(segment)
            self._in_marked_step = False
            if mark.count:
                self._close(self._cut(segment, at, by=mark.authority), mark)

    def _cut(self, segment: Segment, at: float, by: Any) -> Segment:
        segment.settle(at, self.stack_samples)
        self._begin(at)
        self._cut_by, self.has_steps = by, True
        return segment

    def _close_pending(self, count: int) -> None:
        if count:
            step, *later = [self._pending.pop(key) for key in list(self._pending)[:count]]
            for update in later:
                step.extend(update)
            self._close(step, events.DETECTED)

    def _close(self, segment: Segment, mark: Mark) -> None:
        self._closed.append((segment, mark))
        self.looping = self.has_trained = self._has_gradient = True

    def _settle_decided(self, segment: Segment) -> None:
        undecided = self._evaluation.undecided_since
        until = segment.edges[-1][0] if undecided is None else undecided
        if until > segment.end:
            segment.settle(until, self.stack_samples)

    def _restart(self, segment: Segment, at: float) -> Segment:
        self._end_loop(segment, at)
        return self._begin(at)

    def _end_loop(self, segment: Segment, at: float) -> None:
        """Keep the tail of a loop, but not what the script does before or after one."""
        self.close_pending_step()
        self._evaluation.loop_ended(segment)
        last_fetch = next((t for t, seen in segment.edges if seen.phase == names.DATA), None)
        if self.looping and last_fetch is not None:
            segment.settle(last_fetch, self.stack_samples)
        in_last_iteration = segment.seconds.get(IDLE, 0.0) if self.looping else 0.0
        segment.settle(at, self.stack_samples)
        kept = set(names.PHASES if self.looping else names.PAUSES) - {names.OTHER}
        segment.seconds = {a: s for a, s in segment.seconds.items() if a.phase in kept}
        segment.sampled = {k: s for k, s in segment.sampled.items() if k[0].phase in kept}
        if in_last_iteration:
            segment.seconds[IDLE] = in_last_iteration
        if self.has_trained:
            self._closed.append((segment, _NO_STEP))
        self._segment = None
        self.looping = self._has_gradient = self._in_marked_step = False
        if self.authority is Authority.FRAMEWORK:
            self.authority = Authority.DETECTION


def _within(outer: Activity, inner: Activity) -> tuple[Activity, Role]:
    """What becomes of an activity inside an opaque one."""
    if inner.role is _UPDATE and outer.phase == names.BACKWARD:  # an optimizer run from a hook
        return inner, _UPDATE
    if inner.loader and not outer.loader:  # the phase stays, but the loader gets the credit
        if outer.phase == names.DATA:
            return inner, inner.role
        if outer.phase == names.EVALUATION:
            return events.as_evaluation(inner), _PLAIN
    return outer, _PLAIN
