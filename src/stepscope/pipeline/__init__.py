"""Measures an input pipeline, stage by stage."""

from stepscope import _imports

with _imports.isolated():
    from stepscope._runtime import current as _current
    from stepscope.pipeline._aggregator import StatsAggregator
    from stepscope.pipeline._pipeline import Pipeline
    from stepscope.pipeline._threads import AUTOTUNE

_current.load()

__all__ = ["AUTOTUNE", "Pipeline", "StatsAggregator"]
