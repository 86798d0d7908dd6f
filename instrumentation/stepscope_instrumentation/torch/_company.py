"""Whether other ranks record steps too. If none does, a run without their data is whole."""

import sys
from types import ModuleType

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import Loop, runtime, tolerate

_KEY = "stepscope/company"
_WITHOUT_GROUPS = ("horovod", "mpi4py", "torch_xla")  # their ranks meet in other ways


def install(torch: ModuleType, patches: Patches) -> None:
    distributed, has_company = torch.distributed, False

    @guarded
    def start_loop() -> None:
        if distributed.is_initialized() and distributed.get_rank():
            meet()

    def probe(_: Loop) -> None:
        """After the warm-up, when each rank that trains in step with this one has said so."""
        identity = runtime().identity
        if distributed.is_initialized():
            meet()
            identity.is_alone = not has_company
        else:
            may_meet = has_company or any(name in sys.modules for name in _WITHOUT_GROUPS)
            identity.is_alone = not may_meet and identity.may_be_a_job_of_its_own()

    def meet() -> None:
        """A later rank sets a key, which awaits no reply: the store's host may have gone."""
        nonlocal has_company
        if has_company or distributed.get_world_size() == 1:
            return
        has_company = True  # unless the store says otherwise
        if find_store := getattr(distributed.group.WORLD, "get_group_store", None):
            with tolerate(RuntimeError):  # also for a store of the job's own
                if distributed.get_rank():
                    find_store().set(_KEY, "1")
                else:
                    has_company = find_store().check([_KEY])

    if distributed.is_available():
        patches._listen(runtime().listeners.loop_start, start_loop)
        patches._listen(runtime().listeners.probes, probe)
