"""Steps, validation and checkpoints of Keras 3's `fit`, on each of its back ends."""

from typing import ClassVar

from stepscope.instrumentation import FrameworkInstrumentor

__all__ = ["KerasInstrumentor"]


class KerasInstrumentor(FrameworkInstrumentor):
    oldest_versions: ClassVar = {"keras": "3.8"}
    hooks: ClassVar = {"keras": f"{__name__}._install"}
    _dry_run_hooks: ClassVar = {"keras": f"{__name__}._dry_run"}
