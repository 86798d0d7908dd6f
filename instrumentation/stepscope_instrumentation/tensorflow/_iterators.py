"""The wait for a `tf.data` iterator."""

import sys
import weakref
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import Patches, guarded, leave_note
from stepscope.instrumentation._internal import (
    NO_BATCH,
    Function,
    Notes,
    listen,
    loader_for,
    local,
    names,
    runtime,
)
from stepscope_instrumentation.tensorflow import _native_metrics, _updates
from stepscope_instrumentation.tensorflow._stages import Pipeline, StageReader

_OWNED = "python.data.ops.iterator_ops.OwnedIterator"
_DISTRIBUTED = "python.distribute.input_lib.DistributedIteratorBase"
_OPTIONAL = "python.data.ops.optional_ops._OptionalImpl"
_PART = "the wait for tf.data"

Size = tuple[int, int]  # samples, bytes


class _Source:
    """A dataset, over all its passes."""

    def __init__(self, owner: Any) -> None:
        self.loader = loader_for(owner, names.TF_DATA)
        self.pipeline: Pipeline | None = None
        self.fetches = 0
        self.latest: _Pass | None = None
        if _native_metrics.reading:
            runtime().loops.fetches.exempt.add(self.loader.name)


class _Pass:
    def __init__(self, source: _Source) -> None:
        self.loader = source.loader
        self.stages: StageReader | None = None
        self.fetches = 0
        self._source = source
        self._likely_length = source.latest.fetches if source.latest else 0
        source.latest = self

    def is_worth_reading(self) -> bool:
        """Read early, since inner stages vanish, and last, since an iterator may be dropped."""
        self.fetches += 1
        self._source.fetches += 1
        return self._source.fetches.bit_count() == 1 or self.fetches == self._likely_length


# Weak, because an iterator that outlives its owner can hang the interpreter's exit.
_sources: "weakref.WeakKeyDictionary[Any, _Source]" = weakref.WeakKeyDictionary()
_passes: "weakref.WeakKeyDictionary[Any, _Pass]" = weakref.WeakKeyDictionary()
_unpacked: Notes[dict[str, Any]] = Notes()  # what each optional's methods gave


def install(tensorflow: ModuleType, patches: Patches) -> None:
    patches.on_undo(_sources.clear)
    patches.on_undo(_passes.clear)
    patches.wrap(tensorflow, f"{_OWNED}._create_iterator", _open, _PART)
    for iterator in (_OWNED, _DISTRIBUTED):
        patches.wrap(tensorflow, f"{iterator}.__next__", _fetch(_measure), _PART)
        patches.wrap(tensorflow, f"{iterator}.get_next_as_optional", _fetch(_unpack), _PART)
    patches.wrap(tensorflow, f"{_OWNED}.get_next", _fetch(_measure), _PART)
    for method in ("has_value", "get_value"):
        patches.wrap(tensorflow, f"{_OPTIONAL}.{method}", _answering, _PART)
    listen(patches, runtime().listeners.reading, lambda last: read_stages())


@guarded
def read_stages() -> None:
    for reference in _passes.keyrefs():
        iterator = reference()
        if iterator is not None and (current := _passes.get(iterator)) and current.stages:
            current.stages.read(iterator)


@guarded
def _begin_pass(iterator: Any, dataset: Any = None) -> _Pass:
    owner = iterator if dataset is None else dataset
    source = _sources.get(owner) or _sources.setdefault(owner, _Source(owner))
    begun = _passes[iterator] = _Pass(source)
    return begun


@guarded
def _watch_stages(begun: _Pass, dataset: Any) -> None:
    source = _sources[dataset]
    source.pipeline = source.pipeline or Pipeline(dataset, source.loader.name)
    read_stages()  # of the pass that this one may replace
    begun.stages = StageReader(source.pipeline)


def _open(original: Function) -> Function:
    def call(self: Any, dataset: Any) -> Any:
        begun = _begin_pass(self, dataset) if tf.executing_eagerly() else None
        if not begun:
            return original(self, dataset)
        loop = local.loop
        _updates.expect_steps(loop, is_outside_step=True)
        loop.enter(begun.loader.open)
        try:
            original(self, dataset)
            _watch_stages(begun, dataset)
        finally:
            loop.leave()

    return call


def _fetch(measure: Callable[[Any], Size | None]) -> Callable[[Function], Function]:
    def make(original: Function) -> Function:
        def call(self: Any) -> Any:
            caller = sys._getframe().f_back
            if not tf.executing_eagerly():
                _note_fetch_in_graph(caller)
                return original(self)
            current = _passes.get(self) or _begin_pass(self)
            if not current:
                return original(self)
            site, size = (current.loader, caller and caller.f_lasti), NO_BATCH

            def fetch(iterator: Any) -> Any:
                """Reading the stages is part of the wait."""
                nonlocal size
                try:
                    batch = original(iterator)
                    size = measure(batch) or (0, 0)
                    return batch
                finally:
                    if (size is NO_BATCH or current.is_worth_reading()) and current.stages:
                        current.stages.read(iterator)

            return local.loop.fetch(current.loader.fetch, site, lambda _: size, fetch, self)

        return call

    return make


@guarded
def _note_fetch_in_graph(caller: FrameType | None) -> None:
    """Keras's instrumentor has its own words for this."""
    if caller and not caller.f_globals.get("__name__", "").startswith("keras."):
        leave_note(
            "tf.data in a graph",
            "Batches are fetched inside a tf.function, so the wait for them cannot be seen and "
            "counts as compute. Fetch them outside it for one run to see the wait.",
        )


@guarded
def _measure(batch: Any) -> Size:
    """The samples in a batch, and the bytes of its dense tensors of numbers."""
    parts = tf.nest.flatten(batch)
    if parts and isinstance(parts[0], tf.distribute.DistributedValues):
        samples = sum(_samples(replica) for replica in getattr(parts[0], "values", ()))
        parts = tf.nest.flatten(batch, expand_composites=True)
    else:
        samples = _samples(parts[0]) if parts else 0
    dense = [part for part in parts if isinstance(part, tf.Tensor) and part.dtype.is_numeric]
    return samples, sum([part.shape.num_elements() * part.dtype.size for part in dense])


def _samples(tensor: Any) -> int:
    shape = getattr(tensor, "shape", None)
    return (shape[0] or 0) if shape is not None and shape.rank else 1


@guarded
def _unpack(optional: Any) -> Size | None:
    """Each question runs an operator, so the caller, who asks them next, gets our answers."""
    answers = {"has_value": optional.has_value()}
    if answers["has_value"]:
        answers["get_value"] = optional.get_value()
    _unpacked.set(optional, answers)
    return _measure(answers["get_value"]) if "get_value" in answers else NO_BATCH


def _answering(original: Function) -> Function:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        answers = _unpacked.get(self) or {}
        if original.__name__ in answers:
            return answers.pop(original.__name__)
        return original(self, *args, **kwargs)

    return call
