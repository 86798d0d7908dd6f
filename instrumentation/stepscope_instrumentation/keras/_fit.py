"""One call of `fit`: where its steps end, and how many each execution has made."""

import math
from typing import Any

import keras

from stepscope.instrumentation import COMPUTE, OPTIMIZER, Patches, guarded, leave_note, timed
from stepscope.instrumentation._internal import Authority, Mark, has, is_older, local
from stepscope_instrumentation.keras._batches import Tally

_FETCHES_OUTSIDE_GRAPH = "3.16"
_UNSEEN = (
    "fetches batches inside its graph, so the wait for data cannot be seen and counts as compute"
)
_FETCH_IN_GRAPH = (
    f"With steps_per_execution above 1, TensorFlow {_UNSEEN}. "
    "Run once with steps_per_execution=1 to see it."
)
_ALWAYS_IN_GRAPH = (
    f"Under this version of Keras, TensorFlow {_UNSEEN}. "
    f"Run once with Keras {_FETCHES_OUTSIDE_GRAPH} or later to see it."
)
_WHOLE_GROUPS = "a short last group of steps may count as a whole one"
_NO_DEVICE_TIME = (
    "Keras ran on JAX without JAX's device timing, so waits for the device count as other."
)


class Fit:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.loop = local.loop
        self.tally = Tally()
        self.epochs: Any = None  # the EpochIterator of the training data
        self.is_aside = False  # in `evaluate` or `predict`
        self._patches = Patches()
        self._in_graph = keras.config.backend() == "tensorflow"
        self._computing = False
        self._batches = self._samples = self._updates = 0
        self._accumulation = 1

    @guarded
    def choose_loop(self) -> None:
        """Each model has a loop, which goes on when the model is fitted again."""
        if not self.loop.trials.knows(self.model):
            self.loop.start_anew()
        self.loop.trials.note_update(self.model)

    @guarded
    def begin_training(self) -> None:
        self.loop.setting_up()
        model, optimizer = self.model, self.model.optimizer
        self._accumulation = getattr(_inner(optimizer), "gradient_accumulation_steps", None) or 1
        if self._in_graph and model.steps_per_execution > 1:
            self._updates = self._read_updates()
        if self._in_graph and not model.run_eagerly:
            if is_older("keras", _FETCHES_OUTSIDE_GRAPH):
                leave_note("Keras data", _ALWAYS_IN_GRAPH)
            elif model.steps_per_execution > 1:
                leave_note("Keras data", _FETCH_IN_GRAPH)
        # Dynamo would compile our wrapper along with the step.
        if keras.config.backend() == "torch" and not model.jit_compile and optimizer is not None:
            for kind in (keras.optimizers.Optimizer, keras.optimizers.LossScaleOptimizer):
                self._patches.wrap(kind, "apply", timed(OPTIMIZER), "Keras's optimizer")

    def describe(self) -> None:
        model, table = self.model, self.loop.publisher.model
        if keras.config.backend() != "torch":  # which is always eager, and is probed
            table.note_modes(run_eagerly=bool(model.run_eagerly))
            table.describe(
                precision=model.dtype_policy.name,
                parameters=sum(math.prod(weight.shape) for weight in model.weights),
                trainable=sum(math.prod(weight.shape) for weight in model.trainable_weights),
            )

    def begin_epoch(self) -> None:
        self.tally.take()  # Keras has looked at a batch to build the model
        self.loop.start(is_outside_step=True)

    def begin_batch(self) -> None:
        self.stop_computing()
        self.loop.begin_step(Authority.FRAMEWORK)
        self.loop.enter(COMPUTE)
        self._computing = True

    def stop_computing(self) -> None:
        """A batch that finds the data at an end, or that fails, has no end of its own."""
        if self._computing:
            self._computing = False
            self.loop.leave()

    @guarded
    def end_batch(self) -> None:
        batches, samples = self.tally.take()
        self._samples += samples
        steps, self._batches = divmod(
            self._batches + (batches or self._batches_in_graph()), self._accumulation
        )
        if steps:
            self.loop.end_step(Mark(Authority.FRAMEWORK, steps, samples=self._samples or None))
            self._samples = 0

    @guarded
    def end(self) -> None:
        self.stop_computing()
        self._patches.undo()
        loop = self.loop
        if loop.is_running and keras.config.backend() == "jax" and not loop.clock:
            leave_note("Keras device time", _NO_DEVICE_TIME)
        if not loop.in_marked_step:
            loop.end()

    def _batches_in_graph(self) -> int:
        """An epoch's last group may be short, which Keras's own numbers do not show."""
        group: int = self.model.steps_per_execution
        if group == 1 or not self._in_graph or self.epochs is None:
            return group
        is_counted = has(self.epochs, "_num_batches", "_steps_seen", otherwise=_WHOLE_GROUPS)
        if is_counted and (total := self.epochs._num_batches) and (seen := self.epochs._steps_seen):
            return max(min(group, int(total - seen + group)), 1)
        before, self._updates = self._updates, self._read_updates()
        return made if 0 < (made := self._updates - before) < group else group

    def _read_updates(self) -> int:
        """It waits for nothing: Keras has just read whether the group had any batch."""
        optimizer = _inner(self.model.optimizer)
        counts = optimizer is not None and has(optimizer, "_iterations", otherwise=_WHOLE_GROUPS)
        return int(optimizer._iterations.numpy()) if counts else 0


def _inner(optimizer: Any) -> Any:
    return getattr(optimizer, "inner_optimizer", optimizer)
