"""Scores the advisor on jobs with planted causes: python benchmarks/scoreboard/run.py [WORD...]

Each job says what it expects. A predicted gain is scored by running the job again with the
finding's own action, through `--set`. Run it on an idle machine.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _jobs import declared, selected

JOBS = Path(__file__).resolve().parent / "jobs"
STEPSCOPE = [sys.executable, "-m", "stepscope"]
TOLERANCE = 0.25
RUNS = 2  # each must get the right verdict; the faster gives the figures


def run(job, settings=None):
    """The loop's seconds by the job's own clock, and the report."""
    flags = ["--set", json.dumps(settings)] if settings else []
    with tempfile.TemporaryDirectory() as folder:

        def output(*arguments):
            command = [*STEPSCOPE, *arguments]
            ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
            if ran.returncode:
                raise SystemExit(f"{job.stem} failed:\n{ran.stderr}")
            return ran.stdout

        printed = output("run", job, *flags)
        # A job that reads no settings cannot refuse them itself.
        if settings and f"settings: {json.dumps(settings)}" not in printed:
            raise SystemExit(f"{job.stem} does not apply {settings}")
        seconds = float(re.findall(r"loop seconds: ([\d.]+)", printed)[-1])
        return seconds, json.loads(output("report", "--format", "json"))


def warnings(report):
    return {f["id"]: f for f in report["findings"] if f["severity"] != "info"}


def judge(expected, warned):
    if not expected:
        return {"no false alarm": not warned}
    checks = {"cause": set(list(warned)[: len(expected)]) == set(expected)}
    if named := {name: culprit for name, culprit in expected.items() if culprit}:
        checks["culprit"] = all(
            culprit in (warned.get(name, {}).get("culprit") or "")
            for name, culprit in named.items()
        )
    return checks


def promises_gain(finding):
    return finding["action"] and finding["speedup"] and not finding["at_most"]


def score(job):
    """A row of the table, and the checks that apply to the job."""
    expected = declared(job, "EXPECTED")
    runs = sorted((run(job) for _ in range(RUNS)), key=lambda result: result[0])
    judged = [judge(expected, warnings(report)) for _, report in runs]
    checks = [(name, all(each[name] for each in judged)) for name in judged[0]]
    seconds, report = runs[0]
    warned = {name: f for _, seen in reversed(runs) for name, f in warnings(seen).items()}
    row = ", ".join(
        f"{name} {f['seconds'] / report['seconds']:.0%}" if f["seconds"] else name
        for name, f in warned.items()
    )
    for finding in filter(promises_gain, (warned[name] for name in expected if name in warned)):
        settings, predicted = finding["action"]["settings"], finding["speedup"]
        measured = seconds / min(run(job, settings)[0] for _ in range(RUNS))
        checks.append(("speed-up", abs(predicted / measured - 1) <= TOLERANCE))
        row += f"; {json.dumps(settings)} predicted {predicted:.2f}x, measured {measured:.2f}x"
    return row or "healthy", checks


def main(words):
    results = []
    for job in selected(JOBS, words):
        row, checks = score(job)
        missed = "".join(f"  MISSED {name}" for name, passed in checks if not passed)
        print(f"{job.stem:38}{row}{missed}", flush=True)
        results += checks
    for name in ("cause", "culprit", "speed-up", "no false alarm"):
        outcomes = [passed for check, passed in results if check == name]
        print(f"{name}: {sum(outcomes)} of {len(outcomes)}")


if __name__ == "__main__":
    main(sys.argv[1:])
