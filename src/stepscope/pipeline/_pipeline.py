"""The chain of stages that a user declares."""

import copy
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from time import perf_counter
from typing import Any

from stepscope._diagnostics import locations
from stepscope._metrics.cells import as_text
from stepscope.pipeline import _parallel, _stages
from stepscope.pipeline._aggregator import StatsAggregator
from stepscope.pipeline._nodes import Node, Options, Stage
from stepscope.pipeline._passes import Pass, open_stages
from stepscope.pipeline._threads import AUTOTUNE, Elements

Function = Callable[[Any], Any]
Source = Iterable[Any] | Callable[[], Iterable[Any]]

_ITERATION_METHODS = ("__next__", "__iter__", "__getitem__")


class Pipeline:
    """A chain of measured stages over an iterable, or over a function that returns one.

    Each method returns a new pipeline, and each `iter()` starts a new pass. Order is kept.
    """

    def __init__(self, source: Source) -> None:
        self._stages: tuple[Stage, ...]
        self._gives_lists = False  # its elements are batches that it made itself
        if isinstance(source, Pipeline):
            vars(self).update(vars(source))
        elif _is_iterable(source) or callable(source):
            self._stages = (Stage("SourceDataset", _read, (source,), _place_of(source)),)
        else:
            raise TypeError(
                "a pipeline needs an iterable or a function that returns one, "
                f"not {type(source).__name__}"
            )

    def __iter__(self) -> Pass:
        return Pass(self, self._stages, self._gives_lists)

    def map(self, function: Function, num_parallel_calls: int | None = None) -> "Pipeline":
        """Apply `function` to each element; on that many threads, if a number is given."""
        if num_parallel_calls is None:
            return self._apply("MapDataset", _stages.map_each, function)
        calls = _calls(num_parallel_calls)
        run = _parallel.map_parallel
        return self._apply("ParallelMapDataset", run, function, calls, "ParallelMap")

    def filter(self, predicate: Function) -> "Pipeline":
        stage = Stage("FilterDataset", _stages.keep, (predicate,), _place_of_function(predicate))
        return self._then(stage)

    def batch(self, batch_size: int, drop_remainder: bool = False) -> "Pipeline":
        """Gather elements in lists. To stack them, `map` a collate function next."""
        arguments = (_at_least(1, batch_size, "batch_size"), drop_remainder)
        return self._then(Stage("BatchDataset", _stages.batch, arguments), gives_lists=True)

    def map_and_batch(
        self,
        function: Function,
        batch_size: int,
        num_parallel_calls: int = 1,
        drop_remainder: bool = False,
    ) -> "Pipeline":
        """A parallel `map` and a `batch`, as one stage."""
        size = _at_least(1, batch_size, "batch_size")
        arguments = (function, _calls(num_parallel_calls), size, drop_remainder)
        place = _place_of_function(function)
        stage = Stage("ExperimentalMapAndBatchDataset", _parallel.map_and_batch, arguments, place)
        return self._then(stage, gives_lists=True)

    def interleave(
        self,
        function: Callable[[Any], Iterable[Any]],
        cycle_length: int = 1,
        block_length: int = 1,
        num_parallel_calls: int | None = None,
    ) -> "Pipeline":
        """Turn each element into an iterable, and take blocks from `cycle_length` in turn."""
        calls = None if num_parallel_calls is None else _calls(num_parallel_calls)
        return self._apply(
            "ParallelInterleaveDatasetV2" if calls else "InterleaveDataset",
            _interleave,
            function,
            _at_least(1, cycle_length, "cycle_length"),
            _at_least(1, block_length, "block_length"),
            calls,
        )

    def parse_examples(
        self, features: Mapping[str, Any] | Iterable[str], num_parallel_calls: int = 1
    ) -> "Pipeline":
        """Keep the named features of each example (a mapping) or of each list of examples.

        `features` may map names to defaults. A missing feature with no default becomes `[]`.
        """
        if isinstance(features, str | bytes):
            raise TypeError("features must be a list of names or a mapping, not one string")
        defaults = dict(features) if isinstance(features, Mapping) else dict.fromkeys(features)
        arguments = (defaults, _calls(num_parallel_calls))
        return self._then(Stage("ExperimentalParseExampleDataset", _parallel.parse, arguments))

    def repeat(self, count: int | None = None) -> "Pipeline":
        """Pass over the earlier stages `count` times; None or -1 is for ever."""
        count = None if count in (None, -1) else _at_least(0, count, "count")
        if count not in (0, 1) and isinstance(self._stages[0].arguments[0], Iterator):
            raise ValueError(
                "the source is an iterator, which can be read only once; to repeat a generator, "
                "give Pipeline the function that makes it"
            )
        return self._then(Stage("RepeatDataset", _stages.repeat, (count,)))

    def prefetch(self, buffer_size: int = AUTOTUNE) -> "Pipeline":
        """Run the earlier stages on a thread, up to `buffer_size` elements ahead."""
        if buffer_size == 0:
            return self._then(Stage("PrefetchDataset", _parallel.prefetch_nothing, ()))
        size = AUTOTUNE if buffer_size == AUTOTUNE else _at_least(0, buffer_size, "buffer_size")
        return self._then(Stage("PrefetchDataset", _parallel.prefetch, (size,)))

    def latency_stats(self, tag: str) -> "Pipeline":
        """Record the microseconds that each element takes to come from the earlier stages."""
        return self._then(Stage("LatencyStatsDataset", _stages.latency, (as_text(tag, "a tag"),)))

    def bytes_produced_stats(self, tag: str) -> "Pipeline":
        """Record each element's size in bytes."""
        run = _stages.bytes_produced
        return self._then(Stage("BytesProducedStatsDataset", run, (as_text(tag, "a tag"),)))

    def with_stats(
        self,
        aggregator: StatsAggregator,
        prefix: str = "",
        counter_prefix: str = "",
        latency_all_edges: bool = False,
    ) -> "Pipeline":
        """Send the statistics of the earlier stages that have no aggregator yet to this one."""
        if not isinstance(aggregator, StatsAggregator):
            raise TypeError(f"with_stats needs a StatsAggregator, not {type(aggregator).__name__}")
        prefixes = as_text(prefix, "prefix"), as_text(counter_prefix, "counter_prefix")
        options = Options(aggregator, *prefixes, latency_all_edges)
        attached = copy.copy(self)
        attached._stages = tuple(s._replace(options=s.options or options) for s in self._stages)
        return attached

    def _apply(
        self, kind: str, run: Callable[..., Elements], function: Function, *arguments: Any
    ) -> "Pipeline":
        stage = Stage(kind, run, (function, *arguments), _place_of_function(function))
        return self._then(stage, gives_lists=False)

    def _then(self, stage: Stage, gives_lists: bool | None = None) -> "Pipeline":
        longer = copy.copy(self)
        longer._stages = (*self._stages, stage)
        if gives_lists is not None:
            longer._gives_lists = gives_lists
        return longer


