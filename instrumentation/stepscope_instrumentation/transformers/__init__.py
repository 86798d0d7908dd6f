"""The Hugging Face `Trainer`'s own steps, evaluation and checkpoints, and `save_pretrained`."""

from typing import ClassVar

from stepscope.instrumentation import FrameworkInstrumentor

__all__ = ["TransformersInstrumentor"]


class TransformersInstrumentor(FrameworkInstrumentor):
    oldest_versions: ClassVar = {"transformers": "4.46"}
    # The package loads its parts on first use, and so each is patched only then.
    hooks: ClassVar = {
        "transformers.trainer": f"{__name__}._trainer",
        "transformers.generation.utils": f"{__name__}._generation",
        "transformers.modeling_utils": f"{__name__}._saving",
        "transformers.tokenization_utils_base": f"{__name__}._saving",
    }
    _dry_run_hooks: ClassVar = {"transformers.training_args": f"{__name__}._dry_run"}
