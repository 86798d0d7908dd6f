"""Several ranks, as real gloo processes on loopback."""

import signal
import socket
from collections import Counter, defaultdict

import pytest

from support import jobs

JOB = """
    import os, sys, threading, time
    import torch
    import torch.distributed as dist
    from torch import nn

    mode, attempt = sys.argv[1], os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")

    def slow_on(rank, where):
        time.sleep(0.05 if where == mode and dist.get_rank() == rank else 0)

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 40
        def __getitem__(self, index):
            slow_on(1, "data")
            if mode == "hang" and index == 15 and dist.get_rank() == 1:
                time.sleep(3000)
            if mode == "restart" and index == 15 and attempt == "0":
                sys.exit(1)
            return torch.ones(8)

    class Odd(torch.autograd.Function):
        @staticmethod
        def forward(context, inputs):
            time.sleep(0.02)
            return inputs.clone()
        @staticmethod
        def backward(context, gradient):
            slow_on(0, "backward")
            return gradient

    def over_a_slow_network(state, bucket):
        arrived = torch.futures.Future()
        threading.Timer(0.2, arrived.set_result, [bucket.buffer()]).start()
        return arrived

    def train(rank=None, rendezvous=None):
        if rendezvous:
            dist.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
        else:
            dist.init_process_group("gloo", f"file://{os.getcwd()}/rendezvous{attempt}",
                                    rank=int(os.environ.get("RANK") or os.environ["SLURM_PROCID"]),
                                    world_size=2)
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
        if sys.argv[2:] == ["fsdp"]:
            from torch.distributed.fsdp import fully_shard
            fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
        else:
            model = nn.parallel.DistributedDataParallel(model)
        if mode == "slow-network":
            model.register_comm_hook(None, over_a_slow_network)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for inputs in torch.utils.data.DataLoader(Rows(), num_workers=int(mode == "even")):
            optimizer.zero_grad()
            Odd.apply(model(inputs)).sum().backward()
            optimizer.step()
        dist.destroy_process_group()

    if __name__ == "__main__":
        if sys.argv[2:] == ["spawn"]:
            torch.multiprocessing.spawn(train, [f"file://{os.getcwd()}/rendezvous"], nprocs=2)
        else:
            train()
"""
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def torchrun(folder, *arguments, options=()):
    launcher = [*jobs.torchrun(), *options]
    return [jobs.OTEL_INSTRUMENT[0], *launcher, jobs.write_script(folder, JOB), *arguments]


def only_report(folder):
    assert len(list(folder.glob(".stepscope/*/run.json"))) == 1
    report = jobs.report(folder)
    report["findings"] = {finding["id"]: finding for finding in report["findings"]}
    return report


def test_evenly_loaded_ranks_share_a_run_and_their_traces(tmp_path):
    jobs.run(torchrun(tmp_path, "even"), tmp_path, **LOOPBACK)

    report = only_report(tmp_path)
    assert [(rank["rank"], rank["steps"]) for rank in report["ranks"]] == [(0, 40), (1, 40)]
    assert len(list(tmp_path.glob(".stepscope/*/metrics-*"))) == 2  # no launcher, no worker
    assert not {"straggler", "communication"} & set(report["findings"])
    traces = defaultdict(list)
    for span in jobs.stored_spans(tmp_path):
        if span["name"] == "train step" and span["attributes"]["stepscope.step"] <= 20:
            about = span["attributes"]
            traces[span["traceId"]].append((about["stepscope.step"], about["stepscope.rank"]))
    assert sorted(map(sorted, traces.values())) == [[(n, 0), (n, 1)] for n in range(1, 21)]


@pytest.mark.parametrize(
    ("launch", "phase", "rank", "culprit"),
    [
        ("ddp", "backward", 0, "Odd.backward"),
        ("spawn", "data", 1, "Rows.__getitem__"),
        pytest.param("fsdp", "data", 1, "Rows.__getitem__", marks=pytest.mark.long),
    ],
)
def test_the_straggler_is_named_although_all_steps_take_as_long(
    tmp_path, launch, phase, rank, culprit
):
    spawning = [*jobs.OTEL_INSTRUMENT, jobs.write_script(tmp_path, JOB), phase, launch]
    jobs.run(
        spawning if launch == "spawn" else torchrun(tmp_path, phase, launch), tmp_path, **LOOPBACK
    )

    finding = only_report(tmp_path)["findings"]["straggler"]
    assert finding["rank"] == rank
    assert culprit in finding["culprit"]
    assert f" in {phase}, " in finding["evidence"]
    assert socket.gethostname() in finding["evidence"]


def test_a_slow_network_is_communication_and_no_straggler(tmp_path):
    jobs.run(torchrun(tmp_path, "slow-network"), tmp_path, **LOOPBACK)

    findings = only_report(tmp_path)["findings"]
    assert "mostly in backward" in findings["communication"]["evidence"]
    assert "straggler" not in findings


@pytest.mark.long
def test_slurm_tasks_share_the_jobs_run(tmp_path):
    slurm = {"SLURM_JOB_ID": "81", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", **LOOPBACK}
    command = [*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, JOB), "plain"]
    with (
        jobs.start(command, tmp_path, SLURM_PROCID="0", **slurm) as first,
        jobs.start(command, tmp_path, SLURM_PROCID="1", **slurm) as second,
    ):
        errors = [task.communicate()[1] for task in (first, second)]

    report = only_report(tmp_path)
    assert (report["run"], len(report["ranks"])) == ("slurm-81.0", 2)
    assert ["slurm-81.0" in error for error in errors] == [True, False]


def test_an_elastic_restart_continues_the_run(tmp_path):
    jobs.run(torchrun(tmp_path, "restart", options=["--max-restarts=1"]), tmp_path, **LOOPBACK)

    report = only_report(tmp_path)
    assert [rank["steps"] for rank in report["ranks"]] == [55, 55]
    assert report["state"] == "finished"
    attempts = [(a["ranks"], a["steps"], a["state"]) for a in report["attempts"]]
    assert attempts == [(2, 15, "exit status 1"), (2, 40, "finished")]
    first_steps = [
        span["traceId"]
        for span in jobs.stored_spans(tmp_path)
        if span["name"] == "train step" and span["attributes"]["stepscope.step"] == 1
    ]
    assert list(Counter(first_steps).values()) == [2, 2]


def test_a_hang_names_the_rank_that_the_others_wait_for(tmp_path):
    with jobs.start(
        torchrun(tmp_path, "hang"), tmp_path, STEPSCOPE_STALL_SECONDS="3", **LOOPBACK
    ) as job:
        heard = set()
        while len(heard) < 2:
            line = job.stderr.readline()
            assert line
            if "stall on rank" in line and "step 16" in line:
                heard.add(line)
        job.send_signal(signal.SIGTERM)
        job.communicate(timeout=jobs.TIMEOUT)

    finding = only_report(tmp_path)["findings"]["stall"]
    assert finding["rank"] == 1
    assert "Rows.__getitem__" in finding["culprit"]
    assert "1 rank waited for it" in finding["evidence"]
