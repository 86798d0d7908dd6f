"""What long and wide runs cost: python benchmarks/long_runs.py [--hours 24] [--ranks 1024]

The real recorder and store run on a simulated clock, in the worst case for size: steps of 50 ms,
which get the densest traces, and more slow steps than the ten a minute that are traced.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

PHASES = {"data": 0.01, "forward": 0.012, "backward": 0.024, "optimizer": 0.005}


def simulate(seconds):
    """Prints the steps, and how much this process grew after the first tenth."""
    now, epoch_ns = 0.0, time.time_ns()
    time.perf_counter, time.time_ns = lambda: now, lambda: epoch_ns + int(now * 1e9)

    from stepscope import _names as names
    from stepscope._recording import events as activities
    from stepscope._runtime.runtime import Runtime
    from stepscope._runtime.scheduler import Schedule, Scheduler

    # The monitor's thread would live in real time, so its work is done below.
    runtime = Runtime(clock=time.perf_counter, scheduler=Scheduler(has_threads=False))
    runtime.registry.owner, own = runtime, runtime.metrics
    log, interval = runtime.loops.create(), Schedule(runtime.clock)
    loader = runtime.loops.loaders.get(runtime, "Rows", own)
    logged = [loader.fetch, activities.FORWARD, activities.BACKWARD]
    steps, warm = 0, None
    while now < seconds:
        steps += 1
        slower = 12 if steps % 97 == 0 else 3 if now > seconds * 0.75 else 1
        for activity in logged:
            log.enter(activity, 1)
            now += PHASES[activity.phase] * (slower if activity is loader.fetch else 1)
            log.leave((32, 4096) if activity is loader.fetch else None)
            now += 1e-5
        log.enter(activities.UPDATE, 1)
        now += PHASES["optimizer"]
        log.leave_update(True)
        if interval.due():
            for cell in (names.PROCESS_CPU,), (names.CPU_WAIT,), (names.HOST_CPU, "busy"):
                own.counter(*cell).increase_by(0.012345)
            own.counter(names.HOST_CPU, "idle").increase_by(1.234567)
            own.gauge(names.PROCESS_MEMORY, "main").set(10**9 + steps % 4096)
            runtime.live.observe(last=False)
            runtime.output.sinks.flush(foreign=False)
            if warm is None and now > seconds / 10:
                warm = psutil.Process().memory_info().rss
    runtime.stop()
    print(json.dumps([steps, psutil.Process().memory_info().rss - warm]))


def record(root, seconds):
    environment = {**os.environ, "STEPSCOPE_DIR": str(root), "STEPSCOPE_RUN": "simulated"}
    command = [sys.executable, __file__, "--simulate", str(seconds)]
    steps, growth = json.loads(subprocess.check_output(command, env=environment))
    return root / "simulated", steps, growth


def report(folder):
    """The JSON report, with the CPU seconds and the peak bytes that it took."""
    command = [sys.executable, "-m", "stepscope", "report", folder, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
    return result, usage.ru_utime + usage.ru_stime, usage.ru_maxrss << 10


def long_run(root, hours):
    folder, steps, growth = record(root, hours * 3600)
    result, seconds, peak = report(folder)
    return {
        "hours": hours,
        "steps": steps,
        "steps reported": result["steps"],
        "growth MiB": round(growth / 2**20, 1),
        "stored MB": round(sum(file.stat().st_size for file in folder.iterdir()) / 1e6, 1),
        "report seconds": round(seconds, 1),
        "report MiB": peak >> 20,
        "evidence": result["findings"][0]["evidence"],
    }


def wide_run(root, ranks):
    """Ten minutes of training on each rank."""
    folder, _, _ = record(root, 600)
    (first,) = folder.glob("metrics-*")
    lines, rank_zero = first.read_text(), '"stepscope.rank","value":{"intValue":"0"}'
    for rank in range(1, ranks):
        renamed = lines.replace(rank_zero, rank_zero.replace("0", str(rank)))
        (folder / f"metrics-{rank}.jsonl").write_text(renamed)
    result, seconds, peak = report(folder)
    return {
        "ranks": len(result["ranks"]),
        "report seconds": round(seconds, 1),
        "report MiB": peak >> 20,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, nargs="*", default=[24])
    parser.add_argument("--ranks", type=int, nargs="*", default=[256, 1024])
    parser.add_argument("--simulate", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.simulate:
        simulate(options.simulate)
        return
    for measure, sizes in ((long_run, options.hours), (wide_run, options.ranks)):
        for size in sizes:
            with tempfile.TemporaryDirectory() as root:
                print(json.dumps(measure(Path(root), size)), flush=True)


if __name__ == "__main__":
    main()
