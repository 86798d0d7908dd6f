"""One job is one run with one verdict, however many `stepscope run` commands start it."""

import contextlib
import os
import signal
import socket
import sys

import psutil
import pytest

from stepscope._runtime.identity import Identity
from support import jobs

# It asks for the name as a recording would, and loads nothing else.
NAMING = """
    import sys
    from stepscope._runtime.identity import Identity
    print(Identity().run(), flush=True)
    sys.stdin.readline()
"""
TRAINING = """
    import sys, stepscope

    def train(steps):
        for _ in range(steps):
            with stepscope.step():
                pass

    train(12)
    stepscope.report()
    print(flush=True)
    exec(sys.stdin.readline())
"""
DISTRIBUTED = """
    import os, sys, torch
    import torch.distributed as dist

    # Not torchrun's count: a node that restarts for another's failure does not count it.
    attempt = str(int(os.path.exists("failed")))
    dist.init_process_group("gloo", f"file://{os.getcwd()}/group{attempt}",
                            rank=int(os.environ["RANK"]), world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(12):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
    dist.destroy_process_group()
    open("failed", "w").close()
    sys.exit(attempt < os.environ["TORCHELASTIC_MAX_RESTARTS"])
"""
VERDICT, POINTER = "\nstepscope run ", "stepscope: the verdict is left to another node"
GOING_ON, APART = "stepscope: other ranks have not ended", "one STEPSCOPE_DIR"
SLURM_DAEMON = {"SLURM_PROCID": "0", "SLURM_STEP_ID": "3", "SLURM_STEP_NUM_TASKS": "2"}


def by_hand(rank, port=29500, size=2):
    return {"RANK": rank, "WORLD_SIZE": size, "MASTER_ADDR": "head.invalid", "MASTER_PORT": port}


def torchrun(rank, run_id="none", **more):
    return by_hand(rank, **more) | {"TORCHELASTIC_RUN_ID": run_id, "GROUP_WORLD_SIZE": 2}


def open_mpi(rank, job="prterun-head-7@1"):
    return {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 2, "PMIX_NAMESPACE": job}


def intel_mpi(rank, job="9d26"):
    return {"PMI_RANK": rank, "PMI_SIZE": 2, "I_MPI_HYDRA_UUID": job}


def srun(task):
    return SLURM_DAEMON | {"SLURM_JOB_ID": 81, "SLURM_PROCID": task}


def setting(variables):
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack

    def start(self, outside=None, inside=None, source=NAMING, launcher=()):
        """A launcher sets variables outside `stepscope run` or inside. Hosts share no parent."""
        script = jobs.write_script(self.folder, source)
        shell = ["sh", "-c", '"$@"; exit', "sh"]
        command = [*shell, *setting(outside or {}), *jobs.STEPSCOPE_RUN]
        command += launcher or [*setting(inside or {}), sys.executable, script]
        node = self._stack.enter_context(jobs.start(command, self.folder, start_new_session=True))
        self._stack.callback(kill, node)
        node.run = node.stdout.readline().strip()
        return node


def kill(node):
    if node.poll() is None:
        members = psutil.Process(node.pid).children()
        os.killpg(node.pid, signal.SIGKILL)
        node.wait()
        jobs.wait_until(lambda: not any(map(is_alive, members)))


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


def finish(node, code=""):
    return node.communicate(f"{code}\n", timeout=jobs.TIMEOUT)[1]


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)


@pytest.mark.parametrize(
    ("side", "launcher", "other"),
    [
        ("inside", torchrun, {"port": 29501}),
        ("outside", by_hand, {"port": 29501}),
        ("outside", open_mpi, {"job": "prterun-head-8@1"}),
        pytest.param("outside", intel_mpi, {"job": "77aa"}, marks=pytest.mark.long),
    ],
)
def test_a_job_is_one_run_and_another_at_once_or_after_a_kill_is_not(
    cluster, side, launcher, other
):
    def start(rank, **more):
        return cluster.start(**{side: launcher(rank, **more)})

    first, beside, second = start(0), start(1, **other), start(1)
    assert first.run == second.run != beside.run
    kill(beside)  # before its rank 0 has come
    later = [start(rank, **other).run for rank in (0, 1)]
    assert later[0] == later[1] not in (first.run, beside.run)


def test_a_rank_that_comes_again_is_of_the_next_job_though_the_last_lingers(cluster):
    lingering, ended = (cluster.start(by_hand(rank)) for rank in (0, 1))
    finish(ended)
    later = [cluster.start(by_hand(rank)).run for rank in (1, 0)]
    assert later[0] == later[1] != lingering.run


