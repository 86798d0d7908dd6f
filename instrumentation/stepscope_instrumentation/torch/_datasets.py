"""What decides whether workers can help a dataset, and are safe for it. None of its code runs."""

from types import FunctionType
from typing import Any

import torch

from stepscope.instrumentation._internal import fields, tolerate

_MAX_WRAPPERS = 8


def facts(dataset: Any) -> dict[str, float]:
    """A `stream` is read whole by each worker, unless it is `split` among them."""
    wrapped = layers(dataset)
    is_stream = torch.utils.data.IterableDataset in type(dataset).__mro__
    shards = next(filter(None, map(_shards, wrapped)), 0) if is_stream else 0
    return {
        "stream": int(is_stream),
        "shards": shards,
        "split": int(is_stream and (shards > 0 or any(map(_asks_for_worker, wrapped)))),
        "in_memory": int(all(map(_only_indexes, wrapped))),
    }


def layers(dataset: Any) -> list[Any]:
    """Itself, and what it wraps, as a `Subset` does."""
    found = [dataset]
    while (inner := fields(found[-1]).get("dataset")) is not None and len(found) < _MAX_WRAPPERS:
        found.append(inner)
    return found


def _only_indexes(dataset: Any) -> bool:
    kind, data = type(dataset), torch.utils.data
    is_array = (kind.__module__, kind.__name__) == ("numpy", "ndarray")
    return is_array or kind in (torch.Tensor, data.TensorDataset, data.Subset)


def _shards(dataset: Any) -> int:
    """Those that a library gives out to the workers."""
    package = type(dataset).__module__.partition(".")[0]
    if package == "datasets":  # the one exception: it only counts what it holds
        with tolerate(RuntimeError):  # if it cannot tell
            return int(getattr(dataset, "num_shards", 0))
    stages = fields(dataset).get("pipeline") if package == "webdataset" else None
    if stages and "split_by_worker" in [s.__name__ for s in stages if type(s) is FunctionType]:
        return len(fields(stages[0]).get("urls", ()))
    return 0


def _asks_for_worker(dataset: Any) -> bool:
    own = [base for base in type(dataset).__mro__ if not base.__module__.startswith("torch.")]
    methods = [m for base in own for m in vars(base).values() if type(m) is FunctionType]
    used = {name for method in methods for name in method.__code__.co_names}
    return {"get_worker_info", "num_workers"} <= used  # the id alone may only seed it
