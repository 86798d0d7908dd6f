"""The report as one HTML file of bounded size, with no script and nothing to fetch."""

import functools
import heapq
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from stepscope import _names as names
from stepscope import _wording as wording
from stepscope._reports import attempts, charts, icicle, owners, summary
from stepscope._run import Histogram, Module, Rank, Run
from stepscope.advisor._rules.culprits import blame, loader_functions
from stepscope.advisor._rules.finding import Finding

_FINDINGS = 24
_ROWS = 20
_LOADERS = 6
_RANKS = 8
_METRICS = 100
_MODULES = 64
_TEXT = 1500
_LEGIBLE_STEPS = 0.6  # of the wall time; with less, the steps get an icicle of their own


def render(run: Run, findings: list[Finding]) -> str:
    leading, own = summary.leading_loop(run, findings)
    rank = leading.typical
    process = next((r for r in run.ranks if r.number == rank.number and r.loops), rank)
    training = [other for other in leading.ranks if other.steps]
    metrics = summary.users_metrics(run)
    return _template().render(
        run=run,
        rank=rank,
        attempts=attempts,
        all_clear=summary.all_clear(leading, own),
        findings=[f for f in findings if f.severity != "info" or f.loop in (leading.loop, None)],
        loops=summary.loop_rows(run, findings),
        which=summary.prefix(leading),
        warmup_steps={
            str(loop.loop): loop.typical.warmup_steps
            for loop in run.loops or [run]
            if loop.loop != names.LATER_LOOPS  # whose warm-ups are summed
        },
        limits={"findings": _FINDINGS, "rows": _ROWS, "loaders": _LOADERS, "modules": _MODULES},
        figures=list(_figures(run, rank)),
        process_icicle=icicle.of_process(run.typical),
        steps_icicle=icicle.of_steps(rank) if _needs_own_icicle(rank, run.typical) else [],
        modules=list(_tree(rank.model.modules)),
        over_time=charts.phases_over_time(rank),
        spread=charts.spread(rank.durations),
        memory=charts.memory(process),
        inputs=list(_inputs(rank)),
        training=training,
        rank_chart=charts.ranks(training) if len(training) > 1 else None,
        slowest_ranks=heapq.nlargest(_RANKS, training, lambda r: r.own_seconds_per_step),
        metrics=summary.some_of_each(metrics, _METRICS),
        metric_count=len(metrics),
        notes=summary.notes(run),
    )


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_readable,
    )
    environment.globals.update(summary=summary, owners=owners, timeline=charts.timeline)
    environment.filters.update(
        duration=wording.duration,
        size=wording.size,
        figure=wording.figure,
        things=wording.count,
        percent=lambda share: "<1%" if 0 < share < 0.005 else f"{share:.0%}",
        clip=_clip,
        empty_share=_empty_share,
    )
    return environment.get_template("page.html.jinja")


def _readable(value: Any) -> Any:
    """Applied to all that the template prints, before it is escaped."""
    if isinstance(value, Markup):
        return value
    if isinstance(value, float):
        return round(value, 2)
    return wording.printable(_clip(value, _TEXT)) if isinstance(value, str) else value


def _clip(text: object, limit: int = 160) -> str:
    return str(text) if len(str(text)) <= limit else f"{str(text)[: limit - 1]}\u2026"


def _figures(run: Run, shown: Rank) -> Iterator[tuple[str, str]]:
    rank = run.typical
    if rank.steps:
        yield f"{rank.steps:,}", "step" if rank.steps == 1 else "steps"
        where = f"in {summary.loop_count(run)}" if run.loops else "in the loop"
        yield wording.duration(rank.seconds), where
    if rank.steps and not run.loops:
        yield wording.duration(rank.seconds / rank.steps), "per step"
    if rank.samples and rank.seconds and not run.loops:
        yield wording.figure(round(rank.samples / rank.seconds, 1)), "samples per second"
    if rank.device.utilization is not None:
        yield f"{rank.device.utilization:.0%}", "GPU utilization"
    if len(run.ranks) > 1:
        yield f"{len(run.ranks):,}", f"ranks; rank {shown.number} is shown, a typical one"


def _needs_own_icicle(loop: Rank, process: Rank) -> bool:
    phases = owners.step_phases(loop)
    if owners.wall(process) and sum(phases.values()) >= _LEGIBLE_STEPS * process.wall_seconds:
        return False
    return bool(loop.model.modules or phases.keys() & owners.functions_by_phase(loop))


def _tree(modules: Sequence[Module], depth: int = 0) -> Iterator[tuple[int, Module]]:
    for module in modules:
        yield depth, module
        yield from _tree(module.children, depth + 1)


def _inputs(rank: Rank) -> Iterator[tuple[str, tuple[tuple[str, float], ...]]]:
    """Where each loader's time goes. With no name, it is the time spent outside any loader."""
    for name in [*(loader.name for loader in rank.loaders[:_LOADERS]), ""]:
        sampled = [f for f in loader_functions(rank.functions, name) if f.phase == names.DATA]
        if breakdown := blame(sampled).breakdown:
            yield name, breakdown


def _empty_share(queue: Histogram) -> float | None:
    return queue.counts[0] / queue.total if queue.total else None
