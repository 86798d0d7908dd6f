"""Tells one thread's loops apart: its trials, its folds, a notebook cell that is run again."""

import weakref
from typing import TYPE_CHECKING, Any

from stepscope._recording.events import Authority
from stepscope._recording.publisher import Publisher
from stepscope._runtime.guard import guarded
from stepscope._runtime.objects import Notes, forgetful_ref

if TYPE_CHECKING:
    from stepscope._recording.loop import Loop

_MAX_MODELS = 256


class Trials:
    """Remembers the loop in which each optimizer trains, so that going back to it resumes that."""

    def __init__(self, loop: "Loop") -> None:
        self._loop: Loop = weakref.proxy(loop)
        self._publishers: Notes[Publisher] = Notes()
        # Of the present loop, by id: what has made its updates, and what ran before the first.
        self.optimizers: dict[int, weakref.ref[Any]] = {}
        self.models: dict[int, weakref.ref[Any]] = {}
        self._start_over(None)

    def _start_over(self, resumed: Publisher | None) -> None:
        self.optimizers.clear()
        self.models.clear()
        self.has_updated = self.has_had_models = False
        self._resumed, self._steps_before = resumed, resumed.steps if resumed else 0
        self._outer: list[weakref.ref[Any]] = []

    def may_begin_another(self) -> bool:
        """Whether the thread is between two steps, so that a new optimizer can mean a new loop."""
        loop = self._loop
        loop.aggregate(impatient=True)
        is_between_steps = loop.detector.has_steps and not loop.detector.inside_activity
        return is_between_steps and self._may_switch() and not self._is_inner_loop()

    def switch_to(self, publisher: Publisher | None) -> Publisher | None:
        """Resume that loop, or begin a new one. Returns the one that it leaves, if it may."""
        self._loop.runtime.loops.loaders.receive()
        self._loop.aggregate(impatient=True)
        if not self._may_switch():
            return None
        left = self._loop.hand_over(publisher)
        self._start_over(publisher)
        return left

    @guarded
    def note_model(self, model: object) -> None:
        if len(self.models) < _MAX_MODELS and type(model).__weakrefoffset__:
            self.models[id(model)] = forgetful_ref(model, self.models)
            self.has_had_models = True

    def knows(self, optimizer: object) -> bool:
        return self._publishers.get(optimizer) is not None

    @guarded
    def note_update(self, optimizer: object, is_new_loop: bool = False) -> None:
        """Call it before an update ends, unless the optimizer is among `optimizers`."""
        loop, earlier = self._loop, self._publishers.get(optimizer)
        left, steps_before = list(self.optimizers.values()), self._steps_before
        if is_new_loop or (earlier and earlier is not loop.publisher):
            interrupted = self.switch_to(earlier)
            # Two that take turns at each step, as a discriminator that joins late does, are one.
            if earlier and interrupted and interrupted.steps - steps_before < 2:
                for reference in left:
                    self._publishers.set(reference(), earlier)
        self._publishers.set(optimizer, loop.publisher)
        if type(optimizer).__weakrefoffset__:
            self.optimizers[id(optimizer)] = forgetful_ref(optimizer, self.optimizers)
        self.has_updated = True

    def _may_switch(self) -> bool:
        """What trains inside a marked step or a trainer's loop, such as a probe, is part of it."""
        loop = self._loop
        return not loop.in_marked_step and loop.detector.authority is not Authority.FRAMEWORK

    def _is_inner_loop(self) -> bool:
        """Whether what starts now is part of each step of the loop, as a meta-learner's task is."""
        if self._resumed and self._resumed.steps - self._steps_before < 2:
            self._outer = list(self.optimizers.values())
        return any(optimizer() is not None for optimizer in self._outer)
