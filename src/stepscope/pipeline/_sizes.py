"""How many bytes, values and samples an element holds, without importing a framework."""

import array
import dataclasses
import math
from collections import deque
from collections.abc import Collection, Mapping, Sized
from typing import Any

from stepscope._runtime.guard import guarded

_NUMBER_BYTES = {bool: 1, int: 8, float: 8, complex: 16}
_LONG_LIST = 32


@guarded
def size_of(element: Any) -> int:
    """The bytes of the data alone. Objects of unknown types count 0."""
    return _size(element, ())


@guarded
def samples_in(batch: Any) -> int:
    """The first dimension of the first array, or 1 if there is none."""
    for _ in range(8):  # a container may hold itself
        if hasattr(batch, "shape") or not (parts := _parts(batch)):
            break
        batch = next(iter(parts))
    return int(next(iter(getattr(batch, "shape", ())), 1) or 0)


def values_in(feature: Any) -> int:
    if hasattr(feature, "shape"):
        return math.prod(length or 0 for length in feature.shape)
    if isinstance(feature, str | bytes) or not isinstance(feature, Sized):
        return int(feature is not None)
    return len(feature)


def _size(item: Any, parents: tuple[int, ...]) -> int:
    kind = type(item)
    if kind in _NUMBER_BYTES:
        return _NUMBER_BYTES[kind]
    if isinstance(item, str):
        return len(item if item.isascii() else item.encode(errors="replace"))
    if isinstance(item, bytes | bytearray | memoryview | array.array):
        return memoryview(item).nbytes
    if hasattr(item, "dtype"):
        return _array_size(item, parents)
    # Looking at each number in a list of tokens could take longer than making the list.
    is_long = kind is list and len(item) > _LONG_LIST
    if is_long and type(item[0]) is type(item[-1]) and type(item[0]) in _NUMBER_BYTES:
        return len(item) * _NUMBER_BYTES[type(item[0])]
    if id(item) in parents:
        return 0
    parents = (*parents, id(item))
    return sum(_size(part, parents) for part in _parts(item))


def _array_size(item: Any, parents: tuple[int, ...]) -> int:
    if hasattr(item, "element_size"):  # PyTorch, whose `nbytes` refuses sparse tensors
        return int(item.numel() * item.element_size())
    if getattr(item.dtype, "hasobject", False):  # NumPy holds only pointers to these
        return _size(item.tolist(), parents)
    if not hasattr(item.dtype, "as_numpy_dtype"):
        return int(getattr(item, "nbytes", 0))
    if hasattr(item, "values"):  # TensorFlow's ragged and sparse tensors
        return _size(item.values, parents)
    if item.dtype.name == "string":
        return _size(item.numpy(), parents)
    return int(item.shape.num_elements() * item.dtype.size)


def _parts(item: Any) -> Collection[Any]:
    if isinstance(item, list | tuple | set | frozenset | deque):
        return item
    if isinstance(item, Mapping):
        return item.values()
    if dataclasses.is_dataclass(item):
        return [getattr(item, field.name, None) for field in dataclasses.fields(item)]
    return ()