def _read(node: Node, source: Any) -> Elements:
    start = perf_counter()
    iterator = iter(source if _is_iterable(source) else source())
    if node.meter:
        node.meter.add(perf_counter() - start, elements=0)
    return _stages.read(node, iterator)


def _interleave(node: Node, elements: Elements, function: Function, *arguments: Any) -> Elements:
    def expand(element: Any) -> Elements:
        made = function(element)
        if isinstance(made, Pipeline):
            made = open_stages(made._stages, inner=True, within=node)
        yield from made

    return _parallel.interleave(node, elements, expand, *arguments)


def _is_iterable(source: object) -> bool:
    return isinstance(source, Iterable) or hasattr(type(source), "__getitem__")


def _place_of(source: Any) -> locations.Location:
    if inspect.isgenerator(source):
        code = source.gi_code
        name = source.__qualname__.rpartition("<locals>.")[2]
        return locations.Location(name, locations.short_path(code.co_filename), code.co_firstlineno)
    if not _is_iterable(source):
        return locations.of_function(source)
    methods = (getattr(type(source), name, None) for name in _ITERATION_METHODS)
    return locations.of_function(next(filter(None, methods)))


def _place_of_function(function: object) -> locations.Location:
    if not callable(function):
        raise TypeError(f"a stage needs a function, not {type(function).__name__}")
    return locations.of_function(function)


def _calls(count: int) -> int:
    return AUTOTUNE if count == AUTOTUNE else _at_least(1, count, "num_parallel_calls")


def _at_least(least: int, value: Any, name: str) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)
