"""The size of a batch. No method of the batch runs, since one may compute or draw numbers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, strided

from stepscope.instrumentation import guarded
from stepscope.instrumentation._internal import fields
from stepscope_instrumentation.torch._frames import unobserved

_MAX_MASK = 1 << 20
# Only a short cut past `unobserved`, so its loss costs no measurement.
_has_modes = getattr(torch._C, "_is_torch_function_mode_enabled", lambda: True)


def measuring(batch_size: int | None) -> Callable[[Any], tuple[int, int] | None]:
    @guarded
    def measure(batch: Any, is_unobserved: bool = False) -> tuple[int, int] | None:
        """The samples in a batch, and the bytes of the tensors at its top level."""
        if _has_modes() and not is_unobserved:
            with unobserved():
                return measure(batch, True)
        size, shape, kind = 0, None, type(batch)
        for part in batch if kind is list else (batch,) if kind is Tensor else _parts(batch):
            if type(part) is Tensor and part.layout is strided and not part.is_nested:
                size += part.nbytes
                shape = part.shape if shape is None else shape
        if not shape:
            return batch_size or 0, size
        # Fewer than a whole batch, unless the batch is the second dimension.
        if batch_size and (shape[0] >= batch_size or shape[1:2] == (batch_size,)):
            return batch_size, size
        return shape[0], size

    return measure


def lengths(batch: Any) -> tuple[int, list[int]] | None:
    """A batch's width and its sequences' lengths, if it has an attention mask on the host."""
    mask: Any = dict.get(_mapping(batch), "attention_mask")
    with unobserved():
        is_plain = type(mask) is Tensor and mask.layout is strided and not mask.is_nested
        if is_plain and mask.is_cpu and mask.ndim == 2 and 0 < mask.numel() <= _MAX_MASK:
            rows = mask.tolist()
            # Other masks use 0 for what is kept, and so have rows of nothing else.
            if all(row.count(1) and row.count(0) + row.count(1) == len(row) for row in rows):
                return mask.shape[1], [row.count(1) for row in rows]
    return None


def _mapping(batch: Any) -> dict[Any, Any]:
    if issubclass(type(batch), dict):
        return batch  # type: ignore[no-any-return]
    # A tokenizer's mapping keeps its values in a dict.
    kept = fields(batch).values() if Mapping in type(batch).__mro__ else ()
    return next((value for value in kept if type(value) is dict), {})


def _parts(batch: Any) -> Iterable[Any]:
    kind = type(batch)
    if issubclass(kind, dict) or Mapping in kind.__mro__:
        return dict.values(_mapping(batch))
    if issubclass(kind, tuple):
        return tuple.__iter__(batch)
    if issubclass(kind, list):
        return list.__iter__(batch)
    return (batch,)
