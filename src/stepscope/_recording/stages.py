"""Records the stages of an input pipeline, so that the advisor can name a slow one."""

from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._metrics.own import OwnMetrics
from stepscope._runtime.current import local

if TYPE_CHECKING:
    from stepscope._diagnostics.locations import Location


class StageMeter:
    """One stage, such as `MapDataset/_2`, and the user's function in it, if there is one."""

    def __init__(self, stage: str, function: "Location | None" = None) -> None:
        self._stage = stage
        self._function = function.labels()[:3] if function else ("", "", "")
        self._settings: dict[str, float] = {}
        self._loop = local.loop
        self._follow(self._loop.metrics)

    def add(self, seconds: float, elements: int = 1, on_core: float | None = None) -> None:
        """The stage's own time, without the time that it waited for its input."""
        if (metrics := self._loop.metrics) is not self._metrics:
            self._follow(metrics)
        self._time.increase_by(seconds)
        self._elements.increase_by(elements)
        if on_core is not None:
            metrics.counter(names.STAGE_CPU, self._stage).increase_by(on_core)

    def set_parallelism(self, calls: float) -> None:
        self._set("parallelism", calls)

    def set_buffer(self, capacity: float) -> None:
        """Only for a stage that prefetches."""
        self._set("buffer", capacity)

    def note_queue(self, utilization: float) -> None:
        """The buffer's depth over its capacity, as the consumer found it before any wait."""
        self._metrics.sampler(names.STAGE_QUEUE, self._stage).add(utilization)

    def _set(self, setting: str, value: float) -> None:
        self._settings[setting] = value
        self._metrics.gauge(names.STAGE_SETTING, self._stage, setting).set(value)

    def _follow(self, metrics: OwnMetrics) -> None:
        """One pipeline may feed one loop after another."""
        self._time = metrics.counter(names.STAGE_TIME, self._stage, *self._function)
        self._elements = metrics.counter(names.STAGE_ELEMENTS, self._stage)
        self._metrics = metrics
        for setting, value in list(self._settings.items()):
            self._set(setting, value)
