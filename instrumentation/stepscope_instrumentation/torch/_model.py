"""What a probed step shows of the model besides time: its size, precision and modes."""

import functools
import heapq
import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import torch
from torch import nn

from stepscope.instrumentation._internal import (
    Loop,
    ModelTable,
    Series,
    fields,
    has,
    names,
    settings,
    tolerate,
)
from stepscope_instrumentation.torch import _batches, _calls, _devices, _optimizers
from stepscope_instrumentation.torch._frames import unobserved

_EMBEDDINGS = nn.Embedding | nn.EmbeddingBag
_NATIVE = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "avx_ne_convert"},
    "float16": {"avx512_fp16", "amx_fp16", "avx_ne_convert"},
}
_LARGEST = 3
_AUTOCAST_LOOKS = 8  # calls; a library may turn it on inside the outermost module


K = TypeVar("K")


class _Weight(NamedTuple):
    label: str  # of its module
    module: Any
    parameter: Any
    size: int


class ModelFacts:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        types = ("cpu", *(device.type for device in loop.devices))
        self._device_types = list(filter(torch.amp.is_autocast_available, types))
        self.modules = 0  # that were read
        self.differentiated: dict[int, bool] = {}  # the leaves of `_graph.walk`
        self._outermost: dict[int, weakref.ref[Any]] = {}
        self._lookups = Counter[int]()  # by the embedding's id
        self._padding: dict[str, float] = {}
        self._autocast, self._looks = "", 0
        self._detects_anomalies = self._is_profiled = False

    def note_call(self, module: Any, args: tuple[Any, ...], is_outermost: bool) -> None:
        if is_outermost:
            self._outermost[id(module)] = weakref.ref(module)
            self._looks = 0
            self.note_modes()
        self._looks += 1
        if self._looks <= _AUTOCAST_LOOKS:
            for device in filter(torch.is_autocast_enabled, self._device_types):
                self._autocast = _name(torch.get_autocast_dtype(device))
        if issubclass(type(module), _EMBEDDINGS) and args and type(args[0]) is torch.Tensor:
            with unobserved():
                self._lookups[id(module)] += args[0].numel()

    def note_batch(self, batch: Any) -> None:
        if not self._padding and (found := _batches.lengths(batch)):
            width, lengths = found
            mean_length = sum(lengths) / len(lengths)
            self._padding = {"width": width, "longest": max(lengths), "mean_length": mean_length}

    def note_modes(self) -> None:
        self._detects_anomalies |= torch.is_anomaly_enabled()
        profiler = torch.autograd.profiler
        if has(profiler, "_is_profiler_enabled", otherwise="a running profiler is not noticed"):
            self._is_profiled |= bool(profiler._is_profiler_enabled)

    def publish(self, table: ModelTable) -> list[dict[Series, float]]:
        """Returns the figures of the padding, and of the modules with the most parameters."""
        with unobserved():
            weights = list({id(w.parameter): w for w in reversed([*self._weights()])}.values())
            places = _summed(weights, lambda w: (str(w.parameter.device), _name(w.parameter.dtype)))
            trainable = [weight for weight in weights if weight.parameter.requires_grad]
            trained = _summed(trainable, lambda weight: weight.label)
            device, precision = max(places, key=places.__getitem__, default=("", ""))
            table.describe(
                device=device,
                precision=f"{self._autocast} autocast" if self._autocast else precision,
                threads=torch.get_num_threads(),
                parameters=places.total(),
                trainable=trained.total(),
                tensors=len(trainable),
                not_looked_up=sum(map(self._rows_not_looked_up, trainable)),
                not_reached=sum(weight.size for weight in weights if self._is_stale(weight)),
            )
            self._describe_not_updated(table, trainable)
        is_blocking = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
        table.note_modes(
            anomaly_detection=self._detects_anomalies,
            profiler=self._is_profiled and not settings.PROFILE_STEPS.get(),
            emulated_precision=device == "cpu" and _is_emulated(self._autocast or precision),
            float32_products=precision == "float32"
            and not self._autocast
            and _devices.has_idle_tensor_cores(self._loop),
            launch_blocking=is_blocking and device.startswith("cuda"),
        )
        largest = heapq.nlargest(_LARGEST, trained.items(), lambda row: row[1])
        figures: list[dict[Series, float]] = [
            {(names.MODULE_PARAMETERS, (label,)): size} for label, size in largest
        ]
        return [*figures, {(names.MODEL_SIZE, (item,)): n for item, n in self._padding.items()}]

    def _rows_not_looked_up(self, weight: _Weight) -> int:
        """Their parameters. A weight that is tied to another use is used whole."""
        is_dense_table = self.differentiated.get(id(weight.parameter))
        looked_up = self._lookups[id(weight.module)]
        if not (is_dense_table and looked_up) or fields(weight.module).get("sparse"):
            return 0
        return int(max(weight.size - looked_up * weight.parameter.shape[-1], 0))

    def _is_stale(self, weight: _Weight) -> bool:
        parameter = weight.parameter
        is_unreached = bool(self.differentiated) and id(parameter) not in self.differentiated
        return is_unreached and parameter.is_leaf and parameter.grad is not None

    def _describe_not_updated(self, table: ModelTable, trainable: list[_Weight]) -> None:
        updated = {id(parameter): parameter.numel() for parameter in _optimizers.all_parameters()}
        reached = [weight for weight in trainable if id(weight.parameter) in self.differentiated]
        # By size, since an optimizer may keep copies of its own.
        excess = sum(weight.size for weight in reached) - sum(updated.values()) if updated else 0
        table.describe(not_updated=max(excess, 0))
        left_out = _summed(
            [w for w in reached if id(w.parameter) not in updated], lambda w: w.label
        )
        if excess > 0 and left_out:
            table.describe(not_updated_in=max(left_out, key=left_out.__getitem__))

    def _weights(self) -> Iterator[_Weight]:
        outermost = [module for ref in self._outermost.values() if (module := ref()) is not None]
        modules = [(type(module).__name__, module) for module in outermost]
        seen = set(map(id, outermost))
        for path, module in modules:
            label = _calls.part(path if "." in path else "", module)
            for parameter in _own_parameters(module):
                yield _Weight(label, module, parameter, parameter.numel())
            for name, child in _calls.folded_children(module):
                if id(child) not in seen:
                    seen.add(id(child))
                    modules.append((f"{path}.{name}", child))
        self.modules = len(modules)


def _summed(weights: list[_Weight], key: Callable[[_Weight], K]) -> Counter[K]:
    sizes = Counter[K]()
    for weight in weights:
        sizes[key(weight)] += weight.size
    return sizes


def _own_parameters(module: Any) -> list[Any]:
    found = dict(fields(module).get("_parameters", {})).values()
    return [parameter for parameter in found if issubclass(type(parameter), torch.Tensor)]


@functools.cache
def _is_emulated(precision: str) -> bool:
    """Known only for x86 under Linux."""
    with tolerate(OSError), open("/proc/cpuinfo", "rb") as file:
        flags = next((line.decode().split() for line in file if line.startswith(b"flags")), None)
        return bool(flags and precision in _NATIVE and _NATIVE[precision].isdisjoint(flags))
    return False


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
