"""The Trainer in a dry run: where its arguments are made, and those for its loaders."""

from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import DryRun, Function, protocol


def install(module: ModuleType, patches: Patches, run: DryRun) -> None:
    def construct(original: Function) -> Function:
        def call(self: Any) -> None:
            run.tell_site(protocol.TRAINER, type(self).__name__)
            # The Trainer acts on them too, as by keeping its loaders for evaluation.
            for name, value in run.settings(protocol.TRANSFORMERS).items():
                setattr(self, f"dataloader_{name}", value)
            original(self)

        return call

    patches.wrap(module, "TrainingArguments.__post_init__", construct, "the Trainer's settings")
