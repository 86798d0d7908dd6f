"""Installs every hook that needs only `import torch`."""

from types import ModuleType

from stepscope.instrumentation import Patches, guarded
from stepscope_instrumentation.torch import (
    _company,
    _devices,
    _distributed,
    _frames,
    _loaders,
    _operators,
    _optimizers,
    _passes,
    _probe,
    _saving,
)

_PARTS = (
    _passes,
    _saving,
    _optimizers,
    _loaders,
    _distributed,
    _company,
    _devices,
    _operators,
    _probe,
)


def install(torch: ModuleType, patches: Patches) -> None:
    _frames.hide(torch, patches)
    for part in _PARTS:
        guarded(part.install)(torch, patches)
