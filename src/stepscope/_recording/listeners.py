"""What instrumentors ask to be called for. Like their patches, it outlasts a fork."""

from collections.abc import Callable

from stepscope._recording.operators import OperatorProfiler
from stepscope._recording.probes import StartProbe


class Listeners:
    def __init__(self) -> None:
        self.loop_start: list[Callable[[], object]] = []  # on the loop's thread
        self.collection: list[Callable[[], object]] = []  # before each, on any thread
        self.reading: list[Callable[[bool], object]] = []  # of resources; True for the last
        self.profilers: list[OperatorProfiler] = []
        self.probes: list[StartProbe] = []  # on the loop's thread, before a few of its steps
