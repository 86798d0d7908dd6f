"""Folds one thread's events into steps that tile its training loop."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stepscope import _names as names
from stepscope._steps import activities
from stepscope._steps.activities import IDLE, Activity, Authority, Event, Mark, Role, Signal
from stepscope._steps.evaluation import EvaluationDetector
from stepscope._steps.stretch import Sample, Stretch

MAX_EDGES = 1024
_MAX_SAMPLES = 4096
_MAX_FETCHES = 4096
_MAX_SUSPENSIONS = 256

_PLAIN, _OPEN, _FETCH, _TRAIN, _INFER, _UPDATE, _WAIT = Role
_DETECTED = Mark(Authority.DETECTION)
_NO_STEP = Mark(Authority.DETECTION, count=0)


class Closed(NamedTuple):
    """A step, or with a count of 0, time that belongs to the loop but to no step."""

    stretch: Stretch
    mark: Mark


class Timeline:
    def __init__(self) -> None:
        self.closed: list[Closed] = []
        self.fetches: deque[tuple[str, float, float, int]] = deque(maxlen=_MAX_FETCHES)
        self.stack_samples: deque[Sample] = deque(maxlen=_MAX_SAMPLES)
        self.suspensions: deque[tuple[float, float]] = deque(maxlen=_MAX_SUSPENSIONS)
        self.activity = IDLE
        self.last_event_at = 0.0
        self.looping = False  # a step has ended since the loop began
        self._authority = Authority.DETECTION
        # For each open activity: its role, what it interrupted, when, and its detail.
        self._open: list[tuple[Role, Activity, float, Any]] = []
        self._stretch: Stretch | None = None
        # Updates that wait to be told whether the step is over, by optimizer.
        self._legs: dict[Any, Stretch] = {}
        self._evaluation = EvaluationDetector()
        self._updating = self._in_marked_step = self._has_gradient = self._has_trained = False

    @property
    def inside_activity(self) -> bool:
        return bool(self._open)

    def feed(self, events: Iterable[Event]) -> None:
        for what, at, detail in self._skipping_suspensions(events) if self.suspensions else events:
            self.last_event_at = at
            stretch = self._stretch or self._begin(at)
            if what is None:
                self._leave(stretch, at, detail)
            elif type(what) is Activity:
                self._enter(stretch, what, at, detail)
            else:
                self._signal(stretch, what, at, detail)
        if self._stretch and len(self._stretch.edges) > MAX_EDGES:
            undecided = self._evaluation.undecided_since
            if undecided is not None and undecided <= self._stretch.end:
                self._evaluation.training(self._stretch)
            self._settle_decided(self._stretch)

    def close_pending_step(self) -> None:
        self._close_legs(len(self._legs))

    def release_evaluation(self) -> None:
        """Give out a long evaluation's time while it lasts, not only with the step after it."""
        if self._stretch and self._has_trained:
            self._settle_decided(self._stretch)
            part = Stretch(self._stretch.start, IDLE)
            for activity in [a for a in self._stretch.seconds if a.phase == names.EVALUATION]:
                part.seconds[activity] = self._stretch.seconds.pop(activity)
            if part.seconds:
                self.closed.append(Closed(part, _NO_STEP))

    def _skipping_suspensions(self, events: Iterable[Event]) -> Iterator[Event]:
        """A suspension's bounds are rough, but it lies between two events that are far apart."""
        for event in events:
            while self.suspensions and self._stretch:
                start, end = self.suspensions[0]
                edges = self._stretch.edges
                first, last = max(start, self.last_event_at, edges[-1][0]), min(end, event[1])
                if last - first > (end - start) / 2:
                    edges += [(first, activities.SUSPENDED), (last, self.activity)]
                elif event[1] < end:
                    break
                self.suspensions.popleft()
            yield event

    def _begin(self, at: float) -> Stretch:
        self._stretch = Stretch(at, self.activity)
        return self._stretch

    def _enter(self, stretch: Stretch, activity: Activity, at: float, detail: Any) -> None:
        outer, role = self.activity, activity.role
        if outer.absorbs and not activity.insists:
            activity, role = _within(outer, activity)
        if role is _TRAIN:
            if not self._has_gradient:
                stretch = self._first_gradient(stretch, activity, at)
            self._evaluation.training(stretch, detail)
        elif role is _FETCH or role is _OPEN:
            stretch = self._enter_fetch(stretch, activity, at, detail)
        elif role is _UPDATE:
            role = self._enter_update(stretch, detail)
        elif role is _INFER:
            if not self._in_marked_step and not self._updating:
                self._evaluation.inferring(at, detail)
        elif role is _WAIT:
            activity = activities.waiting_in(outer.phase)
        self._open.append((role, outer, at, detail))
        self.activity = activity
        if activity is not outer:
            stretch.edges.append((at, activity))

    def _leave(self, stretch: Stretch, at: float, result: Any) -> None:
        if not self._open:
            return
        role, outer, entered, detail = self._open.pop()
        left, self.activity = self.activity, outer
        if left is not outer:
            stretch.edges.append((at, outer))
        if role is _UPDATE:
            self._updating = False
            if self._authority is Authority.DETECTION:
                self._legs[detail] = self._cut(stretch, at)
                if result:
                    self.close_pending_step()
        elif role is _FETCH:
            self._leave_fetch(stretch, left, entered, at, result)
        elif role is _INFER and not self._in_marked_step:
            self._evaluation.inferred(at)

    def _first_gradient(self, stretch: Stretch, activity: Activity, at: float) -> Stretch:
        self._has_gradient = activity.phase == names.BACKWARD
        only_inference = all(seen.role is _INFER or seen is IDLE for _, seen in stretch.edges)
        return self._restart(stretch, at) if only_inference and not self._open else stretch

    def _enter_fetch(self, stretch: Stretch, activity: Activity, at: float, site: Any) -> Stretch:
        if activity.role is _OPEN:
            if not self._has_gradient and any(
                a.role not in (_OPEN, _PLAIN) for _, a in stretch.edges
            ):
                stretch = self._restart(stretch, at)
        else:
            # Another call site may be fetching for another optimizer in the same iteration.
            if self._legs and site == next(iter(self._legs.values())).site:
                self.close_pending_step()
            stretch.site = stretch.site or site
        if not self._in_marked_step:
            self._evaluation.fetching(stretch, at, activity.loader)
        return stretch

    def _leave_fetch(
        self, stretch: Stretch, fetch: Activity, start: float, end: float, batch: Any
    ) -> None:
        if batch is not None:
            self.fetches.append((fetch.loader, start, end, batch[1]))
            stretch.samples += batch[0]
            self._evaluation.undecided_samples += batch[0]
        else:
            self._evaluation.pass_ended(stretch, end)
            if not self._has_gradient and not self._open:
                self._end_loop(stretch, end)

    def _enter_update(self, stretch: Stretch, optimizer: Any) -> Role:
        if self._updating:  # one optimizer inside another
            return _PLAIN
        self._updating = self._has_gradient = True
        self._evaluation.training(stretch)
        if optimizer in self._legs:
            # If not the first comes round again, those before it belonged to an earlier loop.
            if self._legs[optimizer].site or not next(iter(self._legs.values())).site:
                self._close_legs(list(self._legs).index(optimizer))
            self.close_pending_step()
        return _UPDATE

    def _signal(self, stretch: Stretch, signal: Any, at: float, detail: Any) -> None:
        if signal is Signal.DEVICE_BUSY:
            if self.activity.phase in (names.OTHER, names.DATA) and self.activity.role is not _WAIT:
                stretch.edges += [(at, activities.COMPUTE), (detail, self.activity)]
        elif signal is Signal.BEGIN_STEP:
            if self._yield_to(detail):
                self._evaluation.training(stretch)
                self._in_marked_step = self._has_gradient = True
        elif signal is Signal.END_STEP:
            self._end_marked_step(stretch, at, detail)
        elif signal is Signal.END_LOOP or not (self.looping or self._legs or self._in_marked_step):
            self._end_loop(stretch, at)

    def _yield_to(self, authority: Authority) -> bool:
        if authority > self._authority:
            self.close_pending_step()
            self._authority = authority
        return authority is self._authority

    def _end_marked_step(self, stretch: Stretch, at: float, mark: Mark) -> None:
        if self._yield_to(mark.authority):
            self._evaluation.training(stretch)
            self._in_marked_step = False
            if mark.count:
                self._close(self._cut(stretch, at), mark)

    def _cut(self, stretch: Stretch, at: float) -> Stretch:
        stretch.settle(at, self.stack_samples)
        self._begin(at)
        return stretch

    def _close_legs(self, count: int) -> None:
        if count:
            step, *later = [self._legs.pop(key) for key in list(self._legs)[:count]]
            for leg in later:
                step.absorb(leg)
            self._close(step, _DETECTED)

    def _close(self, stretch: Stretch, mark: Mark) -> None:
        self.closed.append(Closed(stretch, mark))
        self.looping = self._has_trained = self._has_gradient = True

    def _settle_decided(self, stretch: Stretch) -> None:
        undecided = self._evaluation.undecided_since
        until = stretch.edges[-1][0] if undecided is None else undecided
        if until > stretch.end:
            stretch.settle(until, self.stack_samples)

    def _restart(self, stretch: Stretch, at: float) -> Stretch:
        self._end_loop(stretch, at)
        return self._begin(at)

    def _end_loop(self, stretch: Stretch, at: float) -> None:
        """Keep the tail of a loop, but not what the script does before or after one."""
        self.close_pending_step()
        self._evaluation.loop_ended(stretch)
        last_fetch = next((t for t, seen in stretch.edges if seen.phase == names.DATA), None)
        if self.looping and last_fetch is not None:
            stretch.settle(last_fetch, self.stack_samples)
        in_last_iteration = stretch.seconds.get(IDLE, 0.0) if self.looping else 0.0
        stretch.settle(at, self.stack_samples)
        kept = set(names.PHASES if self.looping else names.PAUSES) - {names.OTHER}
        stretch.seconds = {a: s for a, s in stretch.seconds.items() if a.phase in kept}
        stretch.sightings = {k: s for k, s in stretch.sightings.items() if k[0].phase in kept}
        if in_last_iteration:
            stretch.seconds[IDLE] = in_last_iteration
        if self._has_trained:
            self.closed.append(Closed(stretch, _NO_STEP))
        self._stretch = None
        self.looping = self._has_gradient = self._in_marked_step = False
        if self._authority is Authority.FRAMEWORK:
            self._authority = Authority.DETECTION


def _within(outer: Activity, inner: Activity) -> tuple[Activity, Role]:
    """What becomes of an activity inside one that absorbs it."""
    if inner.role is _UPDATE and outer.phase == names.BACKWARD:  # an optimizer run from a hook
        return inner, _UPDATE
    if inner.loader and not outer.loader:  # the phase stays, but the loader gets the credit
        if outer.phase == names.DATA:
            return inner, inner.role
        if outer.phase == names.EVALUATION:
            return activities.as_evaluation(inner), _PLAIN
    return outer, _PLAIN
