"""Libraries that write checkpoints with no framework's own function."""

from types import ModuleType

from stepscope.instrumentation import CHECKPOINT, Patches, timed

_ORBAX = "orbax.checkpoint"
# By module: a class in it, if any, and the functions that save, of which a version has some.
# They are inner modules, since a package is only half built when it imports its framework.
_FOR_TORCH = {
    "safetensors.torch": ("", "save_file save_model"),
    "torch.distributed.checkpoint.state_dict_saver": ("", "save async_save"),
}
_FOR_JAX = {
    "safetensors.flax": ("", "save_file"),
    f"{_ORBAX}._src.checkpointers.checkpointer": ("Checkpointer", "save"),
    f"{_ORBAX}._src.checkpointers.async_checkpointer": (
        "AsyncCheckpointer",
        "save wait_until_finished",
    ),
    # Not its `save`, which is called at every step and mostly finds that none is due.
    f"{_ORBAX}.checkpoint_manager": (
        "CheckpointManager",
        "wait_until_finished _wait_until_finished",
    ),
    f"{_ORBAX}.experimental.v1._src.saving.saving": (
        "",
        "save save_async save_pytree save_pytree_async save_checkpointables "
        "save_checkpointables_async",
    ),
}
TORCH_HOOKS, JAX_HOOKS = (dict.fromkeys(modules, __name__) for modules in (_FOR_TORCH, _FOR_JAX))


def install(module: ModuleType, patches: Patches) -> None:
    path, functions = (_FOR_TORCH | _FOR_JAX)[module.__name__]
    part = f"saving by {module.__name__}"
    if owner := patches.find(module, path, part) if path else module:
        present = [name for name in functions.split() if hasattr(owner, name)]
        for name in present or functions.split()[:1]:
            patches.wrap(owner, name, timed(CHECKPOINT), part)
