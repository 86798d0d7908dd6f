"""Forward and backward passes."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import BACKWARD, FORWARD, Patches, guarded
from stepscope.instrumentation._internal import INFERENCE, Function, Loop, fields, has, local
from stepscope_instrumentation.torch import _devices, _distributed, _optimizers, _own_updates
from stepscope_instrumentation.torch._frames import is_tracing, wrapper

_CALL_NAMES = ("_compiled_call_impl", "_call_impl")
_NOT_LENT = "what the job's hooks do in a device's backward pass is not measured"


def install(torch: ModuleType, patches: Patches) -> None:
    patches.wrap(torch, "nn.Module.__call__", _forward, "the forward pass")
    # Under both `backward` and `grad`, whose own identity Dynamo and tensor subclasses rely on.
    patches.wrap(torch, "autograd._engine_run_backward", _backward, "the backward pass")


def _forward(original: Function) -> Function:
    grad_enabled = torch.is_grad_enabled
    # Where all it does is choose between these two, inner modules can be spared its frame.
    only_chooses = getattr(getattr(original, "__code__", None), "co_names", ()) == _CALL_NAMES

    @wrapper
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return original(self, *args, **kwargs)
        loop = local.loop
        probe = loop.probe
        if loop.in_forward:
            # A probed call has the frames of any other, or a warning would be shown again.
            if probe:
                probe.enter(self, args)
            try:
                if only_chooses and self._compiled_call_impl is None:
                    return self._call_impl(*args, **kwargs)
                return original(self, *args, **kwargs)
            finally:
                if probe:
                    probe.leave()
        training, has_gradient = getattr(self, "training", True), grad_enabled()
        if loop.has_ended or loop.inference or loop.calls_to_note:
            is_inference = not (training and has_gradient) and _has_weights(self)
            if loop.calls_to_note or (loop.inference and not loop.inference.batches):
                _devices.note_model(loop, self)
            before_call(loop, id(self), bool(is_inference))
            probe = loop.probe
        if not has_gradient:
            loop.enter(INFERENCE, None if training else id(self))
        else:
            if not loop.detector.looping:
                _optimizers.expect_steps(loop)
            if not loop.trials.has_updated:
                loop.trials.note_model(self)
            # People also train models that they left in evaluation mode; a backward pass tells.
            loop.enter(FORWARD if training else INFERENCE, id(self) if training else None)
        loop.in_forward = True
        try:
            if probe:
                probe.enter(self, args)
                probe.note_batch(args[0] if args and not kwargs else kwargs)
            return original(self, *args, **kwargs)
        except torch.OutOfMemoryError:
            _devices.out_of_memory(loop)
            raise
        finally:
            loop.in_forward = False
            if probe:
                probe.leave()
            loop.leave()

    return call


@guarded
def before_call(loop: Loop, model: int, is_inference: bool) -> None:
    """For the steps and the input that no hook sees."""
    if loop.has_ended:
        loop.look_back(model)
    inference = loop.inference if is_inference else None
    if inference and not inference.is_declared:
        inference.note_pass(model)
    if loop.calls_to_note and (inference or torch.is_grad_enabled()):
        loop.note_model_call()


@guarded
def _has_weights(module: Any) -> bool:
    """One with none, such as a transform or a loss, is no model."""
    own = fields(module)
    is_scripted = issubclass(type(module), torch.jit.ScriptModule)
    return bool(is_scripted or own.get("_parameters") or own.get("_modules"))


@guarded
def _lend(loop: Loop) -> Callable[[], None] | None:
    """A device's backward pass runs on autograd's own thread, and so do the job's hooks."""
    lent, was_in_forward, updates = loop.runtime.loops.lent, loop.in_forward, loop.ended_updates
    if loop in lent or not has(torch, "_C._current_graph_task_id", otherwise=_NOT_LENT):
        return None

    @guarded
    def take_back() -> None:
        del lent[loop]
        loop.in_forward = was_in_forward
        loop.take_back(updates)

    loop.in_forward = True  # a module that is computed again starts nothing
    lent[loop] = _is_in_backward
    return take_back


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() >= 0)


def _backward(original: Function) -> Function:
    @wrapper
    def call(outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return original(outputs, *args, **kwargs)
        loop = local.loop
        if loop.inference:
            loop.inference.end()
        if loop.has_ended:
            loop.look_back()
        weights = None
        if not loop.trials.has_updated:
            _devices.follow(loop, outputs)
            weights = _own_updates.find_weights(loop, outputs)
        loop.enter(BACKWARD)
        finish = _distributed.watch_gradients(loop, outputs) if _distributed.has_peers else None
        unhook = take_back = None
        try:
            take_back = _lend(loop) if loop.devices else None
            if probe := loop.probe:
                unhook = probe.watch_backward(outputs, args, kwargs)
            return original(outputs, *args, **kwargs)
        except torch.OutOfMemoryError:
            _devices.out_of_memory(loop)
            raise
        finally:
            try:
                if unhook:
                    unhook()
            finally:  # an interrupt may well land in thousands of hooks
                if finish:
                    finish()
                loop.leave()
                if take_back:
                    take_back()
            if weights:
                _own_updates.watch(loop, weights)

    return call
