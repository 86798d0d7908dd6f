"""The stages that can work ahead, on helper threads."""

import functools
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any

from stepscope import _names as names
from stepscope._diagnostics.cgroups import Cgroups, allowed_cores
from stepscope.pipeline import _stages
from stepscope.pipeline._nodes import Node
from stepscope.pipeline._sizes import size_of, values_in
from stepscope.pipeline._threads import AUTOTUNE, END, Elements, Pool, ReadAhead
from stepscope.runtime_metrics import record_tf_data_autotune

MAX_AUTOMATIC_ELEMENTS = 64
MAX_AUTOMATIC_BYTES = 256 << 20


class _Calls(Pool):
    """A stage's threads, and how many of them are at work."""

    def __init__(self, node: Node, size: int) -> None:
        if size == AUTOTUNE:
            record_tf_data_autotune(node.stage.kind)
            size = _usable_cores()
        super().__init__(size)
        self.size = size
        self._in_flight = 0
        self._counting = threading.Lock()
        self._set_utilization = node.scalar("thread_utilization", names.PIPELINE_THREAD_UTILIZATION)
        if node.meter:
            node.meter.set_parallelism(size)

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self._count(1)
        try:
            return function(*arguments)
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._counting:
            self._in_flight += change
            self._set_utilization(self._in_flight / self.size)


def _usable_cores() -> int:
    return math.ceil(min([len(allowed_cores()), *Cgroups().cpu_quotas().values()]))


def _started(stage: Callable[..., Elements]) -> Callable[..., Elements]:
    """Run a generator to its first, empty `yield`: it is at work, and closing it cleans up."""

    @functools.wraps(stage)
    def start(*arguments: Any) -> Elements:
        elements = stage(*arguments)
        next(elements)
        return elements

    return start


@_started
def prefetch(node: Node, elements: Elements, capacity: int) -> Elements:
    tag = f"{node.name}::buffer_utilization"
    add_utilization = node.histogram(tag, names.PIPELINE_BUFFER_UTILIZATION)
    set_size = node.scalar("buffer_size", names.PIPELINE_BUFFER_SIZE)
    set_capacity = node.scalar("buffer_capacity", names.PIPELINE_BUFFER_CAPACITY)
    if capacity == AUTOTUNE:
        record_tf_data_autotune(node.stage.kind)
    was_full = False
    with closing(ReadAhead(elements, 1 if capacity == AUTOTUNE else capacity)) as buffer:
        yield None
        while True:
            found = buffer.size
            if (element := buffer.wait()) is END:
                return
            if meter := node.meter:
                meter.note_queue(found / buffer.capacity)
                meter.set_buffer(buffer.capacity)
                meter.add(0.0)
            if capacity == AUTOTUNE and was_full and not found:
                buffer.capacity, was_full = _doubled(buffer.capacity, element), False
            size = buffer.size
            was_full = was_full or size == buffer.capacity
            add_utilization(size / buffer.capacity)
            set_size(size)
            set_capacity(buffer.capacity)
            buffer.release()
            yield element


def _doubled(capacity: int, element: Any) -> int:
    fits = 2 * capacity * (size_of(element) or 0) <= MAX_AUTOMATIC_BYTES
    return min(2 * capacity, MAX_AUTOMATIC_ELEMENTS) if fits else capacity


def prefetch_nothing(node: Node, elements: Elements) -> Elements:
    set_size = node.scalar("buffer_size", names.PIPELINE_BUFFER_SIZE)
    set_capacity = node.scalar("buffer_capacity", names.PIPELINE_BUFFER_CAPACITY)
    with closing(elements):
        for element in elements:
            set_size(0)
            set_capacity(0)
            node.passed_on()
            yield element


def map_parallel(
    node: Node, elements: Elements, function: Callable[[Any], Any], calls: int, name: str
) -> Elements:
    tag = f"{name}::{node.function}::execution_time"
    node.on_call = node.histogram(tag, names.PIPELINE_CALL_DURATION, node.function, scale=1e9)
    return _in_order(node, elements, function, calls)


def map_and_batch(
    node: Node,
    elements: Elements,
    function: Callable[[Any], Any],
    calls: int,
    size: int,
    drop_remainder: bool,
) -> Elements:
    results = map_parallel(node, elements, function, calls, "MapAndBatch")
    return _stages.batches(results, size, drop_remainder)


def _in_order(
    node: Node, elements: Elements, function: Callable[[Any], Any], calls: int
) -> Elements:
    pool = _Calls(node, calls)

    def launch() -> Elements:
        with closing(elements):
            for element in elements:
                yield pool.submit(pool.run, node.call, function, element)

    try:
        # One more than the threads, so that none is idle while a result is handed over.
        with closing(ReadAhead(launch(), pool.size + 1)) as launched:
            while (call := launched.wait()) is not END:
                result = call.result()
                launched.release()
                yield result
    finally:
        pool.stop()


def parse(node: Node, elements: Elements, defaults: Mapping[str, Any], calls: int) -> Elements:
    add_features = node.histogram(f"{node.name}::features_count", names.PIPELINE_FEATURES)
    add_values = node.histogram(f"{node.name}::feature_values_count", names.PIPELINE_VALUES)
    count_examples, count_features, count_values = (
        node.counter(name, "trainer")
        for name in ("examples_count", "features_count", "feature_values_count")
    )

    def parse_one(example: Any) -> dict[str, Any]:
        if not isinstance(example, Mapping):
            raise TypeError(f"an example must be a mapping, not {type(example).__name__}")
        found = {name: example[name] for name in defaults if name in example}
        if node.options:
            values = sum(map(values_in, found.values()))
            add_features(len(example))
            add_values(values)
            count_examples(1)
            count_features(len(example))
            count_values(values)
        return {name: [] if d is None else d for name, d in defaults.items()} | found

    def parse_element(element: Any) -> Any:
        is_batch = isinstance(element, list | tuple)
        return list(map(parse_one, element)) if is_batch else parse_one(element)

    return _in_order(node, elements, parse_element, calls)


def interleave(
    node: Node,
    elements: Elements,
    expand: Callable[[Any], Elements],
    cycle_length: int,
    block_length: int,
    calls: int | None,
) -> Elements:
    pool = _Calls(node, calls) if calls else None
    cycle: deque[tuple[Iterator[Any], Elements]] = deque()  # what to read, and what to close
    try:
        while True:
            for element in itertools.islice(elements, cycle_length - len(cycle)):
                opened = expand(element)
                inner = _stages.read(node, opened)
                cycle.append((_blocks_ahead(pool, inner, block_length) if pool else inner, opened))
            if not cycle:
                return
            taken = 0
            for element in itertools.islice(cycle[0][0], block_length):
                taken += 1
                yield element
            if taken == block_length:
                cycle.rotate(-1)
            else:
                cycle.popleft()
    finally:
        if not pool or pool.stop():
            for _, opened in cycle:
                opened.close()
        elements.close()


@_started
def _blocks_ahead(pool: _Calls, inner: Elements, length: int) -> Elements:
    block: list[Any] = []  # it keeps what came before an error
    reading = pool.submit(pool.run, block.extend, itertools.islice(inner, length))
    yield None
    while reading.exception() is None and len(block) == length:
        ready, block = block, []
        reading = pool.submit(pool.run, block.extend, itertools.islice(inner, length))
        yield from ready
    yield from block
    reading.result()
