"""Makes steps of the batches that a model is given while nothing trains."""

import sys
import threading
import weakref
from typing import TYPE_CHECKING

from stepscope._runtime.guard import guarded

if TYPE_CHECKING:
    from stepscope._recording.loop import Loop
    from stepscope._recording.publisher import Publisher

LEAST_BATCHES = 10  # fewer are a check of shapes or a demonstration, and wake no process
_MAX_MODELS = 1024


class Inference:
    """A batch ends at the next fetch or, with no loader, when one of its models is called again."""

    def __init__(self, loop: "Loop", is_declared: bool = False) -> None:
        self.is_declared = is_declared  # by a framework, which then tells each batch's end itself
        self.is_in_call = False  # of that framework, which may set things up as if to train
        self.batches = 0
        self.reads_loader = False
        self._displaced: Publisher | None = None  # which was ready for training
        self._loop: Loop = weakref.proxy(loop)
        self._models: set[int] = set()  # called in this batch

    @property
    def is_too_short(self) -> bool:
        return 0 < self.batches < LEAST_BATCHES

    def note_pass(self, model: int) -> None:
        if len(self._models) < _MAX_MODELS:
            self._models.add(model)
        self._loop.has_ended = self._has_ended

    def note_fetched(self, has_batch: bool) -> None:
        """What the fetch called, such as a tokenizer that is a module, is not the model."""
        self._models.clear()
        self.reads_loader = has_batch

    @guarded
    def end(self) -> None:
        """If the thread goes on to train, its batches so far were part of its start."""
        if not self.is_in_call:
            if self.batches:
                self._loop.start_over(self._displaced)
            self._loop.inference = self._loop.has_ended = None

    def _has_ended(self, next_model: int | None) -> bool:
        """It is called under the lock."""
        comes_round = next_model in self._models and not self.reads_loader
        if not (self._models and (next_model is None or comes_round)) or self._serves_a_parent():
            return False
        self._models.clear()
        self.batches += 1
        if self.batches == 1:
            loop = self._loop
            self._displaced = loop.swap_publisher(loop.runtime.loops.inference_publisher())
            loop.steps_until_batch = LEAST_BATCHES
        return True

    def _serves_a_parent(self) -> bool:
        """As a loader's worker or an agent's actor does, unlike a rank."""
        runtime, processes = self._loop.runtime, sys.modules.get("multiprocessing.process")
        is_child = bool(processes and processes.parent_process())
        return is_child and (not runtime.may_record() or runtime.identity.rank_and_size()[1] == 1)


@guarded
def declare_inference(loop: "Loop") -> Inference | None:
    """For a framework's call that only runs a model. None if its batches are no steps."""
    if (earlier := loop.inference) and (earlier.is_declared or earlier.batches):
        return earlier if earlier.is_declared and not earlier.is_in_call else None
    is_training = loop.detector.has_trained or loop.detector.has_steps or loop.in_marked_step
    if is_training or loop.thread is not threading.main_thread():
        return None
    loop.inference = Inference(loop, is_declared=True)
    loop.signal_set_up()
    return loop.inference
