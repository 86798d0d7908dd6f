"""Carries TensorFlow's own metrics into the runtime catalog, on request."""

import os
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    DEFINITIONS,
    FAMILIES,
    listen,
    runtime,
    settings,
    warn_once,
)
from stepscope_instrumentation.tensorflow import _native_registry
from stepscope_instrumentation.tensorflow._native_registry import Point, Registry

_PART = "TensorFlow's native metrics"
_WANTED = {name for name, definition in DEFINITIONS.items() if definition.kind != "text"}
_TO_CATALOG_UNIT = {"/tensorflow/data/iterator_gap": 1000.0}  # it is kept in milliseconds
_CHECK = "/stepscope/self_check"
_CHECK_LABEL = "a label too long to lie inside its string"
_CHECK_COUNT = 2**40 + 7

reading = False  # then the hooks leave tf.data's part of the catalog to this module


def install(tensorflow: ModuleType, patches: Patches) -> None:
    global reading
    if not settings.TF_NATIVE.get() or not (registry := _open(tensorflow, patches)):
        return
    histogram = tensorflow.compat.v1.HistogramProto
    publish = guarded(_Publisher(registry, histogram).publish)
    listen(patches, runtime().listeners.collection, publish)
    patches.on_undo(_stop)
    patches.on_undo(publish)
    reading = True


def _stop() -> None:
    global reading
    reading = False


def _open(tensorflow: ModuleType, patches: Patches) -> Registry | None:
    build = _native_registry.build_of(tensorflow)
    if build not in _native_registry.CHECKED_BUILDS:
        warn_once(_PART, f"{_PART} are not read, because {' '.join(build)} has not been checked")
        return None
    if not (monitoring := patches.find(tensorflow, "python.eager.monitoring", _PART)):
        return None
    try:
        registry = Registry(tensorflow)
    except (OSError, AttributeError) as error:
        warn_once(_PART, f"{_PART} are not read: {error}")
        return None
    if _reads_truly(registry, monitoring, tensorflow.compat.v1.HistogramProto):
        return registry
    warn_once(_PART, f"{_PART} are not read, because known values came back wrong")
    return None


def _reads_truly(registry: Registry, monitoring: Any, histogram: Any) -> bool:
    counter = monitoring.Counter(f"{_CHECK}/count", "", "label")
    sampler = monitoring.Sampler(f"{_CHECK}/sample", monitoring.ExponentialBuckets(1, 2, 4), "")
    counter.get_cell(_CHECK_LABEL).increase_by(_CHECK_COUNT)
    sampler.get_cell().add(3.5)
    match registry.read({f"{_CHECK}/count", f"{_CHECK}/sample"}):
        case [Point(_, labels, count), Point(_, (), bytes(sample))]:
            seen = (labels, count, histogram.FromString(sample).sum)
            return seen == ((("label", _CHECK_LABEL),), _CHECK_COUNT, 3.5)
    return False


class _Publisher:
    def __init__(self, registry: Registry, histogram: Any) -> None:
        self._registry, self._histogram = registry, histogram
        self._process, self._lock = os.getpid(), threading.Lock()
        self._seen = {point[:2]: point.value for point in registry.read(_WANTED)}

    def publish(self) -> None:
        # A forked child may have inherited the registry's lock while it was held.
        if os.getpid() != self._process or not self._lock.acquire(blocking=False):
            return
        try:
            for point in self._registry.read(_WANTED):
                before, self._seen[point[:2]] = self._seen.get(point[:2]), point.value
                if point.value != before:
                    self._publish_change(point, before)
        finally:
            self._lock.release()

    def _publish_change(self, point: Point, before: Any) -> None:
        definition, labels = DEFINITIONS[point.metric], dict(point.labels)
        if not labels.keys() >= set(definition.labels):
            return
        cell = FAMILIES[point.metric].get_cell(*(labels[name] for name in definition.labels))
        if isinstance(point.value, bytes):
            scale = _TO_CATALOG_UNIT.get(point.metric, 1.0)
            old, new = map(self._histogram.FromString, (before or b"", point.value))
            for sample in stand_ins(old, new):
                cell.add(sample * scale)
        elif definition.kind == "gauge":
            cell.set(point.value)
        else:
            cell.increase_by(max(point.value - (before or 0), 0))


def stand_ins(old: Any, new: Any) -> Iterator[float]:
    """Samples with the count, sum and buckets of those added since, as OTel takes no buckets.

    Each lies the same fraction of the way through its bucket.
    """
    earlier = dict(zip(old.bucket_limit, old.bucket, strict=True))
    edges = [min(max(limit, new.min), new.max) for limit in (new.min, *new.bucket_limit)]
    added = [
        (round(count - earlier.get(limit, 0)), low, high)
        for limit, count, low, high in zip(
            new.bucket_limit, new.bucket, edges, edges[1:], strict=False
        )
    ]
    least = sum(count * low for count, low, _ in added)
    room = sum(count * (high - low) for count, low, high in added)
    fraction = min(max((new.sum - old.sum - least) / room, 0.0), 1.0) if room else 0.0
    for count, low, high in added:
        yield from [low + fraction * (high - low)] * count
