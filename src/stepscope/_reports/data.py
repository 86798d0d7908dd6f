"""The report as JSON. Keys are only ever added."""

import dataclasses
import json
from typing import Any

from stepscope._run import Rank, Run
from stepscope.advisor._rules import findings_of
from stepscope.advisor._rules.finding import Finding

SCHEMA = 1


def as_dict(run: Run, findings: list[Finding]) -> dict[str, Any]:
    loops = [(loop, findings_of(loop, findings)) for loop in run.loops] or [(run, findings)]
    return {
        "schema": SCHEMA,
        "run": run.name,
        "state": run.state or None,
        **_totals(run.typical),
        "findings": [_finding(finding) for finding in findings],
        "loops": [
            {"loop": loop.loop, **_totals(loop.typical), "findings": list(map(_finding, own))}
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


def _finding(finding: Finding) -> dict[str, Any]:
    breakdown = [{"name": name, "share": share} for name, share in finding.breakdown]
    return {**dataclasses.asdict(finding), "breakdown": breakdown}
