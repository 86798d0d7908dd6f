"""The wait for batches on JAX and torch, where Keras fetches them in Python."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import keras

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import Activity, loader_for, local, names

# These log their own fetches, under their own settings. What Keras adds is waiting for data too.
_SELF_REPORTING = ("TorchDataLoaderAdapter", "TFDatasetAdapter")
_AROUND_LOADER = Activity(names.DATA, opaque=True)
_KINDS = {"ArrayDataAdapter": "arrays"}


class Tally:
    """What has been fetched since it was last taken."""

    def __init__(self) -> None:
        self.batches = self.samples = 0

    def take(self) -> tuple[int, int]:
        taken = self.batches, self.samples
        self.batches = self.samples = 0
        return taken


class Batches:
    """One pass over the source of an `EpochIterator`."""

    def __init__(self, source: Iterable[Any], epochs: Any, tally: Tally) -> None:
        self._source = source
        self._iterator: Iterator[Any] | None = None
        self._tally = tally
        self._remainder = _remainder_type() if epochs.steps_per_execution > 1 else None
        adapter = epochs.data_adapter
        if type(adapter).__name__ in _SELF_REPORTING:
            self._open = self._fetch = _AROUND_LOADER
        else:
            loader = loader_for(adapter, _kind(adapter))
            self._open, self._fetch = loader.open, loader.fetch

    def __iter__(self) -> "Batches":
        if self._iterator is None:
            loop = local.loop
            loop.enter(self._open)
            try:
                self._iterator = iter(self._source)
            finally:
                loop.leave()
        return self

    def __next__(self) -> Any:
        iterator = self._iterator if self._iterator is not None else iter(self)._iterator
        return local.loop.fetch(self._fetch, self._fetch, self._measure, next, iterator)

    @guarded
    def _measure(self, fetched: Any) -> tuple[int, int]:
        """Counts the batches in what was fetched, and returns its samples and bytes."""
        unstacked = self._remainder and isinstance(fetched, self._remainder)
        batches = samples = size = 0
        for batch in fetched if unstacked else (fetched,):
            arrays = [x for x in _leaves(batch) if getattr(x, "ndim", 0)]
            size += sum([_bytes(x) for x in arrays])
            shape = (*arrays[0].shape, 1) if arrays else (0, 0)
            stacked = self._remainder and not unstacked
            batches += shape[0] if stacked else 1
            samples += shape[0] * shape[1] if stacked else shape[0]
        self._tally.batches += batches
        self._tally.samples += samples
        return samples, size


def _leaves(batch: Any) -> Any:
    flat = type(batch) in (tuple, list) and all(hasattr(part, "ndim") for part in batch)
    return batch if flat else keras.tree.flatten(batch)


def _bytes(array: Any) -> int:
    sparse = getattr(array, "is_sparse", False)  # torch refuses to tell
    return 0 if sparse else getattr(array, "nbytes", 0)


def _remainder_type() -> type | None:
    """Newer Keras stacks a group's batches for JAX, and lists those that it cannot stack."""
    helpers = sys.modules.get("keras.src.trainers.data_adapters.data_adapter_utils")
    return getattr(helpers, "PartialBatchList", None) if keras.config.backend() == "jax" else None


def _kind(adapter: Any) -> str:
    return _KINDS.get(name := type(adapter).__name__, name.removesuffix("Adapter"))
