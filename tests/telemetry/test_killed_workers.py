"""Workers that train off the main thread, and are killed when they finish."""

import shutil
import signal
import threading
import time
from dataclasses import replace

import pytest

from stepscope import _names as names
from stepscope._readers.replay import Replay
from stepscope._readers.store import StoredRun, read_run
from stepscope._recording import events
from stepscope.advisor._rules import advise
from support import jobs
from support.recording import new_runtime

STEP = 1 / 8


class Worker:
    """On a fake clock. It trains while a pipeline's thread would be waiting."""

    def __init__(self, is_on_main=False):
        self.runtime, self.steps = new_runtime(), 0
        self.loop = self.runtime.loops.create()
        if not is_on_main:
            self.loop.thread = threading.Thread()
        self.train(STEP)

    def train(self, seconds):
        for _ in range(round(seconds / STEP)):
            self.loop.enter(events.UPDATE, 1)
            self.runtime.clock.now += STEP
            self.loop.leave_update(True)
            self.steps += 1

    def turns(self, pipeline, count):
        """Yields after each."""

        def wait(woken, seconds):
            if not woken.is_set():
                self.train(seconds)
            return woken.is_set()

        for _ in range(count):
            getattr(self.runtime.output.sinks, pipeline).worker.take_turn(wait)
            yield

    def most_lost(self, pipeline, count_steps):
        """In seconds: from what one turn left, to the steps made by the next."""
        lost, kept = [], self.steps
        for _ in self.turns(pipeline, 45):
            lost.append((self.steps - kept) * STEP)
            kept = count_steps()
        return max(lost)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_DIR", str(tmp_path))
    monkeypatch.setenv("STEPSCOPE_RUN", "run")
    return tmp_path / "run"


def aged(is_on_main=False):
    worker = Worker(is_on_main)
    worker.runtime.clock.now += 86_400
    return worker


def lines(folder):
    return sum(path.read_text().count("\n") for path in folder.glob("metrics-*.jsonl"))


def test_the_store_of_an_old_run_lacks_at_most_a_second_and_gets_no_more_lines(folder):
    worker = aged()
    list(worker.turns("_store", 1))
    following, began = StoredRun(folder), worker.steps
    assert worker.most_lost("_store", lambda: following.read().typical.steps) <= 1
    assert lines(folder) == 1 + (worker.steps - began) * STEP // 14 == 3
    rank = read_run(folder).typical
    assert rank.steps == rank.durations.total == worker.steps
    assert rank == following.read().typical
    *_, last = Replay(folder, pytest.fail).metrics()
    sent = {m.name: m.data for m in last.resource_metrics[0].scope_metrics[0].metrics}
    assert sent[names.STEPS.name].data_points[0].value == worker.steps


def test_a_job_on_the_main_thread_writes_no_more_than_its_lines(folder):
    worker = aged(is_on_main=True)
    list(worker.turns("_store", 3))
    assert (worker.steps, lines(folder)) == (1 + 3 * 14 / STEP, 3)
    assert not list(folder.glob("*.tail"))


def test_a_tail_is_not_counted_after_the_line_that_replaces_it_nor_when_damaged(folder):
    worker = aged()
    list(worker.turns("_store", 3))
    (tail,) = folder.glob("*.tail")
    stale = tail.read_bytes()
    worker.runtime.stop()
    assert not tail.exists()
    for content in (stale, stale[:-20], b"", b"[]\n{}"):
        tail.write_bytes(content)
        run = read_run(folder)
        assert (run.typical.steps, run.state, run.notes) == (worker.steps, "finished", ())


def test_copies_of_tails_count_once_and_a_tail_shows_that_lines_are_missing(folder, monkeypatch):
    worker = aged()
    for turn, _ in enumerate(worker.turns("_store", 45)):
        for path in list(folder.glob("metrics-*")) if turn % 7 == 0 else ():
            if " " not in path.name:
                shutil.copy(path, path.with_stem(f"{path.stem} {turn}"))
    assert len(list(folder.glob("*.tail"))) > 3
    assert read_run(folder).typical.steps == worker.steps
    *_, last = Replay(folder, pytest.fail).metrics()
    sent = {m.name: m.data for m in last.resource_metrics[0].scope_metrics[0].metrics}
    assert sent[names.STEPS.name].data_points[0].value == worker.steps

    for copy in list(folder.glob("metrics-* *")):
        copy.unlink()
    (path,) = folder.glob("metrics-*.jsonl")
    stored = path.read_bytes()
    path.write_bytes(stored.replace(b"\n", b"\r\n"))
    later = time.time() + 121
    monkeypatch.setattr(time, "time", lambda: later)
    assert (read_run(folder).typical.steps, read_run(folder).gaps) == (worker.steps, ())
    path.write_bytes(stored[:-100])
    assert "breaks off" in read_run(folder).gaps[0]


