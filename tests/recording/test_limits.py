"""Limits of CPU and memory, from made-up cgroup trees to the advice."""

import math
import os
import threading
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from stepscope._diagnostics import resources
from stepscope._diagnostics.cgroups import Cgroups, Memory, allowed_cores
from stepscope._readers.limits import with_pools
from stepscope._run import Cpu, Limits, Loader, Model, Pool, Work
from stepscope._tuning import runner
from stepscope._tuning.candidates import Candidates
from stepscope._tuning.record import Record
from stepscope.advisor._rules import advise
from stepscope.pipeline import _parallel
from support.recording import new_runtime
from support.runs import rank_of, run_of, steady

HOST = Memory(1000, 900)
UNLIMITED = 9223372036854771712


def tree(folder, membership, mounts, files):
    """A mount is its root, its folder, and the controllers if it is of version 1."""
    lines = ["21 1 8:1 / / rw - ext4 /dev/sda1 rw,cpu,memory"]
    for root, place, controllers in mounts:
        system = f"cgroup cgroup rw,{controllers}" if controllers else "cgroup2  rw,nsdelegate"
        escaped = str(folder / place).replace(" ", r"\040")
        lines.append(f"36 27 0:32 {root} {escaped} rw,relatime shared:9 master:2 - {system}")
    for name, text in {"cgroup": membership, "mountinfo": "\n".join(lines), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return Cgroups(folder)


def v2(group, cores=None, limit="max", high="max", held=0):
    stat = f"anon 1\nfile 500\ninactive_anon {held}\nactive_anon 0\ninactive_file 400"
    return {
        f"{group}/cpu.max": f"{round(cores * 50_000) if cores else 'max'} 50000",
        f"{group}/memory.max": limit,
        f"{group}/memory.high": high,
        f"{group}/memory.stat": stat,
    }


def v1_cpu(group, cores=None):
    quota = round(cores * 100_000) if cores else -1
    return {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100_000}


def v1_memory(group, limit=UNLIMITED, held=0, above=UNLIMITED, binds_children=1):
    stat = f"cache 500\nactive_anon 1\nhierarchical_memory_limit {min(limit, above)}\n"
    stat += f"total_active_anon {held - 10}\ntotal_unevictable 10\ntotal_inactive_file 400"
    return {
        f"{group}/memory.limit_in_bytes": limit,
        f"{group}/memory.stat": stat,
        f"{group}/memory.use_hierarchy": binds_children,
    }


V2 = [("/", "fs", "")]
LAYOUTS = {
    "Slurm limits the job, whose other tasks use memory too": (
        ("0::/job/step/task", V2),
        v2("fs/job", 4, 500, held=400) | v2("fs/job/step") | v2("fs/job/step/task", 8, 300, held=9),
        ([4, 8], 100),
    ),
    "a namespace": (("0::/", V2), v2("fs", 1.5, 500, held=50), ([1.5], 450)),
    "memory.high": (("0::/a", V2), v2("fs/a", None, 500, 200, held=50), ([], 150)),
    "over memory.high": (("0::/a", V2), v2("fs/a", high=200, held=250), ([], 0)),
    "the host has less": (("0::/a", V2), v2("fs/a", limit=990), ([], 900)),
    "a sub-tree, mounted over the whole": (
        ("0::/pods/a:b/c", [("/", "my fs", ""), ("/pods/a:b", "my fs", "")]),
        v2("my fs", 3) | v2("my fs/c", limit=70) | v2("my fs/pods", 1),
        ([3], 70),
    ),
    "another's sub-tree": (("0::/ab", [("/a", "fs", "")]), v2("fs", 1, 5), ([], 900)),
    "outside the namespace": (("0::/../b", V2), v2("fs", 1, 5) | v2("b", 1, 5), ([], 900)),
    "hybrid, with cpu and cpuacct together": (
        (
            "5:cpuset:/other\n4:memory:/job/task\n2:cpu,cpuacct:/job/task\n0::/other",
            [("/", "set", "cpuset"), ("/", "c", "cpu,cpuacct"), ("/", "m", "memory"), *V2],
        ),
        (v1_cpu("c") | v1_cpu("c/job", 2) | v1_cpu("c/job/task") | v1_cpu("set/job", 1))
        | (v1_memory("m", held=800) | v1_memory("m/job", 500, 400) | v2("fs/other", 1, 5))
        | v1_memory("m/job/task", held=20, above=500),
        ([2], 100),
    ),
    "version 1 with no namespace, under a hidden limit": (
        ("4:memory:/pod/a\n1:cpu:/pod/a", [("/pod/a", "c", "cpu"), ("/pod/a", "m", "memory")]),
        v1_cpu("c", 0.5) | v1_memory("m", held=20, above=300),
        ([0.5], 280),
    ),
    "version 1 with no limit that binds": (
        ("4:memory:/a/b\n1:cpu:/", [("/", "c", "cpu"), ("/", "m", "memory")]),
        v1_cpu("c") | v1_memory("m/a", 50, 10, binds_children=0) | v1_memory("m/a/b", held=10),
        ([], 900),
    ),
    "nothing mounted": (("0::/a", []), {}, ([], 900)),
}


@pytest.mark.parametrize(("place", "files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_limits_come_from_every_ancestor_that_binds(tmp_path, place, files, expected):
    cgroups = tree(tmp_path, *place, files)
    assert ([*cgroups.cpu_quotas().values()], cgroups.tightest_memory(HOST).available) == expected


def test_a_system_without_cgroups_has_no_limits(tmp_path):
    assert (Cgroups(tmp_path).cpu_quotas(), Cgroups(tmp_path).tightest_memory(HOST)) == ({}, HOST)


def test_a_pipeline_takes_no_more_threads_than_the_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(_parallel, "allowed_cores", lambda: set(range(64)))
    monkeypatch.setattr(_parallel, "Cgroups", lambda: tree(tmp_path, "0::/", V2, v2("fs", 2.5)))
    assert _parallel._usable_cores() == 3


@pytest.mark.parametrize(("held", "status"), [(990, -9), (500, 0)])
def test_tune_ends_a_run_that_fills_its_cgroup(tmp_path, monkeypatch, held, status):
    files = v2("fs", limit=1000, held=held)
    monkeypatch.setattr(runner, "Cgroups", lambda: tree(tmp_path, "0::/", V2, files))
    monkeypatch.setattr(runner, "_POLL_SECONDS", 0)
    job = Mock(**{"process.poll.side_effect": [None] * 20 + [0], "memory.return_value": held})
    events = Mock(record=Record(is_instrumented=True), steps=[])
    runner._watch(job, events, Mock(is_survey=False), math.inf, math.inf)
    assert events.record.status == status


def recorded(runtime, readings, loop):
    readings.record_use([loop])
    readings.record_levels()
    return runtime.live.current().typical


def test_a_run_has_the_limits_of_the_job_above_it(tmp_path):
    files = v2("fs/job", 0.5, 3000, held=1000) | v2("fs/job/task")
    runtime = new_runtime()
    readings = resources.Resources(runtime, tree(tmp_path, "0::/job/task", V2, files))
    rank, job = recorded(runtime, readings, runtime.loops.create()), tmp_path / "fs/job"
    assert (rank.cpu.cores, rank.memory_available, rank.limits.pool) == (0.5, 2000, Pool(0.5, 1))
    assert {*rank.limits.quotas} == {rank.limits.memory_group} == {str(job.stat().st_ino)}


@pytest.mark.skipif(not psutil.LINUX or len(allowed_cores()) < 2, reason="needs two cores")
def test_a_mask_that_the_training_thread_sets_later_is_followed(tmp_path, monkeypatch):
    class Times(tuple):
        idle = 0.0

    core, busy = max(os.sched_getaffinity(0)), SimpleNamespace(seconds=1000.0)
    monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [Times([busy.seconds])] * (core + 1))
    runtime, done = new_runtime(), threading.Event()
    readings, loop = resources.Resources(runtime, Cgroups(tmp_path)), runtime.loops.create()
    loop.thread = threading.Thread(target=done.wait, daemon=True)
    loop.thread.start()
    assert recorded(runtime, readings, loop).cpu.cores == len(os.sched_getaffinity(0))
    os.sched_setaffinity(loop.thread.native_id, {core})
    busy.seconds += 5
    runtime.clock.now += 5
    rank = recorded(runtime, readings, loop)
    done.set()
    assert (rank.cpu.cores, rank.limits.affinity, rank.cpu.host_busy) == (1, 1 << core, 5)


def cores(first, count):
    return (1 << count) - 1 << first


def ranks(limits, steps=None, others=0.0, wait=0.0, **fields):
    """On one host. Each keeps one core busy, and other programs that share of each core."""
    made = []
    for number, own in enumerate(limits):
        rank = rank_of(steps or steady(), number=number, limits=own, **fields)
        allowed, seconds = own.affinity.bit_count(), rank.seconds
        busy = (sum(other.part_on(own) for other in limits) + others * allowed) * seconds
        usable = min([allowed, *own.quotas.values()])
        cpu = Cpu(usable, seconds, wait * seconds, busy, allowed * seconds - busy)
        made.append(replace(rank, cpu=cpu if allowed else Cpu()))
    return run_of(*with_pools(made))


BOUND = [Limits(cores(4 * n, 4)) for n in range(4)]
PLACEMENTS = {  # in each, a rank has four cores
    "bound to their own": BOUND,
    "bound to sockets": [Limits(cores(8 * (n % 2), 8)) for n in range(4)],
    "not bound": [Limits(cores(0, 16))] * 4,
    "one quota": [Limits(cores(0, 64), {"1": 16})] * 4,
    "a quota each": [Limits(cores(0, 64), {str(n): 4}) for n in range(4)],
    "bound, in a quota": [Limits(cores(8 * n, 8), {"9": 16, str(n): 6}) for n in range(4)],
    "bound, and some are brief": [*BOUND, Limits(), Limits()],
}


def finding(run, name):
    return next(found for found in advise(run) if found.id == name)


@pytest.mark.parametrize("limits", PLACEMENTS.values(), ids=PLACEMENTS)
def test_ranks_divide_only_the_cores_that_they_share(limits):
    run = ranks(limits, wait=0.5, model=Model(device="cpu", threads=16))
    assert finding(run, "slow_mode").action.settings == {"num_threads": 4}
    tried = Candidates(run, Record(steps=[0.0] * 200), False).variants
    assert {variant.settings["num_threads"] for variant in tried} == {4, 2}


@pytest.mark.parametrize("others", [0.0, 0.5])
@pytest.mark.parametrize("name", ["one quota", "a quota each"])
def test_workers_are_advised_for_a_ranks_part_of_the_quota(name, others):
    loader = Loader("Images", {"num_workers": 0}, wait=40, work=Work(40, 40, 200))
    run = ranks(PLACEMENTS[name], steady(data=0.2), others, loaders=(loader,))
    assert finding(run, "input_bound").action.settings["num_workers"] == 4


def test_other_programs_are_blamed_only_for_cores_that_they_take():
    crowded = finding(ranks(BOUND, others=0.75, wait=0.5), "cpu_saturated")
    assert "75% of that with other programs" in crowded.evidence
    held = finding(ranks(PLACEMENTS["a quota each"], others=0.5, wait=0.5), "cpu_saturated")
    assert "quota is 4 of" in held.evidence
    assert "other programs" not in held.advice


@pytest.mark.parametrize(("groups", "steps"), [("11", 500), ("12", 1000), (["host"] * 2, 500)])
def test_memory_runs_out_by_the_ranks_under_one_limit(groups, steps):
    limits = [Limits(cores(0, 8), memory_group=group) for group in groups]
    run = ranks(limits, memory={"main": lambda step: step * 1e7}, memory_available=1e10)
    assert f"or {steps:,} steps" in finding(run, "memory_growth").evidence
