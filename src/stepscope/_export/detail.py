"""What of the registry leaves the process: all of it on the first ranks, and little on the rest."""

from stepscope._export.brief import Brief, Row, is_brief, is_detail
from stepscope._metrics.registry import Point, Registry, Stream
from stepscope._runtime.identity import Identity


class Detail:
    """It asks for the rank each time, because a process may learn that late."""

    def __init__(self, registry: Registry, identity: Identity) -> None:
        self._registry, self._identity = registry, identity
        self._brief = Brief()

    def has_histogram(self, stream: Stream) -> bool:
        return not (is_detail(stream.name) and self._is_brief())

    def collect(self) -> list[Point]:
        """The points of one stream are next to each other."""
        points = self._registry.collect()
        if not self._is_brief():
            return points
        streams = {point.stream.name: point.stream for point in points}
        with self._registry.lock:
            rows = list(self._brief.choose(Row(p.stream.name, p.labels, p.value) for p in points))
        rows.sort(key=lambda row: row.name)
        chosen = [Point(streams[row.name], row.labels, row.value) for row in rows]
        return chosen + [point for point in points if not is_detail(point.stream.name)]

    def _is_brief(self) -> bool:
        return is_brief(self._identity.rank_and_size()[0])
