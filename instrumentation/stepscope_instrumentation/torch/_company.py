"""Tells a task that trains alone from a rank, whose run is whole only with the others' data."""

import sys
from types import ModuleType

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import Loop, listen, runtime

_WITHOUT_GROUPS = ("horovod", "mpi4py", "torch_xla")  # their ranks meet in other ways


def install(torch: ModuleType, patches: Patches) -> None:
    has_company = False

    def probe(_: Loop) -> None:
        """After the warm-up, by when the ranks of one job have met."""
        nonlocal has_company
        has_company |= torch.distributed.is_available() and torch.distributed.is_initialized()
        has_company |= any(name in sys.modules for name in _WITHOUT_GROUPS)
        identity = runtime().identity
        identity.is_alone = not has_company and identity.may_be_a_job_of_its_own()

    listen(patches, runtime().listeners.probes, probe)
