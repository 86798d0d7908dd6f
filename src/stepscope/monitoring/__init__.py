"""Counters, gauges, samplers and timers that can be read back, and are exported through OTel."""

from stepscope import _imports

with _imports.isolated():
    from stepscope._metrics.buckets import ExplicitBuckets, ExponentialBuckets
    from stepscope._metrics.cells import (
        BoolGaugeCell,
        CounterCell,
        IntGaugeCell,
        SamplerCell,
        StringGaugeCell,
    )
    from stepscope._metrics.families import BoolGauge, Counter, IntGauge, Sampler, StringGauge
    from stepscope._runtime import current as _current
    from stepscope.monitoring._timers import MonitoredTimer, MonitoredTimerSections, monitored_timer

_current.load()

__all__ = [
    "BoolGauge",
    "BoolGaugeCell",
    "Counter",
    "CounterCell",
    "ExplicitBuckets",
    "ExponentialBuckets",
    "IntGauge",
    "IntGaugeCell",
    "MonitoredTimer",
    "MonitoredTimerSections",
    "Sampler",
    "SamplerCell",
    "StringGauge",
    "StringGaugeCell",
    "monitored_timer",
]
