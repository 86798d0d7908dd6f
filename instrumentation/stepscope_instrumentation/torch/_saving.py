"""Checkpoints. `torch.save` itself is left alone, because TorchScript knows it by its identity."""

from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import SERIALIZING, Function
from stepscope_instrumentation.torch._frames import timed, wrapper

_PARTS = (
    "_open_zipfile_writer",
    "_save",
    "_open_zipfile_writer_file.__exit__",
    "_open_zipfile_writer_buffer.__exit__",
)


def install(torch: ModuleType, patches: Patches) -> None:
    for part in _PARTS:
        patches.wrap(torch, f"serialization.{part}", timed(SERIALIZING), "saving")
    patches.wrap(torch, "serialization._legacy_save", _legacy_save, "saving")


def _legacy_save(original: Function) -> Function:
    checkpoint = timed(SERIALIZING)(original)

    @wrapper
    def call(*args: Any, **kwargs: Any) -> Any:
        pickling_tensor = args and type(args[0]) in (torch.UntypedStorage, torch.TypedStorage)
        return (original if pickling_tensor else checkpoint)(*args, **kwargs)

    return call
