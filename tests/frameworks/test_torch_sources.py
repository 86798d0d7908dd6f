"""Real jobs whose batches or checkpoints come from something other than PyTorch's own."""

import sys

import pytest

from support import jobs

PRELUDE = """
import sys, threading, time
import torch
from torch.utils import data
import stepscope

torch.set_num_threads(1)

def train(batches):
    for batch in batches:
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

def read(seconds=0.004):
    time.sleep(seconds)
    return torch.ones(4)

class Rows(data.Dataset):
    def __len__(self): return 480
    def __getitem__(self, index): return read()

class Lines(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return (read() for _ in range(0 if worker and worker.id else 480))

def case(function):
    global model, optimizer
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    print(function.__name__, flush=True)
    function()
"""

SOURCES = """
@case
def generator():
    train(read(0.03) for _ in range(80))

@case
def stateful():
    from torchdata.stateful_dataloader import StatefulDataLoader
    train(StatefulDataLoader(Rows(), 16, num_workers=1))

@case
def one_shard():
    train(data.DataLoader(Lines(), 16, num_workers=3))

@case
def unsplit():
    class Stream(data.IterableDataset):
        def __iter__(self): return (read() for _ in range(480))
    train(data.DataLoader(Stream(), 16))

@case
def sampler():
    class Slow(data.Sampler):
        def __iter__(self):
            time.sleep(0.3)
            return iter(range(40))
    for _ in range(8):
        train(data.DataLoader(torch.ones(40, 4), 4, sampler=Slow(), num_workers=1))

@case
def agent():
    class World:
        def step(self, action): return read(), 0.0, False, False, {}
    world = World()
    for _ in range(8):
        seen = []
        for _ in range(80):
            with torch.no_grad():
                action = model.eval()(torch.ones(4))
            state, reward, done, cut, info = world.step(action)
            seen.append(state)
        model.train()
        train(torch.stack(seen).split(16))

@case
def savers():
    import torch.distributed.checkpoint as dcp
    from safetensors.torch import save_file
    for turn in range(6):
        train(torch.ones(4, 4))
        save_file(model.state_dict(), "model.safetensors")
        train(torch.ones(4, 4))
        dcp.save(model.state_dict(), checkpoint_id="sharded", no_dist=True)
"""

DEADLOCK = """
lock = threading.Lock()

def blocked(rows):
    with lock:
        return torch.ones(4)

def slow(rows):
    return read(4)

@case
def stuck():
    train(torch.ones(12, 4))
    lock.acquire()
    loader = data.DataLoader(range(4), num_workers=1, timeout=3, collate_fn=globals()[sys.argv[1]])
    try:
        train(loader)
    except RuntimeError:
        for worker in torch.multiprocessing.active_children():
            worker.terminate()
"""


def test_each_source_gets_its_own_culprit_and_advice(tmp_path):
    done = jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, PRELUDE + SOURCES)], tmp_path)
    loops = dict(zip(done.stdout.split(), jobs.report(tmp_path)["loops"], strict=True))

    def finding(name):
        return next(f for f in loops[name]["findings"] if f["id"] == "input_bound")

    generator = finding("generator")
    assert generator["culprit"].startswith("read (job.py")
    assert "prefetch" in generator["advice"]
    assert loops["generator"]["phases"]["data"] > 5 * loops["generator"]["phases"].get("other", 0)

    assert finding("stateful")["culprit"].startswith("read (job.py")
    assert finding("stateful")["action"]["settings"]["num_workers"] > 1

    assert "Only 1 of the 3 workers" in finding("one_shard")["evidence"]
    assert finding("one_shard")["culprit"].startswith("read (job.py")
    assert finding("unsplit")["advice"].startswith("First split it among the workers")
    assert finding("unsplit")["action"] is None

    names_local_classes = sys.version_info >= (3, 11)
    slow, world = ("Slow.", "World.") if names_local_classes else ("", "")
    assert finding("sampler")["culprit"].startswith(f"{slow}__iter__ (")
    assert "no worker can take it over" in finding("sampler")["evidence"]

    assert f"{world}step (" in finding("agent")["culprit"]
    assert "environment" in finding("agent")["title"]
    assert loops["agent"]["phases"]["data"] > 5 * loops["agent"]["phases"].get("evaluation", 0)

    assert jobs.stored_run(tmp_path).loops[-1].typical.checkpoints == 12


@pytest.mark.parametrize(("function", "is_deadlock"), [("blocked", True), ("slow", False)])
def test_a_lock_that_a_fork_inherited_is_told_from_a_slow_read(tmp_path, function, is_deadlock):
    script = jobs.write_script(tmp_path, PRELUDE + DEADLOCK)
    jobs.run([*jobs.STEPSCOPE_RUN, script, function], tmp_path, STEPSCOPE_STALL_SECONDS="1")
    stall = jobs.report(tmp_path)["findings"][0]
    assert stall["id"] == "stall"
    assert function in stall["culprit"]
    assert ("spawn" in stall["advice"]) is is_deadlock


def test_a_job_with_no_step_is_told_what_was_seen_and_what_to_add(tmp_path):
    script = "import torch\nfor x in torch.utils.data.DataLoader(torch.ones(3, 2)):\n"
    script += "    torch.nn.Linear(2, 2)(x).sum().backward()\n"
    said = jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, script)], tmp_path).stderr
    assert "4 loader reads, 3 model calls, 3 gradients, but no update" in " ".join(said.split())
    assert "with stepscope.step():" in said
    assert not (tmp_path / ".stepscope").exists()


@pytest.mark.parametrize("deals_out", [False, True])
def test_a_stream_that_only_seeds_by_its_worker_is_not_split(deals_out):
    from torch.utils import data

    from stepscope_instrumentation.torch._datasets import facts

    class Seeded(data.IterableDataset):
        def __iter__(self):
            yield data.get_worker_info().id

    class Dealt(Seeded):
        def __iter__(self):
            worker = data.get_worker_info()
            yield from range(worker.id, 8, worker.num_workers)

    assert facts((Dealt if deals_out else Seeded)())["split"] == deals_out


def test_no_input_is_guessed_under_a_trainer_which_times_its_own(tmp_path):
    source = """
        import time, torch
        from stepscope.instrumentation import current_loop

        def tidy_up():
            time.sleep(0.03)
            return torch.ones(4)

        model, loop = torch.nn.Linear(4, 1), current_loop()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(60):
            batch = tidy_up()
            loop.begin_step()
            model(batch).backward()
            optimizer.step()
            loop.end_step()
    """
    jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, source)], tmp_path)
    report = jobs.report(tmp_path)
    assert "data" not in report["phases"]
    culprits = {finding["id"]: finding["culprit"] for finding in report["findings"]}
    assert culprits["host_overhead"].startswith("tidy_up (")
