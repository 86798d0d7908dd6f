"""Reads the files that compare all ranks of a cluster."""

import reprlib
from collections.abc import Callable
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any, TypeVar, cast

from stepscope._profile import Cluster, Link, ParallelMode, RankFlops, RankTimes
from stepscope._readers.mindspore._device import AVERAGES, step_intervals
from stepscope._readers.mindspore._files import FLOPS, LINKS, STEP_TRACE, TIMES, Files
from stepscope._readers.mindspore._numbers import integer, number
from stepscope._readers.mindspore._table import Table
from stepscope._readers.mindspore._text import CUT_SHORT, Source, expect, json_cell

T = TypeVar("T")

_TIME_COLUMNS = {"computation_time": 0, "communication_alone_time": 1}
_STAGE_COLUMNS = {"receive_alone_time": 3, "collective_communication_alone_time": 4}
_ROUNDING_MS = 2e-4  # times have four decimals
_NEAR_SHARE = 0.02  # of a step


def read_cluster(files: Files) -> Cluster:
    layouts = {
        (mode, stages, ranks): files.path(pattern.format(stages, ranks, rank))
        for mode, pattern in TIMES.items()
        for stages, ranks, rank in sorted(files.numbers(pattern))
    }
    if not layouts:
        return Cluster()
    if len(layouts) > 1:
        names = " and ".join(map(str, layouts.values()))
        files.warn(f"{names} describe different clusters; ranks are not compared")
        return Cluster()
    [((mode, stages, ranks), example)] = layouts.items()
    if not 1 <= int(stages) <= int(ranks):
        files.warn(f"{example}: {ranks} ranks cannot form {stages} stages; ranks are not compared")
        return Cluster()
    every_rank = range(int(ranks))

    def parse_all(pattern: str, parser: Callable[[Source], T]) -> tuple[T, ...]:
        """Every rank's file, or none."""
        if not files.has_all(pattern, every_rank):
            return ()
        parsed = [files.parse(pattern.format(rank), parser) for rank in every_rank]
        return () if None in parsed else tuple(cast(list[T], parsed))

    times = TIMES[mode].format(stages, ranks, "{}")
    parse_times = partial(_times, pipelined=mode == "pipeline-parallel")
    is_timed = files.has_all(times, every_rank) and files.has_all(STEP_TRACE, every_rank)
    return Cluster(
        mode=cast(ParallelMode, mode),
        stages=int(stages),
        intervals_ms=parse_all(STEP_TRACE, _mean_interval) if is_timed else (),
        times=parse_all(times, parse_times) if is_timed else (),
        flops=parse_all(FLOPS, _flops) if files.numbers(FLOPS) else (),
        links=tuple(chain(*parse_all(LINKS, _links))) if files.numbers(LINKS) else (),
    )


def _mean_interval(source: Source) -> float:
    return round(step_intervals(source).mean_ms or 0.0, 4)


def _times(source: Source, *, pipelined: bool) -> RankTimes:
    """The row of averages, which has no label, and is the last unless the file was changed."""
    table = Table(source, _TIME_COLUMNS | _STAGE_COLUMNS if pipelined else _TIME_COLUMNS)
    rows = [list(map(table.notation.number, cells)) for cells in table]
    # Some releases leave the first step out. Neither mean changes with the row that holds it.
    means = [list(map(fmean, zip(*part, strict=True))) for part in (rows, rows[1:]) if part]

    def distance(row: list[float]) -> float:
        return min(max(abs(a - b) for a, b in zip(row, mean, strict=True)) for mean in means)

    averages = next((row for row in reversed(rows) if distance(row) <= _ROUNDING_MS), rows[-1])
    times = RankTimes(*averages)
    if distance(averages) > _NEAR_SHARE * (times.computation_ms + times.communication_ms):
        source.note(
            "the last row is taken for the averages, but is not the mean of the others; "
            f"{CUT_SHORT}, or sorted"
        )
    return times


def _flops(source: Source) -> RankFlops:
    document = source.json()

    def total(name: str) -> float:
        keys = [key for key in (name, f"cube_{name}", f"vec_{name}") if key in document]
        if not keys:
            raise ValueError(f"{name} is missing")
        values = {key: number(source.member(document, key)) for key in keys}
        return values.get(name) or sum(values.values())

    return RankFlops(per_second=total("FLOPS"), work=total("FLOPs"))


def _links(source: Source) -> list[Link]:
    for step, links in Table(source, dict.fromkeys(("step_num", "link_info"))):
        if step == AVERAGES:
            return [
                _link(pair, kind, figures)
                for pair, kinds in json_cell(links, dict).items()
                for kind, figures in expect(kinds, dict).items()
            ]
    raise ValueError(f"the row of averages, whose step is {AVERAGES!r}, is missing; {CUT_SHORT}")


def _link(pair: str, kind: str, figures: Any) -> Link:
    if len(expect(figures, list)) < 3:
        raise ValueError(f"expected cost, size and bandwidth, found {reprlib.repr(figures)}")
    source, _, destination = pair.partition("-")
    return Link(integer(source), integer(destination), kind, number(figures[2]))
