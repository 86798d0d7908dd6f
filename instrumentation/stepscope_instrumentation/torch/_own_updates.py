"""Finds updates that no `torch.optim.Optimizer` makes, from what becomes of a few weights."""

import ctypes
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import Authority, Loop, has
from stepscope_instrumentation.torch import _optimizers
from stepscope_instrumentation.torch._frames import unobserved
from stepscope_instrumentation.torch._graph import is_leaf
from stepscope_instrumentation.torch._optimizers import version_of

_WATCHED = 3
_MAX_NODES = 2048
_BYTES = 256


class _State(NamedTuple):
    """`weight.data` and `grad.data` have versions of their own, so no one sign is enough."""

    version: int
    values: bytes | None  # reading a device's would wait for it
    gradient: tuple[int, int] | None  # its id and version


@guarded
def find_weights(loop: Loop, outputs: Any) -> list[Any]:
    """Those to watch, if any. Call it before a backward pass."""
    # Beside an optimizer, what is updated by hand is an inner loop: an attack, a task.
    is_told = loop.detector.authority is not Authority.DETECTION or loop.in_marked_step
    if is_told or _optimizers.alive:
        return []
    with unobserved():
        return _nearest_leaves(outputs)


@guarded
def watch(loop: Loop, weights: list[Any]) -> None:
    """Call it after the backward pass."""
    references = _references(loop, weights)
    before = _states([get() for get in references])

    def has_ended(next_model: int | None) -> bool:
        if loop.trials.has_updated:
            loop.has_ended = None
            return False
        present = [get() for get in references]
        if any(weight is None for weight in present):  # the model has gone, after its last step
            loop.has_ended = None
            return loop.updates_by_hand
        is_updated = any(map(_shows_update, before, _states(present)))
        loop.updates_by_hand |= is_updated
        return is_updated

    loop.has_ended = has_ended


def _references(loop: Loop, weights: list[Any]) -> list[Callable[[], Any]]:
    """Through its module if it has one, since `swap_tensors` refuses a weakly referenced tensor."""
    bare, found = {id(weight): weight for weight in weights}, list[Callable[[], Any]]()
    for module in _optimizers.modules_of(loop):
        for name, parameter in _optimizers.own_parameters(module).items():
            if bare.pop(id(parameter), None) is not None:
                found.append(partial(_parameter, weakref.ref(module), name))
        if not bare:
            break
    return found + [partial(bare.get, key) for key in bare]


def _parameter(module: "weakref.ref[Any]", name: str) -> Any:
    return _optimizers.own_parameters(module()).get(name)


def _shows_update(before: _State, now: _State) -> bool:
    if (before.version, before.values) != (now.version, now.values):
        return True
    return now.values is None and before.gradient not in (None, now.gradient)


def _nearest_leaves(outputs: Any) -> list[Any]:
    """Those of the last layer, whose gradients are dense."""
    nodes = deque[Any](getattr(output, "grad_fn", None) for output in outputs)
    seen, leaves = {None}, list[Any]()
    while nodes and len(leaves) < _WATCHED and len(seen) < _MAX_NODES:
        if (node := nodes.popleft()) not in seen:
            seen.add(node)
            nodes.extend(following for following, _ in node.next_functions)
            if is_leaf(node) and not node.variable.is_inference():
                leaves.append(node.variable)
    return leaves


def _states(weights: list[Any]) -> list[_State]:
    with unobserved():
        return [_State(version_of(w), _values(w), _identity(w.grad)) for w in weights]


def _identity(gradient: Any) -> tuple[int, int] | None:
    return None if gradient is None else (id(gradient), version_of(gradient))


def _values(weight: Any) -> bytes | None:
    """Straight from memory, since an operator would show in the job's profilers and modes."""
    is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.layout is torch.strided
    if not (is_plain and weight.is_cpu) or _is_transformed(weight):
        return None
    storage = weight.untyped_storage()
    skipped = weight.storage_offset() * weight.element_size()
    size = min(storage.nbytes() - skipped, _BYTES)
    return ctypes.string_at(storage.data_ptr() + skipped, size) if size > 0 else b""


def _is_transformed(weight: Any) -> bool:
    """Inside `torch.func`, a tensor has no storage."""
    unknown = "an update through `.data` may end no step"
    can_tell = has(torch, "_C._functorch.is_functorch_wrapped_tensor", otherwise=unknown)
    return not can_tell or bool(torch._C._functorch.is_functorch_wrapped_tensor(weight))
