"""Finds the update: the function through which a gradient comes back to where it was taken."""

import weakref
from typing import Any, NamedTuple

import jax

from stepscope.instrumentation._internal import forgetful_ref
from stepscope_instrumentation.jax._functions import Arguments, Variant, is_float

_MAX_CALLS = 2000  # that are followed for a new gradient; enough for any accumulation
_MAX_ARRAYS = 64  # of one result


class _Origin(NamedTuple):
    array: "weakref.ref[Any]"
    maker: Variant
    gradients: frozenset[Variant]  # those that went into it


class CycleFinder:
    """Follows arrays from call to call by identity, and only until it has its answer."""

    def __init__(self) -> None:
        self.calls_left = 0
        self._open: set[Variant] = set()
        self._tried: set[Variant] = set()
        self._origins: dict[int, _Origin] = {}

    def consider(self, gradient: Variant) -> None:
        if gradient not in self._tried:
            self._tried.add(gradient)
            self._open.add(gradient)
            self.calls_left = _MAX_CALLS

    def origins(self, arguments: Arguments) -> list[_Origin]:
        known = (self._origins.get(id(leaf)) for leaf in jax.tree_util.tree_leaves(arguments))
        return [origin for origin in known if origin]

    def closing(self, called: Variant, origins: list[_Origin]) -> list[Variant]:
        """The functions that this call shows to be updates, and that were not known as such."""
        makers = dict.fromkeys(origin.maker for origin in origins if called in origin.gradients)
        if makers:
            called.in_cycle = True
            self._open.discard(called)
        found = [maker for maker in makers if not maker.updates]
        for maker in found:
            maker.updates = True
        return found

    def follow(self, called: Variant, origins: list[_Origin], result: Any) -> None:
        self.calls_left = self.calls_left - 1 if self._open else 0
        if not self.calls_left:
            self._open.clear()
            self._origins.clear()
            return
        own = [called] if called.takes_gradient else []
        if gradients := frozenset(own).union(*(origin.gradients for origin in origins)):
            for array in some_floats(result):
                self._remember(array, called, gradients)

    def _remember(self, array: Any, maker: Variant, gradients: frozenset[Variant]) -> None:
        self._origins[id(array)] = _Origin(forgetful_ref(array, self._origins), maker, gradients)


def some_floats(tree: Any) -> list[Any]:
    """Keys and counters come round in any loop, so they say nothing about training."""
    leaves = jax.tree_util.tree_leaves(tree)
    return [leaf for leaf in leaves[:: len(leaves) // _MAX_ARRAYS + 1] if is_float(leaf)]
