"""Times each run of a LiteRT model."""

from typing import ClassVar

from stepscope.instrumentation import FrameworkInstrumentor

__all__ = ["LiteRTInstrumentor"]


class LiteRTInstrumentor(FrameworkInstrumentor):
    oldest_versions: ClassVar = {"ai_edge_litert": "1.2"}
    hooks: ClassVar = {
        "ai_edge_litert.interpreter": f"{__name__}._calls",
        "ai_edge_litert.compiled_model": f"{__name__}._calls",
        "tensorflow.lite.python.interpreter": f"{__name__}._calls",
    }
