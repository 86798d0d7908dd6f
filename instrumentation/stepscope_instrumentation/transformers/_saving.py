"""`save_pretrained` is a checkpoint, in any loop. It does not go through `torch.save`."""

from types import ModuleType

from stepscope.instrumentation import Patches, timed
from stepscope.instrumentation._internal import MARKED, names

_CLASSES = {
    "transformers.modeling_utils": "PreTrainedModel",
    "transformers.tokenization_utils_base": "PreTrainedTokenizerBase",
}


def install(module: ModuleType, patches: Patches) -> None:
    path = f"{_CLASSES[module.__name__]}.save_pretrained"
    patches.wrap(module, path, timed(MARKED[names.CHECKPOINT]), "save_pretrained")
