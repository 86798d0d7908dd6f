"""Steps and compilations of JAX jobs, on the device's time."""

from typing import ClassVar

from stepscope.instrumentation import FrameworkInstrumentor
from stepscope_instrumentation import _savers

__all__ = ["JaxInstrumentor"]


class JaxInstrumentor(FrameworkInstrumentor):
    oldest_versions: ClassVar = {"jax": "0.6.2"}
    hooks: ClassVar = {"jax": f"{__name__}._install", **_savers.JAX_HOOKS}
