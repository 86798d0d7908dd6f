"""Whole PyTorch jobs under `stepscope run`: their times, their workers and their hangs."""

import json

import psutil
import pytest

from support import dry_runs, jobs

SELF_TIMED = """
    import collections, contextlib, json, time, torch

    spent = collections.Counter()

    @contextlib.contextmanager
    def timed(phase):
        start = time.perf_counter()
        yield
        spent[phase] += time.perf_counter() - start

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 40
        def __getitem__(self, index):
            time.sleep(0.01)
            return torch.randn(256, 256)

    def write_log():
        time.sleep(0.01)

    model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(8)])
    optimizer = torch.optim.Adam(model.parameters())
    loader = torch.utils.data.DataLoader(Rows())
    sum(batch.mean() for batch in loader)
    for epoch in range(3):
        batches = iter(loader)
        for _ in range(40):
            with timed("data"):
                inputs = next(batches)
            with timed("forward"):
                outputs = model(inputs)
            with timed("backward"):
                outputs.sum().backward()
            with timed("optimizer"):
                optimizer.step()
                optimizer.zero_grad()
            with timed("other"):
                write_log()
        with timed("evaluation"), torch.no_grad():
            for inputs in loader:
                model(inputs)
    print(json.dumps(spent))
    time.sleep(1.5)
"""
WORKERS = """
    import sys, time, torch
    import stepscope
    from stepscope import monitoring

    READ = monitoring.Counter("rows", "Rows read").get_cell()
    SIZES = monitoring.Sampler("sizes", monitoring.ExplicitBuckets([1]), "Sizes").get_cell()

    class Blur:
        def __call__(self, row):
            time.sleep(0.02)
            return row

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 50
        def __getitem__(self, index):
            READ.increase_by(1)
            SIZES.add(index)
            with stepscope.scope("blur"):
                return Blur()(torch.full([3], float(torch.initial_seed() % 7 + offset)))

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (Rows()[index] for index in range(50))

    def start_worker(number):
        global offset
        offset = 1

    if __name__ == "__main__":
        start, kind = sys.argv[1:]
        model = torch.nn.Linear(3, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.001)
        loader = torch.utils.data.DataLoader(
            Stream() if kind == "iterable" else Rows(), 2, num_workers=1,
            multiprocessing_context=start, persistent_workers=kind == "persistent",
            worker_init_fn=start_worker,
        )
        with stepscope.scope("all"):
            for epoch in range(2):
                for inputs in loader:
                    model(inputs).sum().backward()
                    optimizer.step()
"""
HANGS = """
    import sys, threading, time, torch

    def read_from_dead_disk():
        threading.Event().wait()

    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 40
        def __getitem__(self, index):
            if index == int(sys.argv[1]):
                read_from_dead_disk()
            return torch.ones(3)

    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    for inputs in torch.utils.data.DataLoader(Rows(), num_workers=int(sys.argv[2])):
        model(inputs).sum().backward()
        optimizer.step()
"""
TAKES_ITS_TIME = """
    import time, torch

    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    loader = torch.utils.data.DataLoader(torch.ones(30, 3))

    def main():
        for epoch in range(2):
            for inputs in loader:
                model(inputs).sum().backward()
                optimizer.step()
            with torch.no_grad():
                for inputs in loader if epoch == 0 else []:
                    model(inputs)
                    time.sleep(0.1)
        time.sleep(3.5)

    main()
"""


def findings(report):
    return {finding["id"]: finding for finding in report["findings"]}


def test_phases_agree_with_the_scripts_own_timers(tmp_path):
    script = jobs.write_script(tmp_path, SELF_TIMED)
    result = jobs.run([*jobs.STEPSCOPE_RUN, script], tmp_path, OMP_NUM_THREADS="1")

    truth, report = json.loads(result.stdout), jobs.report(tmp_path)
    assert report["steps"] == 120
    assert report["seconds"] == pytest.approx(sum(truth.values()), rel=0.05)
    for phase, seconds in truth.items():
        share = report["phases"][phase] / report["seconds"]
        assert share == pytest.approx(seconds / sum(truth.values()), abs=0.05)
    assert max(map(len, result.stderr.splitlines())) <= 100