def test_one_on_another_host_has_ended_once_its_tail_is_old(folder, monkeypatch):
    list(aged().turns("_store", 3))
    monkeypatch.setattr("socket.gethostname", lambda: "login-node")
    assert read_run(folder).state == "running"
    later = time.time() + 121
    monkeypatch.setattr(time, "time", lambda: later)
    assert read_run(folder).state == "ended"


def test_workers_that_follow_others_are_not_said_to_have_broken_off(folder, monkeypatch):
    for number in range(2):  # as if each were a process
        monkeypatch.setattr("stepscope_exporters.store._named", None)
        monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"service.instance.id={number}")
        worker = aged()
        worker.runtime.metrics.gauge(names.START_TIME).set(time.time())
        worker.runtime.metrics.gauge(names.CHECKPOINT_STEP).set(1)
        list(worker.turns("_store", 3))
    run = read_run(folder)
    assert [(a.state, a.redone_steps) for a in run.attempts] == [("ended", 0), ("running", None)]
    assert "restarts" not in [finding.id for finding in advise(run)]
    resumed = replace(run, attempts=(run.attempts[0], replace(run.attempts[1], redone_steps=5)))
    assert "restarts" in [finding.id for finding in advise(resumed)]


@pytest.mark.parametrize("temporality", ["cumulative", "delta"])
def test_otlp_lacks_at_most_a_second(receiver, monkeypatch, temporality):
    for variable, value in receiver.variables("http/protobuf").items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality)

    def sent(metric):
        return [found for found in receiver.metrics() if found.name == metric.name]

    def steps():
        values = [metric.sum.data_points[0].as_int for metric in sent(names.STEPS)]
        return sum(values) if temporality == "delta" else values[-1]

    worker = aged()
    assert worker.most_lost("_metrics", steps) <= 1
    assert steps() == worker.steps
    if temporality == "cumulative":
        assert len(sent(names.STEP_DURATION)) == 1 + worker.steps * STEP // 10
    before = worker.steps
    list(worker.turns("_traces", 2))
    assert 0 < (worker.steps - before) * STEP <= 1
    assert receiver.spans()


def test_intervals_that_the_user_sets_are_kept_to(receiver, monkeypatch):
    chosen = {"OTEL_METRIC_EXPORT_INTERVAL": "8000", "OTEL_BSP_SCHEDULE_DELAY": "3000"}
    for variable, value in (receiver.variables("http/protobuf") | chosen).items():
        monkeypatch.setenv(variable, value)
    worker = aged()
    list(worker.turns("_metrics", 1))
    list(worker.turns("_traces", 1))
    assert worker.steps == 1 + (8 + 3) / STEP


WORKER = """
    import os, sys, time
    from concurrent.futures import ThreadPoolExecutor
    import stepscope

    stepscope.instrument()
    import torch
    from stepscope._export import store

    class Old(store.Schedule):
        def interval(self):
            return 3600

    store.Schedule = Old  # so that no line comes to the rescue

    def train(rank):
        group = torch.distributed.FileStore("group", 2)
        torch.distributed.init_process_group("gloo", store=group, rank=rank, world_size=2)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(30):
            model(torch.ones(4)).backward()
            optimizer.step()
            time.sleep(0.01)
        print("done", flush=True)
        sys.stdin.read()

    ThreadPoolExecutor().submit(train, int(sys.argv[1])).result()
"""


def test_real_workers_make_one_run_that_is_not_called_killed(tmp_path):
    script = jobs.write_script(tmp_path, WORKER)
    variables = {"STEPSCOPE_DIR": ".stepscope", "STEPSCOPE_RUN": "run", "GLOO_SOCKET_IFNAME": "lo"}

    def stored():
        is_there = (tmp_path / ".stepscope/run/run.json").exists()
        return {r.number: r.steps for r in jobs.stored_run(tmp_path).ranks} if is_there else {}

    with (
        jobs.start([*jobs.PLAIN, script, 0], tmp_path, True, **variables) as first,
        jobs.start([*jobs.PLAIN, script, 1], tmp_path, True, **variables) as second,
    ):
        assert first.stdout.readline() == second.stdout.readline() == "done\n"
        jobs.wait_until(lambda: stored() == {0: 30, 1: 30})
        for worker in (first, second):
            worker.send_signal(signal.SIGKILL)
    report = jobs.report(tmp_path)
    assert [(r["rank"], r["steps"], r["state"]) for r in report["ranks"]] == [
        (0, 30, "ended"),
        (1, 30, "ended"),
    ]
    assert report["state"] == "ended"
    assert report["verdict"] not in ("killed", "crashed", "healthy")
    assert any("may have finished or failed" in note for note in report["notes"])
