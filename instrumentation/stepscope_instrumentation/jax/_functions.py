"""What is known of each function that the job has jitted."""

import functools
import inspect
import weakref
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax

from stepscope.instrumentation._internal import locations
from stepscope_instrumentation.jax._clock import Duration

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
_MAX_SOURCES = 4096


@dataclass(eq=False, slots=True)
class Variant:
    """The calls of one function that take a gradient, or those that take none."""

    takes_gradient: bool
    duration: Duration = field(default_factory=Duration)
    in_cycle: bool = False  # what it computed has come back to it
    updates: bool = False  # it hands the new weights to a function that takes their gradient
    evaluates: bool = False
    last_update: int = 0  # how many updates its thread had made when it last ran
    last_gradient: int = 0  # how many gradients its thread had taken at its last update


class Source:
    """A function's code, however often it is wrapped or jitted anew."""

    def __init__(self, place: locations.Location) -> None:
        self.place = place
        self.variants = (Variant(False), Variant(True))
        self.compiled_for: dict[str, tuple[Hashable, ...]] | None = None


class Site:
    """One result of `jax.jit`."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self.source = _source_of(function)
        self.options = options
        self.has_compiled = False
        # By mode. JAX keeps a function's traces, so what they showed is kept with it as well.
        plain = getattr(function, "__func__", function)
        self._gradients = _gradients.setdefault(plain, {}) if inspect.isfunction(plain) else {}
        self._witness: tuple[int | None, int] | None = None

    @property
    def takes_gradient(self) -> bool:
        return any(self._gradients.values())

    def variant(self, arguments: Arguments) -> Variant:
        known = self._gradients
        if len(known) > 1 and (takes := known.get(_mode(arguments))) is not None:
            return self.source.variants[takes]
        return self.source.variants[any(known.values())]

    def traced(self, arguments: Arguments, took_gradient: bool) -> None:
        mode = _mode(arguments)
        self._gradients[mode] = took_gradient or self._gradients.get(mode, False)
        self._witness = None

    def witness(self, result: Any) -> Any:
        """The array in a result that is least likely to be donated, such as the loss."""
        if self._witness:
            part, index = self._witness
            if part is None or (type(result) is tuple and part < len(result)):
                leaves = jax.tree_util.tree_leaves(result if part is None else result[part])
                if index < len(leaves) and _is_array(leaves[index]):
                    return leaves[index]
        parts = enumerate(result) if type(result) is tuple else [(None, result)]
        found = [row for part, tree in parts for row in _ranked(part, tree)]
        if not found:
            return None
        _, self._witness, leaf = min(reversed(found), key=lambda row: row[0])
        return leaf


def is_float(leaf: Any) -> bool:
    return _is_array(leaf) and bool(jax.dtypes.issubdtype(leaf.dtype, jax.numpy.inexact))


def _is_array(leaf: Any) -> bool:
    return hasattr(type(leaf), "is_ready") and isinstance(leaf, jax.Array)


def _ranked(part: int | None, tree: Any) -> Iterator[tuple[Any, tuple[int | None, int], Any]]:
    arrays = [(n, x) for n, x in enumerate(jax.tree_util.tree_leaves(tree)) if _is_array(x)]
    total = sum(leaf.size for _, leaf in arrays)
    for index, leaf in arrays:
        yield (not is_float(leaf), total, leaf.size), (part, index), leaf


def _mode(arguments: Arguments) -> Hashable:
    """The flags, such as `train=False`, with which one function may serve for evaluation too."""
    args, kwargs = arguments
    return tuple([value for value in (*args, *kwargs.values()) if type(value) in (bool, str)])


def _source_of(function: Any) -> Source:
    layers = list(_layers(function))
    place = locations.of_function(layers[-1])
    # `jit(loss)` and `jit(grad(loss))` end in the same code, but are not the same function.
    key = (place, *(getattr(layer, "__code__", type(layer)) for layer in layers))
    if len(_sources) >= _MAX_SOURCES:
        _sources.clear()
    return _sources.get(key) or _sources.setdefault(key, Source(place))


def _layers(function: Any) -> Iterator[Any]:
    for _ in range(32):  # a proxy may answer to `__wrapped__` for ever
        yield function
        partial = isinstance(function, functools.partial)
        function = function.func if partial else getattr(function, "__wrapped__", None)
        if function is None:
            return


def forget() -> None:
    for source in _sources.values():
        source.variants, source.compiled_for = (Variant(False), Variant(True)), None


_sources: dict[tuple[Any, ...], Source] = {}
_gradients: weakref.WeakKeyDictionary[Any, dict[Hashable, bool]] = weakref.WeakKeyDictionary()