@pytest.mark.parametrize(
    ("start", "kind"),
    [
        ("fork", "map"),
        ("fork", "iterable"),
        ("spawn", "persistent"),
        pytest.param("forkserver", "persistent", marks=pytest.mark.long),
    ],
)
def test_workers_hand_their_numbers_and_their_culprit_to_the_parent(tmp_path, start, kind):
    jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, WORKERS), start, kind], tmp_path)

    report = jobs.report(tmp_path)
    assert (report["steps"], report["samples"], report["dropped"]) == (50, 100, [])
    assert findings(report)["input_bound"]["culprit"].startswith("Blur.__call__ (job.py:")
    assert jobs.stored_total(tmp_path, "rows") == jobs.stored_total(tmp_path, "sizes") == 100
    assert {scope["name"]: scope["calls"] for scope in report["scopes"]} == {"blur": 100, "all": 1}
    assert len(list(tmp_path.glob(".stepscope/*/metrics-*"))) == 1


@pytest.mark.parametrize(("index", "workers"), [(25, 1), (0, 0)])
def test_a_hang_is_told_while_it_lasts_and_survives_a_kill(tmp_path, receiver, index, workers):
    command = [*jobs.OTEL_INSTRUMENT, jobs.write_script(tmp_path, HANGS), index, workers]
    variables = {"STEPSCOPE_DIR": ".stepscope", "STEPSCOPE_STALL_SECONDS": "2"}
    with jobs.start(command, tmp_path, **variables, **receiver.variables()) as job:
        jobs.wait_until(lambda: any(span.name == "stall" for span in receiver.spans()))
        jobs.wait_until(lambda: receiver.total("stepscope.stall.age") >= 2)
        jobs.wait_until(lambda: jobs.stored_total(tmp_path, "stepscope.stall.time") >= 2)
        assert "still stuck" in findings(jobs.report(tmp_path))["stall"]["evidence"]
        assert job.poll() is None
        for process in [job, *psutil.Process(job.pid).children()]:
            process.kill()
        errors = job.communicate()[1]

    assert f"step {index + 1} has made no progress" in errors
    assert "stuck in data, at read_from_dead_disk (job.py:4)" in errors
    assert "training thread:\n  <module> (job.py:17)" in errors
    assert ("worker 0 of Rows" in errors) == bool(workers)
    report = jobs.report(tmp_path)
    assert (report["steps"], report["findings"][0]["id"]) == (index, "stall")
    assert "read_from_dead_disk" in report["findings"][0]["culprit"]


def test_a_long_evaluation_and_the_time_after_training_are_no_stall(tmp_path):
    script = jobs.write_script(tmp_path, TAKES_ITS_TIME)
    result = jobs.run([*jobs.OTEL_INSTRUMENT, script], tmp_path, STEPSCOPE_STALL_SECONDS="2")

    report = jobs.report(tmp_path)
    assert (result.stderr, report["steps"]) == ("", 60)
    assert "stall" not in findings(report)
    assert report["phases"]["evaluation"] >= 3


def test_a_dry_run_that_has_lost_private_names_still_writes_no_checkpoint(tmp_path, monkeypatch):
    source = """
        from stepscope.instrumentation import _lookups

        child, lost = _lookups._child, ("_open_zipfile_writer", "_FrameAction", "_pytree")
        _lookups._child = lambda owner, name: _lookups.GONE if name in lost else child(owner, name)
        import torch

        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters())
        torch.compile(model)
        for inputs in torch.utils.data.DataLoader(torch.ones(5, 4)):
            model(inputs).sum().backward()
            optimizer.step()
        torch.save(model, "last.pt")
    """
    monkeypatch.chdir(tmp_path)
    (tmp_path / "last.pt").write_text("weeks of work")
    with dry_runs.runner_for(source) as runner:
        record = dry_runs.dry_run(runner, is_survey=True)
    assert record.log.count("because this version has no") == 3
    assert record.ending.about_to == f"write {tmp_path / 'last.pt'}"
    assert (tmp_path / "last.pt").read_text() == "weeks of work"
