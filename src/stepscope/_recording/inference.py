"""Makes steps of the batches that a model is given while nothing trains."""

import sys
import weakref
from typing import TYPE_CHECKING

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
        self.displaced: Publisher | None = None  # which was ready for training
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

    def _has_ended(self, next_model: int | None) -> bool:
        comes_round = next_model in self._models and not self.reads_loader
        if not (self._models and (next_model is None or comes_round)) or self._serves_a_parent():
            return False
        self._models.clear()
        self.batches += 1
        if self.batches == 1:
            self.displaced = self._loop.begin_inference(LEAST_BATCHES)
        return True

    def _serves_a_parent(self) -> bool:
        """As a loader's worker or an agent's actor does, unlike a rank."""
        runtime, processes = self._loop.runtime, sys.modules.get("multiprocessing.process")
        is_child = bool(processes and processes.parent_process())
        return is_child and (not runtime.may_record() or runtime.identity.rank_and_size()[1] == 1)
