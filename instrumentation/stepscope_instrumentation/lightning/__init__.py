"""Lightning's own steps, validation, checkpoints and callbacks."""

from typing import ClassVar

from stepscope.instrumentation import FrameworkInstrumentor

__all__ = ["LightningInstrumentor"]


class LightningInstrumentor(FrameworkInstrumentor):
    oldest_versions: ClassVar = {"lightning": "2.2", "pytorch_lightning": "2.2"}
    # Two copies of the same code, which share no class.
    hooks: ClassVar = {
        "lightning.pytorch": f"{__name__}._loops",
        "pytorch_lightning": f"{__name__}._loops",
    }
    _dry_run_hooks: ClassVar = dict.fromkeys(hooks, f"{__name__}._dry_run")
