"""PyTorch in a dry run: the settings that it overrides, and what it tells the tuner."""

import os
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import DryLoop, DryRun, Function, protocol, wrap_all
from stepscope_instrumentation import _fingerprints
from stepscope_instrumentation.torch import _frames
from stepscope_instrumentation.torch._dry_run import _loaders, _numerics, _samples


def install(torch: ModuleType, patches: Patches, run: DryRun) -> None:
    _frames.bookkeeping(DryLoop.enter, DryLoop.leave_update, DryLoop.start)
    _end_before_saving(torch, patches, run)
    _override_process(torch, patches, run)
    targets = _loaders.install(torch, patches, run)
    _numerics.install(torch, patches, run)
    if run.plan.is_checked:
        torch.manual_seed(0)
        _fingerprints.seed(0)
        _samples.install(torch, patches, run, targets)


def _end_before_saving(torch: ModuleType, patches: Patches, run: DryRun) -> None:
    """Only `torch.save` to a file, since tensors are pickled with it too."""

    def end_before_writing(file: Any) -> None:
        if isinstance(file, str | os.PathLike):
            run.end(f"write {os.path.abspath(file)}")
        if isinstance(getattr(file, "name", None), str):
            run.end("write a checkpoint")

    def opening(original: Function) -> Function:
        def call(file: Any, *mode: str) -> Any:
            if mode != ("rb",):
                end_before_writing(file)
            return original(file, *mode)

        return call

    def saving(original: Function) -> Function:
        def call(obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
            end_before_writing(f)
            return original(obj, f, *args, **kwargs)

        return call

    openers = [f"serialization.{name}" for name in ("_open_zipfile_writer", "_open_file_like")]
    if not wrap_all(patches, torch, dict.fromkeys(openers, opening), "saving"):
        # TorchScript knows it by its identity, but the user's files come first.
        patches.wrap(torch, "save", saving, "saving")


def _override_process(torch: ModuleType, patches: Patches, run: DryRun) -> None:
    settings = run.settings(protocol.PROCESS)

    def threads(original: Function) -> Function:
        def call(number: int) -> None:
            if number > 1:
                run.tell_site("num_threads", "set_num_threads")
            original(min(number, settings.get("num_threads", number)))

        return call

    def anomaly(original: Function) -> Function:
        def call(enabled: bool, *args: Any, **kwargs: Any) -> None:
            if enabled and run.plan.is_survey and not torch.is_anomaly_enabled():
                run.tell_site("detect_anomaly")
            original(enabled and settings.get("detect_anomaly", True), *args, **kwargs)

        return call

    if "num_threads" in settings:
        torch.set_num_threads(settings["num_threads"])
    if settings.get("tf32"):
        torch.set_float32_matmul_precision("high")
    patches.wrap(torch, "set_num_threads", threads, "the number of threads")
    patches.wrap(torch, "set_anomaly_enabled", anomaly, "anomaly detection")
