"""Steps, phases and loaders of PyTorch jobs."""

from typing import ClassVar

from stepscope.instrumentation import FrameworkInstrumentor
from stepscope_instrumentation import _savers

__all__ = ["TorchInstrumentor"]


class TorchInstrumentor(FrameworkInstrumentor):
    oldest_versions: ClassVar = {"torch": "2.7"}
    # Submodules of `torch` are imported while it is half built, so wait for `torch` itself.
    # It does not import its compiler, which takes a second.
    hooks: ClassVar = {
        "torch": f"{__name__}._install",
        "torch._dynamo": f"{__name__}._compiler",
        **_savers.TORCH_HOOKS,
    }
    _dry_run_hooks: ClassVar = {
        "torch": f"{__name__}._dry_run",
        "h5py": "stepscope_instrumentation._dry_hdf5",
    }
