"""One pass over a pipeline, which the step recorder sees as the `data` phase."""

import functools
import sys
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any

from stepscope._recording.loaders import Loader
from stepscope._runtime.current import local
from stepscope._runtime.guard import guarded
from stepscope.pipeline import _stages
from stepscope.pipeline._nodes import Node, Options, Stage
from stepscope.pipeline._sizes import samples_in, size_of
from stepscope.pipeline._threads import Elements, this_thread
from stepscope.runtime_metrics import get_tf_data_elements_counter
from stepscope.runtime_metrics._iterators import IteratorTimes


def open_stages(stages: tuple[Stage, ...], inner: bool, within: Node | None = None) -> Elements:
    """The stages of a pipeline `within` an interleave are named after it, and share its options."""
    nodes: list[Node] = []
    last: Options | None = None  # names the stages after the last `with_stats` too
    for position, stage in enumerate(stages):
        name = f"{stage.kind}/_{position}"
        if within:
            name = f"{within.name}::{name}"
            stage = stage._replace(options=stage.options or within.options)
        last = stage.options or last
        nodes.append(Node(stage, name, last.prefix if last else "", inner))
    return _open(nodes)


def _open(nodes: list[Node]) -> Elements:
    *before, node = nodes
    run, arguments = node.stage.run, node.stage.arguments
    if not before:
        elements = run(node, *arguments)
    elif run is _stages.repeat:
        elements = run(node, functools.partial(_open, before), *arguments)
    else:
        elements = run(node, _open(before), *arguments)
    if node.options and node.options.latency_all_edges:
        return _stages.latency(node, elements, f"record_latency::{node.name}")
    return elements


class Pass(Iterator[Any]):
    """`close()` ends its threads; so does an error, the last element, or dropping it."""

    def __init__(self, owner: object, stages: tuple[Stage, ...], gives_lists: bool) -> None:
        self._count_samples: Callable[[Any], int | None] = len if gives_lists else samples_in
        self._owner = owner  # its loader keeps its name while it lives
        self._times = IteratorTimes()
        inner = this_thread.in_pipeline
        self._loader = None if inner else _loader_for(owner)
        loop = local.loop
        if self._loader:
            loop.enter(self._loader.open)
        this_thread.in_pipeline = True
        try:
            self._elements = open_stages(stages, inner)
        finally:
            this_thread.in_pipeline = inner
            if self._loader:
                loop.leave()

    def __next__(self) -> Any:
        if this_thread.in_pipeline:
            return next(self._elements)
        this_thread.in_pipeline = True
        try:
            return self._fetch(self._loader) if self._loader else next(self._elements)
        finally:
            this_thread.in_pipeline = False

    def close(self) -> None:
        self._elements.close()

    def _fetch(self, loader: Loader) -> Any:
        caller = sys._getframe(1).f_back
        site = (caller.f_code, caller.f_lineno) if caller else True
        measure = functools.partial(self._record, loader.name, perf_counter())
        return local.loop.fetch(loader.fetch, site, measure, next, self._elements)

    @guarded
    def _record(self, name: str, start: float, element: Any) -> tuple[int, int]:
        end = perf_counter()
        size = size_of(element) or 0
        self._times.record([(name, start, end, size)])
        get_tf_data_elements_counter(name).increase_by(1)
        return self._count_samples(element) or 0, size


@guarded
def _loader_for(owner: object) -> Loader | None:
    """None inside another loader, such as a `DataLoader`, which counts the fetches itself."""
    loop = local.loop
    runtime = loop.runtime
    runtime.start()  # here, because a helper thread could not set up the flush at SIGTERM
    loop.aggregate()
    if runtime.outbox or loop.position().activity.loader:
        return None
    loader = runtime.loops.loaders.get(owner, "Pipeline", loop.metrics)
    runtime.loops.fetches.exempt.add(loader.name)
    return loader
