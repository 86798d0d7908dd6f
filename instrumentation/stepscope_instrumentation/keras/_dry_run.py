"""Keras in a dry run: the settings that it overrides, and a `PyDataset`'s batches."""

import inspect
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import DryRun, Function, Notes, protocol
from stepscope_instrumentation import _fingerprints
from stepscope_instrumentation._fingerprints import BatchTeller, RandomState
from stepscope_instrumentation.keras import _sources

_PART = "a PyDataset's settings"


def install(keras: ModuleType, patches: Patches, run: DryRun) -> None:
    _override_eagerness(keras, patches, run)
    datasets = _Datasets(run, patches)
    patches.put(keras.utils.PyDataset, "__new__", staticmethod(datasets.create))
    patches.wrap(keras, "utils.PyDataset.__init__", datasets.construct, _PART)
    patches.wrap(keras, f"{_sources.DATASETS}.PyDatasetAdapter.__init__", datasets.adapt, _PART)
    if run.plan.is_checked:
        _fingerprints.seed(0)
        patches.wrap(keras, "callbacks.CallbackList.on_epoch_begin", datasets.begin_epoch, _PART)


def _override_eagerness(keras: ModuleType, patches: Patches, run: DryRun) -> None:
    may_be_eager = run.settings(protocol.MODEL).get("run_eagerly", True)

    def compile_(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            # It also decides whether XLA is used.
            if kwargs.get("run_eagerly") and not may_be_eager:
                run.tell_site("run_eagerly", "compile")
                kwargs["run_eagerly"] = False
            return original(*args, **kwargs)

        return call

    def assign(model: Any, value: Any) -> None:
        if value:
            run.tell_site("run_eagerly", "compile")
        switch.fset(model, value and may_be_eager)

    patches.wrap(keras, "Model.compile", compile_, "run_eagerly")
    if switch := patches.find(keras, "Model.run_eagerly", "run_eagerly"):
        patches.put(keras.Model, "run_eagerly", switch.setter(assign))


class _Datasets:
    def __init__(self, run: DryRun, patches: Patches) -> None:
        self._run, self._patches = run, patches
        self._sites: Notes[protocol.Site] = Notes()
        self._is_told: Notes[bool] = Notes()  # its workers, by whoever makes it
        self._watched: set[type] = set()
        self._epoch, self._teller = 0, BatchTeller(run)

    def create(self, kind: Any, *args: Any, **kwargs: Any) -> Any:
        dataset = object.__new__(kind)
        parameters = inspect.signature(kind.__init__).parameters
        is_told = "workers" in kwargs or "workers" in parameters
        is_open = is_told or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self._sites.set(dataset, self._run.site(kind.__name__ if is_open else ""))
        self._is_told.set(dataset, is_told)
        return dataset

    def construct(self, original: Function) -> Function:
        def call(dataset: Any, *args: Any, **kwargs: Any) -> None:
            site = self._sites.get(dataset)
            is_classes_choice = (args or "workers" in kwargs) and not self._is_told.get(dataset)
            if is_classes_choice or not (site and site.call):
                self._sites.set(dataset, self._run.site("__init__"))
            original(dataset, *args, **kwargs)

        return call

    def adapt(self, original: Function) -> Function:
        def call(adapter: Any, x: Any, *args: Any, **kwargs: Any) -> None:
            if not (site := self._sites.get(x)):
                return original(adapter, x, *args, **kwargs)  # type: ignore[no-any-return]
            for name, value in self._run.settings(site.place).items():
                setattr(x, "workers" if name == "num_workers" else name, value)
            original(adapter, x, *args, **kwargs)
            if self._run.plan.is_checked:
                self._watch(adapter, type(x), site)
            return None

        return call

    def begin_epoch(self, original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            self._epoch += 1
            self._run.begin_pass("", "")
            return original(*args, **kwargs)

        return call

    @guarded
    def _watch(self, adapter: Any, kind: Any, site: protocol.Site) -> None:
        self._run.tell_once(protocol.SITE, site.place, site)
        if loader := _sources.loaders.get(adapter):
            self._run.begin_pass(site.place, loader.name)
        if kind not in self._watched:
            self._watched.add(kind)
            self._patches.put(kind, "__getitem__", self._telling(kind.__getitem__))

    def _telling(self, original: Function) -> Function:
        def call(dataset: Any, index: Any) -> Any:
            before, epoch = RandomState(), self._epoch
            batch = original(dataset, index)
            if site := self._sites.get(dataset):
                self._tell(site.place, epoch, index, batch, before)
            return batch

        return call

    @guarded
    def _tell(self, target: str, epoch: int, index: Any, batch: Any, before: RandomState) -> None:
        # Threads share the generators, so a batch that draws from them cannot be made again.
        if is_random := before.has_moved():
            self._run.tell_once(protocol.FACT, protocol.RANDOM, "")
        self._teller.tell(target, epoch, None if is_random else int(index), batch)
