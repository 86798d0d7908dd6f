"""The report as JSON. Keys are only ever added."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from stepscope._reports import attempts, owners, summary
from stepscope._run import Attempt, Module, Rank, Run
from stepscope.advisor._rules import findings_of
from stepscope.advisor._rules.finding import Finding

SCHEMA = 1


def as_dict(run: Run, findings: list[Finding]) -> dict[str, Any]:
    loops = [(loop, findings_of(loop, findings)) for loop in run.loops] or [(run, findings)]
    leading, _ = summary.leading_loop(run, findings)
    wall, outside = owners.wall(run.typical), owners.functions_by_part(run.typical)
    return {
        "schema": SCHEMA,
        "run": run.name,
        "state": run.state or None,
        "verdict": (attempts.bad_ending(run) or [summary.verdict(run, findings).split()[0]])[0],
        "complete": not run.is_partial,
        "inference": run.typical.is_inference,
        **_totals(run.typical),
        "wall": {"seconds": sum(wall.values()), **wall} if wall else None,
        "attempts": [_attempt(*pair) for pair in enumerate(run.attempts, 1)],
        "goodput": _goodput(run),
        **_inside(leading.typical, outside),
        "findings": [_finding(finding) for finding in findings],
        "loops": [
            {
                "loop": loop.loop,
                **_totals(loop.typical),
                **_inside(loop.typical, {} if loop.is_one_loop else outside),
                "findings": list(map(_finding, own)),
            }
            for loop, own in loops
            if loop.loop
        ],
        "ranks": [
            {
                "rank": rank.number,
                "host": rank.host,
                "state": rank.state or None,
                **_totals(rank),
                "communication": sum(rank.communication.values()),
            }
            for rank in run.ranks
        ],
        "scopes": [dataclasses.asdict(scope) for scope in run.scopes],
        "operators": [dataclasses.asdict(operator) for operator in run.operators],
        "metrics": [
            {**dataclasses.asdict(metric), "labels": dict(metric.labels)} for metric in run.metrics
        ],
        "dropped": [dataclasses.asdict(dropped) for dropped in run.dropped],
        "notes": list(run.notes),
        "gaps": list(run.gaps),
    }


def render(run: Run, findings: list[Finding]) -> str:
    return json.dumps(as_dict(run, findings), indent=2) + "\n"


def _totals(rank: Rank) -> dict[str, Any]:
    return {
        "steps": rank.steps,
        "samples": rank.samples,
        "seconds": rank.seconds,
        "phases": rank.phases,
    }


def _attempt(number: int, attempt: Attempt) -> dict[str, Any]:
    return {
        "attempt": number,
        "started": attempt.started,
        "ended": attempt.ended,
        "seconds": attempt.ended - attempt.started,
        "ranks": attempt.ranks,
        "steps": attempt.steps,
        "redone_steps": attempt.redone_steps,
        "state": attempt.state or None,
    }


def _goodput(run: Run) -> dict[str, Any] | None:
    wall = attempts.wall(run)
    return {"share": run.goodput, "seconds": sum(wall.values()), **wall} if wall else None


def _inside(rank: Rank, outside: dict[str, owners.Shares]) -> dict[str, Any]:
    functions = owners.functions_by_phase(rank) | outside
    return {
        "modules": [_module(module) for module in rank.model.modules],
        "functions": {phase: _shares(rows) for phase, rows in functions.items()},
        "context": summary.context(rank)._asdict(),
    }


def _module(module: Module) -> dict[str, Any]:
    return {
        "name": module.name,
        "class": module.kind,
        "forward": module.forward,
        "backward": module.backward,
        "calls": module.calls,
        "children": [_module(child) for child in module.children],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        **dataclasses.asdict(finding),
        "breakdown": _shares(finding.breakdown),
        "at_most": bool(finding.speedup) and finding.at_most,
    }


def _shares(rows: Iterable[tuple[str, float]]) -> list[dict[str, Any]]:
    return [{"name": name, "share": share} for name, share in rows]
