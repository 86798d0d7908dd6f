"""A `tf.data` pipeline as the user wrote it: its stages, and their functions."""

import inspect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import tensorflow as tf

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Function, Location, has
from stepscope_instrumentation.tensorflow import _graphs, _stats

_VARIANT = re.compile(r"^_?(Parallel|Forever|Finite|Infinite|Memory|File)?|(Dataset)?(V\d)?$")
_NOT_STAGES = ("Options", "Restructured", "DatasetV1Adapter")
MAX_STAGES = 60


@dataclass
class Declared:
    kind: str
    number: int
    inputs: list["Declared"]
    function: Location | None
    is_identity: bool  # a map that TensorFlow removes
    sinks: tuple[_stats.Sink, ...]


def install(tensorflow: ModuleType, patches: Patches) -> None:
    path = "python.ops.script_ops._internal_py_func"
    patches.wrap(tensorflow, path, _python_call, "the function behind a py_function")


def kind_of(name: str) -> str:
    """The same word for a dataset's class and for its node in the running pipeline."""
    return _VARIANT.sub("", name)


def declare(
    dataset: Any, numbers: Iterator[int] | None = None, sinks: tuple[_stats.Sink, ...] = ()
) -> Declared:
    """Stages are numbered from the source."""
    numbers = numbers or itertools.count()
    sinks += _stats.sinks.get(dataset, ())
    kind, sources = kind_of(type(dataset).__name__), dataset._inputs()
    if kind in _NOT_STAGES and sources:
        return declare(sources[0], numbers, sinks)
    inputs = [declare(source, numbers, sinks) for source in sources]
    functions = dataset._functions()
    first = functions[0] if functions else None
    return Declared(
        kind,
        next(numbers),
        inputs,
        _function_in(first) if first else None,
        bool(first) and kind == "Map" and _is_identity(first),
        sinks,
    )


def is_small(dataset: Any) -> bool:
    found = [dataset]
    for stage in found:
        found += stage._inputs()
        if len(found) > MAX_STAGES:
            return False
    return True


def _function_in(wrapper: Any) -> Location | None:
    """A function that hands its work to one Python function is only glue."""
    is_shown = has(wrapper, "_func", otherwise="the function of a tf.data stage is not named")
    outer = _graphs.place_of(wrapper._func) if is_shown else None
    contents = _graphs.contents.get(wrapper.function.graph)
    if not contents or len(contents.python_functions) != 1:
        return outer
    (inner,) = contents.python_functions
    # One that is defined inside the other lives in a file that AutoGraph wrote.
    return outer if inner.file.startswith("__autograph_generated") else inner


def _is_identity(wrapper: Any) -> bool:
    graph = wrapper.function.graph
    passed = [output.op.inputs[0].name for output in graph.outputs if output.op.type == "Identity"]
    return passed == [argument.name for argument in graph.inputs]


def _python_call(original: Function) -> Function:
    def call(func: Any, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            _note_python_function(func)
        return original(func, *args, **kwargs)

    return call


@guarded
def _note_python_function(function: Any) -> None:
    place = _graphs.place_of(function)
    if not place and inspect.isfunction(function):  # `from_generator` wraps the user's
        state = inspect.getclosurevars(function).nonlocals.get("generator_state")
        if state and has(state, "_generator", otherwise="a tf.data generator is not named"):
            place = _graphs.place_of(state._generator)
    if place:
        _graphs.add_to_open_graphs(_graphs.Contents(python_functions={place}))
