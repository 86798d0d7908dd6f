"""Scores `stepscope tune`: python benchmarks/tune/run.py [--only slow|tuned] [WORD...]

On a slow job, the gain that it reports must match that of the same edit made by hand. On the job
with its TUNED settings, it must find nothing. Run it on an idle machine.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from _jobs import declared, selected

JOBS = Path(__file__).resolve().parent / "jobs"
TUNE = [sys.executable, "-m", "stepscope", "tune", "--format", "json", "--"]
TORCHRUN = [Path(sys.executable).with_name("torchrun"), "--standalone", "--local-addr", "127.0.0.1"]
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "STEPSCOPE_"))}
ENVIRONMENT |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
TOLERANCE = 0.10
PAIRS = 3
TARGETS = {
    "slow": f"the gain is within {TOLERANCE:.0%} of that by hand",
    "tuned": "nothing is found",
}


def command(job, settings):
    launcher = [*TORCHRUN, "--nproc-per-node", "2"] if "ddp" in job.stem else [sys.executable]
    return [*launcher, job, *(["--set", json.dumps(settings)] if settings else [])]


def output(arguments):
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": ENVIRONMENT, "capture_output": True}
        return subprocess.run(arguments, **options, text=True, check=True).stdout


def steady_seconds(job, settings):
    return float(re.findall(r"steady seconds: ([\d.]+)", output(command(job, settings)))[-1])


def gain_by_hand(job, start, edit):
    pairs = [(steady_seconds(job, start), steady_seconds(job, start | edit)) for _ in range(PAIRS)]
    before, after = map(statistics.median, zip(*pairs, strict=True))
    return before / after


def score(job, half):
    """The job's row, and whether it meets the target."""
    start = declared(job, "TUNED") if half == "tuned" else {}
    began = time.perf_counter()
    best = json.loads(output([*TUNE, *command(job, start)]))["best"]
    row = f"{time.perf_counter() - began:4.0f} s  "
    if not best:
        return f"{row}nothing found", half == "tuned"
    # For a tuned job, this tells a false gain from one that TUNED lacks.
    by_hand = gain_by_hand(job, start, best["settings"])
    error = best["speedup"] / by_hand - 1
    row += (
        f"{json.dumps(best['settings'])} {best['speedup']:.2f}x "
        f"({best['low']:.2f} to {best['high']:.2f}), by hand {by_hand:.2f}x, {error:+.1%}"
    )
    return row, half == "slow" and abs(error) <= TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="part of a job's name")
    parser.add_argument("--only", choices=TARGETS)
    arguments = parser.parse_args()
    jobs = selected(JOBS, arguments.words)
    met = dict.fromkeys([arguments.only] if arguments.only else TARGETS, 0)
    for half in met:
        for job in jobs:
            try:
                row, passed = score(job, half)
            except subprocess.CalledProcessError as failure:
                print(failure, failure.stderr, sep="\n", file=sys.stderr)
                row, passed = "failed", False
            print(f"{half:7}{job.stem:29}{row}{'' if passed else '  MISSED'}", flush=True)
            met[half] += passed
    for half, count in met.items():
        print(f"{half} jobs where {TARGETS[half]}: {count} of {len(jobs)}")


if __name__ == "__main__":
    main()
