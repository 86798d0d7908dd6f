"""Tells each batch of a checked run, with random numbers that do not depend on the workers."""

import zlib
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import DryRun, Function, Notes, fields, has, protocol
from stepscope_instrumentation import _fingerprints
from stepscope_instrumentation._fingerprints import BatchTeller, RandomState
from stepscope_instrumentation.torch import _workers

_PART = "the comparison of samples"


@dataclass
class _Reader:
    """What is known of an iterator, and of the pass that it is in."""

    target: str
    generator: Any
    order: Any = None  # the sampler's iterator, which is new for each pass
    number: int = 0
    samples: int = 0
    keys: deque[int] = field(default_factory=deque)  # of the batches that are on their way


class _Batches:
    def __init__(self, run: DryRun, targets: Notes[str]) -> None:
        self._run, self._targets = run, targets
        self._readers: Notes[_Reader] = Notes()
        self._passes, self._teller = Counter[str](), BatchTeller(run)

    def construct(self, original: Function) -> Function:
        def call(iterator: Any, loader: Any, *args: Any, **kwargs: Any) -> None:
            if target := self._targets.get(loader):
                self._readers.set(iterator, _Reader(target, fields(loader).get("generator")))
            original(iterator, loader, *args, **kwargs)

        return call

    def draw(self, original: Function) -> Function:
        def call(iterator: Any) -> Any:
            if not (reader := self._readers.get(iterator)):
                return original(iterator)
            shows_pass = has(iterator, "_sampler_iter", otherwise=f"{_PART} is weaker")
            if shows_pass and iterator._sampler_iter is not reader.order:
                self._begin_pass(iterator, reader)
            reader.keys.append(_key(indices := original(iterator)))
            return indices

        return call

    def fetch(self, original: Function) -> Function:
        def call(iterator: Any) -> Any:
            if not (reader := self._readers.get(iterator)):
                return original(iterator)
            try:
                batch = original(iterator)
            except StopIteration:
                self._run.tell(protocol.PASS_END, reader.target, reader.number, reader.samples)
                raise
            self._tell(reader, batch, fields(iterator).get("_in_order", True))
            return batch

        return call

    def _begin_pass(self, iterator: Any, reader: _Reader) -> None:
        self._passes[reader.target] += 1
        reader.order, reader.number = iterator._sampler_iter, self._passes[reader.target]
        reader.samples, reader.keys = 0, deque()
        # Workers that start, or that persist, change how many numbers were drawn before this.
        _fingerprints.seed(reader.number)
        if reader.generator is not None:
            reader.generator.manual_seed(reader.number)
        known = _workers.opening.loaders.get(iterator)
        self._run.begin_pass(reader.target, known.name if known else "")

    @guarded
    def _tell(self, reader: _Reader, batch: Any, is_in_order: bool) -> None:
        key = reader.keys.popleft() if reader.keys and is_in_order else None
        reader.samples += _fingerprints.length(batch)
        self._teller.tell(reader.target, reader.number, key, batch)


def install(torch: ModuleType, patches: Patches, run: DryRun, targets: Notes[str]) -> None:
    batches = _Batches(run, targets)
    patches.wrap(torch, f"{_workers.ITERATOR}.__init__", batches.construct, _PART)
    patches.wrap(torch, f"{_workers.ITERATOR}._next_index", batches.draw, _PART)
    patches.wrap(torch, f"{_workers.ITERATOR}.__next__", batches.fetch, _PART)
    for path, is_indexed in zip(_workers.FETCHES, (True, False), strict=True):
        patches.wrap(torch, path, partial(_make_batch, run=run, is_indexed=is_indexed), _PART)


def _make_batch(original: Function, run: DryRun, is_indexed: bool) -> Function:
    """The same indices get the same augmentations, in whichever process."""

    def call(fetcher: Any, indices: Any) -> Any:
        outer = before = RandomState()
        if is_indexed:
            _fingerprints.seed(_key(indices))
            before = RandomState()
        batch = original(fetcher, indices)
        if before.has_moved():
            run.tell_once(protocol.FACT, protocol.RANDOM, "")
        if is_indexed:
            outer.restore()
        return batch

    return call


def _key(indices: Any) -> int:
    return zlib.crc32(repr(indices).encode())