def test_an_elastic_job_keeps_its_run_with_a_new_node_and_a_new_port(cluster):
    restarted = f"""
    import os
    from stepscope._runtime.identity import Identity
    Identity().run()
    os.environ["MASTER_PORT"] = "29501"{NAMING}"""
    lost = cluster.start(inside=torchrun(0, "reused"))
    survivor = cluster.start(inside=torchrun(1, "reused"), source=restarted)
    kill(lost)
    new = cluster.start(inside=torchrun(1, "reused", port=29501))
    assert lost.run == survivor.run == new.run


@pytest.mark.parametrize(
    ("option", "stays"),
    [
        ("--rdzv-endpoint=head.invalid:29400", True),
        ("--rdzv_endpoint head.invalid", True),
        ("--rdzv-endpoint=localhost:0", False),  # any free port
    ],
)
def test_a_new_node_that_is_first_at_the_new_port_finds_the_run(cluster, option, stays):
    def start(port, run_id="reused"):
        rank = " ".join([*setting(torchrun(1, run_id, port=port)), sys.executable, "job.py; exit"])
        return cluster.start(launcher=["sh", "-c", rank, "torchrun", *option.split()]).run

    survivor, new, other = start(40001), start(40002), start(40003, "other")
    assert (new == survivor, other == survivor) == (stays, False)


def test_a_name_of_the_users_wins(cluster):
    unnamed = cluster.start(inside=torchrun(0))
    assert cluster.start({"STEPSCOPE_RUN": "outer"}, torchrun(1)).run == "outer"
    assert cluster.start(inside=torchrun(1) | {"STEPSCOPE_RUN": "inner"}).run == "inner"
    assert cluster.start(inside=torchrun(1)).run == unnamed.run


def test_a_store_that_cannot_be_written_does_not_stop_the_job(cluster):
    (cluster.folder / ".stepscope").touch()
    node = cluster.start(by_hand(0))
    assert "cannot be written" in finish(node)
    assert (bool(node.run), node.returncode) == (True, 0)


@pytest.mark.parametrize(
    "outside",
    [
        pytest.param(lambda _: {}, id="derived"),
        pytest.param(srun, id="srun", marks=pytest.mark.long),
        pytest.param(lambda _: {"STEPSCOPE_RUN": "mine"}, id="named", marks=pytest.mark.long),
    ],
)
def test_rank_0s_node_prints_the_one_verdict_with_the_others_ending(cluster, outside):
    other, first = (
        cluster.start(outside(node), torchrun(1 - node), source=TRAINING) for node in (0, 1)
    )
    pointer = finish(other, "train(5); raise SystemExit(3)")
    verdict = finish(first, "train(5)")

    run = jobs.stored_run(cluster.folder)
    assert [(r.steps, r.state) for r in run.ranks] == [(17, "finished"), (17, "exit status 3")]
    assert pointer.startswith(POINTER)
    assert pointer.splitlines()[0].endswith(f"stepscope report {run.name}")
    assert (VERDICT in pointer, verdict.count(VERDICT)) == (False, 1)
    assert "2 ranks" in verdict
    assert "exit status 3" in verdict


def patient(cluster, seconds):
    """Variables that change how long `stepscope run` waits for other nodes."""
    site = cluster.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        "import sys\nif sys.argv[0].endswith('stepscope'):\n"
        f"    from stepscope._cli import node\n    node.WAIT_SECONDS = {seconds}"
    )
    return {"PYTHONPATH": site}


def test_the_verdict_waits_for_the_last_steps_of_other_nodes(cluster):
    waits = patient(cluster, jobs.TIMEOUT)
    first, other = (cluster.start(waits | by_hand(rank), source=TRAINING) for rank in (0, 1))
    first.stdin.write("train(5)\n")
    first.stdin.flush()
    jobs.wait_until(lambda: list(cluster.folder.glob(".stepscope/*/.ranks/0.ended")))
    assert finish(other, "train(5); raise SystemExit(3)").startswith(POINTER)
    assert "exit status 3" in first.communicate()[1]


def test_the_verdict_says_so_if_other_ranks_go_on(cluster):
    hurries = patient(cluster, 0)
    first, _ = (cluster.start(hurries | by_hand(rank), source=TRAINING) for rank in (0, 1))
    jobs.wait_until(lambda: jobs.stored_total(cluster.folder, "stepscope.steps") == 24)
    verdict = finish(first)
    assert (GOING_ON in verdict, "2 ranks" in verdict, APART in verdict) == (True, True, False)


@pytest.mark.parametrize(("size", "goes_on"), [(2, True), (2, False), (3, True)])
def test_a_rank_that_has_stored_nothing_is_not_taken_for_one_with_another_store(
    cluster, size, goes_on
):
    hurries = patient(cluster, 0)
    first = cluster.start(hurries | by_hand(0, size=size), source=TRAINING)
    silent = cluster.start(by_hand(1, size=size))
    jobs.wait_until(lambda: list(cluster.folder.glob(".stepscope/*/.ranks/1")))
    if not goes_on:
        finish(silent)
    verdict = finish(first)
    assert "no data from rank" in verdict
    assert (GOING_ON in verdict, APART in verdict) == (goes_on, size == 3)


