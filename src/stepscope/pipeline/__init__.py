"""Measures an input pipeline, stage by stage."""

from stepscope._imports import isolated

with isolated():
    from stepscope.pipeline._aggregator import StatsAggregator
    from stepscope.pipeline._pipeline import Pipeline
    from stepscope.pipeline._threads import AUTOTUNE

__all__ = ["AUTOTUNE", "Pipeline", "StatsAggregator"]
