"""Tells one thread's loops apart: its trials, its folds, a notebook cell that is run again."""

import weakref
from typing import TYPE_CHECKING, Any

from stepscope._recording.publisher import Publisher
from stepscope._runtime.guard import guarded
from stepscope._runtime.objects import Notes, forgetful_ref

if TYPE_CHECKING:
    from stepscope._recording.loop import Loop

_MAX_MODELS = 256


class Trials:
    """Remembers the loop in which each optimizer trains, so that going back to it resumes that."""

    def __init__(self, loop: "Loop") -> None:
        self._loop = loop
        self._publishers: Notes[Publisher] = Notes()
        # Of the present loop, by id: what has made its updates, and what ran before the first.
        self.optimizers: dict[int, weakref.ref[Any]] = {}
        self.models: dict[int, weakref.ref[Any]] = {}
        self.has_updated = self.has_had_models = False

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
        left = list(self.optimizers.values())
        if is_new_loop or (earlier and earlier is not loop.publisher):
            interrupted = loop.switch_to(earlier)
            # Two that take turns at each step, as a discriminator that joins late does, are one.
            if earlier and interrupted and interrupted.steps < 2:
                for reference in left:
                    self._publishers.set(reference(), earlier)
        self._publishers.set(optimizer, loop.publisher)
        if type(optimizer).__weakrefoffset__:
            self.optimizers[id(optimizer)] = forgetful_ref(optimizer, self.optimizers)
        self.has_updated = True

    def start_over(self) -> None:
        self.optimizers.clear()
        self.models.clear()
        self.has_updated = self.has_had_models = False
