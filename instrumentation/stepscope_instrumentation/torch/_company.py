"""Whether other ranks record steps too. If none does, a run without their data is whole."""

import sys
from types import ModuleType

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Loop, runtime, tolerate

_KEY = "stepscope/company"
_WITHOUT_GROUPS = ("horovod", "mpi4py", "torch_xla")  # their ranks meet in other ways


def install(torch: ModuleType, patches: Patches) -> None:
    is_settled = False

    @guarded
    def announce() -> None:
        if torch.distributed.is_initialized() and torch.distributed.get_rank():
            count(add=1)

    def look(_: Loop) -> None:
        """After the warm-up, when all ranks that train in step with this one have said so."""
        identity = runtime().identity
        if not torch.distributed.is_initialized():
            meets = is_settled or any(name in sys.modules for name in _WITHOUT_GROUPS)
            identity.is_alone = not meets and identity.may_be_a_job_of_its_own()
        else:
            identity.is_alone = count(add=min(torch.distributed.get_rank(), 1)) == 0

    def count(add: int) -> int | None:
        """Of the later ranks, until there is one. The request waits for no other rank."""
        nonlocal is_settled
        if is_settled or torch.distributed.get_world_size() == 1:
            return None
        is_settled = True  # also if the store fails
        if find_store := getattr(torch.distributed.group.WORLD, "get_group_store", None):
            with tolerate(RuntimeError):  # its host has gone, or it is a store of the job's own
                found: int = find_store().add(_KEY, add)
                is_settled = found > 0
                return found
        return None

    if torch.distributed.is_available():
        patches._listen(runtime().listeners.loop_start, announce)
        patches._listen(runtime().listeners.probes, look)
