"""Steps, phases and `tf.data` pipelines of TensorFlow jobs."""

from typing import ClassVar

from stepscope.instrumentation import FrameworkInstrumentor
from stepscope_instrumentation.tensorflow._stats import attach_stats

__all__ = ["TensorFlowInstrumentor", "attach_stats"]


class TensorFlowInstrumentor(FrameworkInstrumentor):
    oldest_versions: ClassVar = {"tensorflow": "2.18", "keras": "3.5"}
    hooks: ClassVar = {"tensorflow": f"{__name__}._install", "keras": f"{__name__}._keras"}
