"""Overrides that change the results, and the losses that show by how much."""

import contextlib
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import DryRun, Function, Notes, fields, local, protocol
from stepscope_instrumentation.torch._frames import is_tracing, wrapper

_FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")
_MAX_LOSSES = 1000


def install(torch: ModuleType, patches: Patches, run: DryRun) -> None:
    for name in _FUSABLE:
        patches.wrap(torch, f"optim.{name}.__init__", lambda f: _fuse(f, run), "fusing")
    if run.plan.is_survey or run.settings(protocol.MODEL):
        patches.wrap(
            torch, "nn.Module.__call__", _Models(run, patches).call, "the model's settings"
        )
    if run.plan.is_checked:
        patches.wrap(torch, "autograd._engine_run_backward", lambda f: _losses(f, run), "the loss")


def _fuse(original: Function, run: DryRun) -> Function:
    def call(self: Any, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("fused"):
            run.tell_site(protocol.OPTIMIZER, type(self).__name__)
        if run.settings(protocol.OPTIMIZER).get("fused"):
            kwargs |= {"fused": True, "foreach": None}
        original(self, *args, **kwargs)

    return call


class _Models:
    """A model is a module with weights that the job itself calls."""

    def __init__(self, run: DryRun, patches: Patches) -> None:
        self._run, self._settings = run, run.settings(protocol.MODEL)
        self._devices: Notes[str] = Notes()  # empty for a module that is no model
        self._map = patches.find(
            torch, "utils._pytree.tree_map_only", "a float32 loss after autocast"
        )

    def call(self, original: Function) -> Function:
        precision = self._settings.get("autocast")

        @wrapper
        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            if is_tracing() or local.loop.in_forward:
                return original(module, *args, **kwargs)
            if (device := self._devices.get(module)) is None:
                self._devices.set(module, device := self._prepare(module))
            if not (device and precision):
                return original(module, *args, **kwargs)
            with torch.autocast(device, getattr(torch, precision)):
                outputs = original(module, *args, **kwargs)
            return self._map(torch.Tensor, _widened, outputs) if self._map else outputs

        return call

    def _prepare(self, module: Any) -> str:
        weights = list(module.parameters())
        if not weights or local.loop.runtime.outbox:
            return ""
        self._run.tell_site(protocol.MODEL, type(module).__name__)
        if any(map(_is_channels_first, weights)):
            self._run.tell_once(protocol.FACT, protocol.CONVOLUTIONS, protocol.MODEL)
        if any(map(_is_compiled, module.modules())):
            self._run.tell_once(protocol.FACT, protocol.COMPILED, protocol.MODEL)
        if self._settings.get("channels_last"):
            module.to(memory_format=torch.channels_last)
        if mode := self._settings.get("compile"):
            # `Module.compile` does nothing for PyTorch's own classes, such as a `Sequential`.
            options = {} if mode is True else {"mode": mode}
            module.forward = torch.compile(module.forward, **options)
        return str(weights[0].device.type)


def _is_compiled(module: Any) -> bool:
    own = fields(module)
    return bool(own.get("_compiled_call_impl")) or hasattr(
        own.get("forward"), "get_compiler_config"
    )


def _is_channels_first(weight: Any) -> bool:
    with contextlib.suppress(RuntimeError):  # a lazy module's has no shape yet
        return weight.ndim == 4 and not weight.is_contiguous(memory_format=torch.channels_last)
    return False


def _widened(output: Any) -> Any:
    """The loss is computed outside autocast, and needs what it would get without."""
    return output.float() if output.dtype is torch.bfloat16 else output


def _losses(original: Function, run: DryRun) -> Function:
    losses: list[Any] = []
    run.before_end.append(guarded(lambda: run.tell(protocol.LOSSES, list(map(float, losses)))))

    @wrapper
    def call(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing() and len(losses) < _MAX_LOSSES:
            scalars = (o for o in outputs[:1] if isinstance(o, torch.Tensor) and o.numel() == 1)
            # Reading one waits for a device, and keeping one on the host fragments the heap.
            losses.extend(loss.item() if loss.is_cpu else loss.detach().clone() for loss in scalars)
        return original(outputs, *args, **kwargs)

    return call
