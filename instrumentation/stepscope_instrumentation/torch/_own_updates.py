"""Finds updates that no `torch.optim.Optimizer` makes, from what becomes of a few weights."""

import ctypes
from collections import deque
from typing import Any, NamedTuple

import torch

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import Authority, Loop
from stepscope_instrumentation.torch import _distributed, _optimizers
from stepscope_instrumentation.torch._frames import unobserved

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
    if loop.detector.authority is not Authority.DETECTION or loop.in_marked_step:
        return []
    if _optimizers.alive and _distributed.has_peers:  # whose optimizer may hold only shards
        return []
    with unobserved():
        weights = _nearest_leaves(outputs)
    has_optimizer = not set(map(id, weights)).isdisjoint(map(id, _optimizers.all_parameters()))
    return [] if has_optimizer else weights


@guarded
def watch(loop: Loop, weights: list[Any]) -> None:
    """Call it after the backward pass."""
    before = _states(weights)

    def has_ended(next_model: int | None) -> bool:
        if loop.trials.has_updated:
            loop.has_ended = None
            return False
        is_updated = any(map(_shows_update, before, _states(weights)))
        loop.updates_by_hand |= is_updated
        return is_updated

    loop.has_ended = has_ended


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
            if type(node).__name__ == "AccumulateGrad" and not node.variable.is_inference():
                leaves.append(node.variable)
    return leaves


def _states(weights: list[Any]) -> list[_State]:
    with unobserved():
        return [_State(w._version, _values(w), _identity(w.grad)) for w in weights]


def _identity(gradient: Any) -> tuple[int, int] | None:
    return None if gradient is None else (id(gradient), gradient._version)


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
    functorch = getattr(torch._C, "_functorch", None)
    return bool(getattr(functorch, "is_functorch_wrapped_tensor", lambda _: True)(weight))
