"""A `PyDataset` or a generator, whose batches Keras or TensorFlow may make on other threads."""

import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    Function,
    Loader,
    Notes,
    fields,
    loader_for,
    names,
    runtime,
    seconds_wanting_core,
)

DATASETS = "src.trainers.data_adapters.py_dataset_adapter"
_GENERATORS = "src.trainers.data_adapters.generator_data_adapter"
_PART = "the work in a PyDataset or a generator"
_END = object()

loaders: Notes[Loader] = Notes()  # by the adapter, and by its PyDataset


def install(keras: ModuleType, patches: Patches) -> None:
    for adapter in (f"{DATASETS}.PyDatasetAdapter", f"{_GENERATORS}.GeneratorDataAdapter"):
        patches.wrap(keras, f"{adapter}.__init__", _construct, _PART)
        patches.wrap(keras, f"{adapter}.get_tf_dataset", _as_tf_dataset, _PART)
    for method in ("_finite_generator", "_infinite_generator"):
        patches.wrap(keras, f"{DATASETS}.PyDatasetAdapter.{method}", _generate, _PART)
    module = patches.find(keras, DATASETS, _PART)
    if module and patches.find(module, "_SHARED_SEQUENCES", _PART) is not None:
        patches.wrap(module, "get_index", partial(_in_worker, module=module), _PART)


def _construct(original: Function) -> Function:
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _describe(self)

    return call


@guarded
def _describe(adapter: Any) -> None:
    own = fields(adapter)
    dataset = own.get("py_dataset")
    loader = loader_for(adapter, "generator" if dataset is None else type(dataset).__name__)
    loaders.set(adapter, loader)
    if dataset is not None:
        loaders.set(dataset, loader)
        loader.maker = "keras"
        loader.describe(num_workers=dataset.workers if own.get("enqueuer") else 0)


def _as_tf_dataset(original: Function) -> Function:
    """The wait for the `tf.data` pipeline that Keras makes is one for the user's source."""

    @guarded
    def adopt(adapter: Any, pipeline: Any) -> None:
        if loader := loaders.get(adapter):
            loader.owners.set(pipeline, True)
            if generate := fields(adapter).get("generator"):
                loader.describe(prefetched=1)
                adapter.generator = lambda: _batches(loader, iter(generate()))

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        adopt(self, pipeline := original(self, *args, **kwargs))
        return pipeline

    return call


def _generate(original: Function) -> Function:
    def call(self: Any) -> Any:
        loader = loaders.get(self)
        yield from _batches(loader, original(self)) if loader else original(self)

    return call


def _in_worker(original: Function, module: Any) -> Function:
    def call(uid: Any, index: Any) -> Any:
        loader = loaders.get(module._SHARED_SEQUENCES.get(uid))
        return _made(loader, partial(original, uid, index)) if loader else original(uid, index)

    return call


def _batches(loader: Loader, source: Iterator[Any]) -> Iterator[Any]:
    while (batch := _made(loader, partial(next, source, _END))) is not _END:
        yield batch


def _made(loader: Loader, make: Callable[[], Any]) -> Any:
    fetching, thread = runtime().loops.loaders.fetching_threads, threading.get_ident()
    start, on_core = time.perf_counter(), seconds_wanting_core()
    fetching[thread] = loader
    try:
        batch = make()
    finally:
        fetching.pop(thread, None)
    if batch is not _END:
        used = time.perf_counter() - start, seconds_wanting_core() - on_core
        guarded(loader.count_batch)(names.BATCHES, *used)
    return batch
