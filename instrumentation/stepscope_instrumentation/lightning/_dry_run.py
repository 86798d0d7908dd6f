"""Lightning in a dry run: where its trainer is made."""

from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import DryRun, Function, protocol


def install(lightning: ModuleType, patches: Patches, run: DryRun) -> None:
    def construct(original: Function) -> Function:
        def call(self: Any, *args: Any, **kwargs: Any) -> None:
            run.tell_site(protocol.TRAINER, type(self).__name__)
            original(self, *args, **kwargs)

        return call

    patches.wrap(lightning, "Trainer.__init__", construct, "the trainer's settings")