def test_a_node_with_a_store_of_its_own_reports_on_its_ranks(cluster):
    verdict = finish(cluster.start(patient(cluster, 0) | by_hand(1), source=TRAINING))
    assert "12 steps in" in verdict
    assert "only 1 of the job's 2 ranks" in verdict


def test_rank_0_reports_although_only_the_others_record(cluster):
    first = cluster.start(open_mpi(0), source="print(flush=True); input()")
    waits = patient(cluster, jobs.TIMEOUT)
    other = cluster.start(waits | open_mpi(1), source=TRAINING)
    other.stdin.write("\n")
    other.stdin.flush()
    jobs.wait_until(lambda: list(cluster.folder.glob(".stepscope/*/.ranks/1.ended")))
    assert "12 steps in" in finish(first)
    assert other.communicate()[1] == ""


def test_a_launcher_inside_the_command_needs_no_meeting(cluster):
    node = cluster.start(inside=srun(1) | by_hand(1), source=TRAINING)
    assert "only 1 of the job's 2 ranks" in finish(node)
    assert sum(path.is_dir() for path in cluster.folder.glob(".stepscope/*")) == 1


def test_a_rank_that_the_framework_tells_of_late_is_counted(cluster):
    source = """
    from stepscope._runtime.identity import Identity
    identity = Identity()
    identity.run()
    identity.set_rank(1, 2)
    print(flush=True)
    input()
    """
    cluster.start(by_hand(0))
    other = cluster.start(by_hand(""), source=source)
    assert finish(other).startswith(POINTER)


def test_mpich_is_known_by_where_its_proxies_connect(tmp_path):
    script = jobs.write_script(tmp_path, NAMING)

    def name(rank, port):
        start = f"PMI_RANK={rank} PMI_SIZE=2 {sys.executable} {script}; exit"
        proxy = ["sh", "-c", start, "hydra_pmi_proxy", "--control-port", f"head.invalid:{port}"]
        return jobs.run(proxy, tmp_path, SLURM_JOB_ID="81").stdout

    assert name(0, 4000) == name(1, 4000) != name(1, 4001)


def identity(monkeypatch, variables):
    monkeypatch.setattr(os, "environ", {name: str(value) for name, value in variables.items()})
    return Identity()


@pytest.mark.parametrize("mpi", [open_mpi, intel_mpi])
def test_under_mpirun_slurms_step_and_task_are_those_of_a_daemon(monkeypatch, mpi):
    def seen(variables):
        found = identity(monkeypatch, {"SLURM_JOB_ID": 81, "SLURM_PROCID": 0} | variables)
        return found.rank_and_size(), found.run(), found.attempt()

    beside_mpirun, remote = seen(mpi(0)), seen(mpi(1) | SLURM_DAEMON)
    assert (beside_mpirun[0], remote[0]) == ((0, 2), (1, 2))
    assert beside_mpirun[1:] == remote[1:]
    assert seen(mpi(1, "next") | SLURM_DAEMON)[1] != remote[1]


@pytest.mark.parametrize("address", ["localhost", "127.0.0.1", "::1", "head.invalid"])
def test_a_loopback_address_on_another_host_is_another_jobs(monkeypatch, address):
    found = set()
    for host in ("a", "b"):
        monkeypatch.setattr(socket, "gethostname", lambda host=host: host)
        found.add(*identity(monkeypatch, by_hand(0) | {"MASTER_ADDR": address}).member().addresses)
    assert len(found) == (1 if address == "head.invalid" else 2)


@pytest.mark.long
@pytest.mark.parametrize("rendezvous", ["static", "c10d"])
def test_two_real_torchrun_nodes(tmp_path, rendezvous):
    launcher, _, address, port = jobs.torchrun()
    restarts = int(rendezvous == "c10d")

    def start(node):
        options = [address, port, f"--node-rank={node}"]
        if rendezvous == "c10d":
            endpoint = f"--rdzv-endpoint=127.0.0.1:{port.partition('=')[2]}"
            options = ["--rdzv-backend=c10d", endpoint, "--local-addr=127.0.0.1"]
        command = [launcher, "--nnodes=2", f"--max-restarts={restarts}", *options, script]
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        return jobs.start([*jobs.STEPSCOPE_RUN, *command], tmp_path, **loopback)

    script = jobs.write_script(tmp_path, DISTRIBUTED)
    with start(0) as first, start(1) as second:
        errors = [node.communicate()[1] for node in (first, second)]

    assert (first.returncode, second.returncode) == (0, 0), errors
    run = jobs.stored_run(tmp_path)
    assert [rank.steps for rank in run.ranks] == [12 * (1 + restarts)] * 2
    assert sorted((VERDICT in each, POINTER in each) for each in errors) == [(0, 1), (1, 0)]
