"""Stragglers and hangs under DDP, FSDP2 and tensor parallelism, with NCCL's behaviour and Gloo's.

One job plays all of a test's cases, since its imports take longer than any of them.
"""

import re
from pathlib import Path

import pytest
import torch

from stepscope.advisor._rules import advise
from support import jobs

JOB = Path(__file__).parent / "jobs" / "ranks.py"
STEPS, LATE = 12, 0.2
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}

# By fault: the phases in which the second rank may be found late, and its function.
STRAGGLERS = {
    "data": ("data", "augment"),
    "functions": ("data", "augment"),
    "code": ("other", "write_log"),
    "barrier": ("other", "write_log"),
    "model": ("forward", "look_up"),
    "device": ("forward|backward", None),
}
FAULTS = ("none", *STRAGGLERS, "hang_item", "hang_queue")


def quick_and_the_rest(parallelisms, faults, *quick):
    rest = {p: [c for f in faults if (c := f"{p}-{f}") not in quick] for p in parallelisms}
    long = (pytest.param(cases, id=name, marks=pytest.mark.long) for name, cases in rest.items())
    return pytest.mark.parametrize("cases", [pytest.param(quick, id="quick"), *long])


@quick_and_the_rest(
    ("ddp", "fsdp", "tp"),
    FAULTS,
    *("ddp-barrier", "ddp-hang_item", "fsdp-none", "fsdp-device", "fsdp-hang_queue"),
    *("tp-data", "tp-device"),
)
def test_on_devices(tmp_path, gpu, cases):
    if gpu == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    play(tmp_path, cases, gpu)


@pytest.mark.long
@pytest.mark.parametrize("parallelism", ["fsdp", "tp"])
def test_with_gloo(tmp_path, parallelism):
    play(tmp_path, [f"{parallelism}-{fault}" for fault in FAULTS[:-1]], "cpu")


@pytest.mark.long
@pytest.mark.parametrize("kind", ["standin", "cpu"])
def test_in_compiled_graphs(tmp_path, kind):
    play(tmp_path, ("compiled-none", "compiled-data", "compiled-hang_item"), kind)


def play(folder, cases, kind):
    for case in cases:
        (folder / case).mkdir()
    command = [*jobs.OTEL_INSTRUMENT, JOB, *(folder / case for case in cases)]
    settings = {"STEPSCOPE_DIR": ".stepscope", "STEPSCOPE_STALL_SECONDS": "3"}
    jobs.run(command, folder, GPU=kind, **settings, **LOOPBACK)
    for case in cases:
        print(case)
        run, fault = jobs.stored_run(folder / case), case.partition("-")[2]
        assert [rank.steps for rank in run.ranks] == [STEPS, STEPS]
        found = {finding.id: finding for finding in advise(run) if finding.severity != "info"}
        if fault == "none":
            assert not found.keys() & {"straggler", "host_overhead"}
        elif fault in STRAGGLERS:
            check_straggler(run, found, fault, kind)
        else:
            check_hang(folder / case, found["stall"], kind)


def check_straggler(run, found, fault, kind):
    (phases, function), finding = STRAGGLERS[fault], found["straggler"]
    assert finding.rank == 1
    assert re.search(f" in ({phases}), ", finding.evidence)
    assert finding.seconds > STEPS * LATE / 2
    # A device that is still busy when a phase ends does not show that it idled within it.
    if kind != "cpu" and (fault == "device" or (fault == "model" and not finding.culprit)):
        assert (finding.culprit, "throttled" in finding.advice) == (None, True)
    elif function:
        assert finding.culprit.startswith(f"{function} (ranks.py:")
        assert f"{finding.culprit} " in finding.evidence
    waiting = run.ranks[0]
    own = waiting.phases.get("other", 0) - waiting.warmup.get("other", 0)
    assert own - waiting.communication.get("other", 0) < STEPS * LATE / 2


def check_hang(folder, finding, kind):
    parallelism, fault = folder.name.split("-")
    assert finding.rank == 1
    assert finding.culprit.startswith("read_shard (")
    assert "1 rank waited for it" in finding.evidence
    innocent, guilty = (Path(folder, f"{rank}.log").read_text() for rank in range(2))
    assert re.search("step 8 has made no progress for .*, stuck in data", guilty)
    doubt = "perhaps " * (fault == "hang_queue" or (kind, parallelism) == ("cpu", "compiled"))
    assert re.search(f"step [89] has made no progress for .*, {doubt}waiting for other", innocent)
    assert not re.search("ended after [01] s", innocent + guilty)
