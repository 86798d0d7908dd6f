"""Ends a dry run before it would create an HDF5 file, which h5py does with no `open`."""

import os
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import DryRun, Function


def install(h5py: ModuleType, patches: Patches, run: DryRun) -> None:
    def construct(original: Function) -> Function:
        def call(self: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
            if mode in ("w", "w-", "x") and isinstance(name, str | os.PathLike):
                run.end(f"write {os.path.abspath(name)}")
            original(self, name, mode, *args, **kwargs)

        return call

    patches.wrap(h5py, "File.__init__", construct, "saving by h5py")
