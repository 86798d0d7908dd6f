"""Checks stepscope on jobs that use popular libraries: python benchmarks/ecosystem/run.py [WORD...]

Each job runs healthy, then with the fault that it declares. Install requirements.txt first, and
run it on an idle machine.
"""

import importlib.metadata
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _jobs import declared, selected

JOBS = Path(__file__).resolve().parent / "jobs"
STEPSCOPE = [sys.executable, "-m", "stepscope"]
# `stepscope run` prints its verdict to stderr, so the job's own goes to a file.
OWN_STDERR = ["sh", "-c", 'exec "$@" 2>job.err', "sh"]
COLUMNS = ["Job", "Library", "Steps", "Healthy", "Fault", "Finding", "Missed"]


def execute(folder, *command):
    environment = {**os.environ, "STEPSCOPE_STRICT": "1"}
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def warnings(stderr):
    """Every line counts, as loggers do not label theirs. Paths and numbers differ between runs."""
    return {re.sub(r"\S*/\S*|\d+", "", line) for line in re.findall(r"(?m)^\S.*", stderr)}


def is_clean(stderr, folder, command):
    # The checkout's own name may appear in a warning's path.
    stderr = stderr.replace(str(JOBS.parents[2]), "/")
    if re.search(r"(?i)stepscope|traceback", stderr):
        return False
    # Libraries warn by themselves too, some only about the fault.
    seen = warnings(stderr)
    return not seen or seen <= warnings(execute(folder, *command).stderr)


def run(job, *flags):
    """The steps as counted and as true, the first finding above "info", and the checks."""
    command = [sys.executable, job, *flags]
    with tempfile.TemporaryDirectory() as folder:
        ran = execute(folder, *STEPSCOPE, "run", *OWN_STDERR, *command)
        reported = execute(folder, *STEPSCOPE, "report", "--format", "json")
        log = Path(folder, "job.err")
        stderr = log.read_text() if log.exists() else ""
        if ran.returncode or reported.returncode:
            print(stderr, ran.stderr, reported.stderr, file=sys.stderr)
            return "failed", None, {"run": False}
        clean = is_clean(stderr, folder, command)
    if not clean:
        print(stderr, file=sys.stderr)
    report = json.loads(reported.stdout)
    counted, true = report["steps"], json.loads(ran.stdout.splitlines()[-1])["steps"]
    first = next((f for f in report["findings"] if f["severity"] != "info"), None)
    return f"{counted} of {true}", first, {"steps": counted == true, "stderr": clean}


def judge(fault, finding):
    finding = finding or {}
    return {
        "cause": finding.get("id") == fault["id"],
        "culprit": fault["culprit"] in (finding.get("culprit") or ""),
        "advice": fault.get("advice", "") in (finding.get("advice") or ""),
    }


def describe(finding):
    if not finding:
        return "no finding"
    return f"{finding['id']}: `{finding['culprit']}`" if finding["culprit"] else finding["id"]


def score(job):
    """The cells of the job's row, and the checks that it missed."""
    library, fault = declared(job, "LIBRARY"), declared(job, "FAULT")
    steps, alarm, healthy = run(job)
    faulty_steps, finding, faulty = run(job, "--fault")
    checks = {"healthy": healthy | {"verdict": not alarm}, "faulty": faulty | judge(fault, finding)}
    cells = [
        job.stem.removeprefix("with_"),
        f"{library} {importlib.metadata.version(library)}",
        steps if steps == faulty_steps else f"{steps}; {faulty_steps}",
        *map(describe, (alarm, fault, finding)),
    ]
    return cells, [
        f"{mode} {name}" for mode in checks for name, ok in checks[mode].items() if not ok
    ]


def print_row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def main(words):
    jobs = selected(JOBS, words)
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    failed = False
    for job in jobs:
        cells, missed = score(job)
        print_row([*cells, ", ".join(missed)])
        failed |= bool(missed)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
