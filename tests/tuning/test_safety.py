"""A dry run leaves the user's files, processes and collector alone."""

import json
import os
import signal
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from stepscope._tuning import survey
from stepscope.advisor._rules.thresholds import MIN_STEPS
from support import jobs
from support.dry_runs import dry_run, runner_for

ENDLESS = """
import itertools, os, pathlib, pickle, shutil, subprocess, sys, tempfile, time
import stepscope
{start}
try:
    for number in itertools.count(1):
        with stepscope.step():
            time.sleep(0.002)
        if number == 8:
            {action}
finally:
    open("cleaned up", "w").close()
"""


def job(start="", action="pass"):
    return ENDLESS.format(start=textwrap.dedent(start), action=action)


def files():
    return {str(p): p.read_text() for p in Path().rglob("*") if p.is_file() and p.name != "job.py"}


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("action", "about_to"),
    [
        ("pickle.dump(1, open('state.pkl', 'wb'))", "write"),
        ("pathlib.Path('out/last.pt').write_bytes(b'')", "write"),
        ("stepscope.phase('checkpoint').__enter__()", "write a checkpoint"),
        ("shutil.rmtree('out')", "remove"),
        ("os.remove('out/last.pt')", "remove"),
        ("os.rename('out', 'old')", "remove"),
        ("os.system('true && rm -f out/*.pt')", "remove"),
        ("subprocess.run(['rm', '-r', pathlib.Path('out')])", "remove"),
        ("os.replace(tempfile.mkstemp(dir=tempfile.mkdtemp())[1], 'out/last.pt')", "overwrite"),
        ("os.open('out/last.pt', os.O_WRONLY | os.O_TRUNC)", "overwrite"),
    ],
)
def test_it_ends_before_it_would_save_or_destroy(action, about_to):
    os.mkdir("out")
    Path("out/last.pt").write_text("weeks of work")
    with runner_for(job(action=action)) as runner:
        record = dry_run(runner)
    assert len(record.steps) == 8
    assert record.ending.about_to.startswith(about_to)
    assert action in Path("job.py").read_text().splitlines()[record.ending.site.line - 1]
    assert files() == {"out/last.pt": "weeks of work"}
    assert not any(os.path.exists(path) for path, _ in record.temporary)


def test_writes_to_earlier_files_go_to_copies_and_only_new_logs_stay():
    Path("train.log").write_text("old\n")
    Path("metrics.csv").write_text("1\n")
    start = """
        open("train.log", "w").write("new")
        open("metrics.csv", "a").write("2")
        assert pathlib.Path("metrics.csv").read_text() == "1\\n2"
        open("new.log", "a").write("4")
        open("split.npy", "xb").write(b"5")
        tempfile.TemporaryFile().close(), tempfile.NamedTemporaryFile(dir=".").close()
        os.makedirs("logs/run")
        open("logs/run/events", "w").write("3")
    """
    with runner_for(job(start)) as runner:
        assert [len(dry_run(runner).steps) for _ in range(2)] == [30, 30]
        assert runner.files_left() == [os.path.abspath("new.log")]
    assert files() == {"train.log": "old\n", "metrics.csv": "1\n", "new.log": "44"}
    assert not os.path.exists("logs")


CHILDREN = """
    import signal
    signal.signal(signal.SIGTERM, lambda *_: open("saved on a signal", "w").close())
    pids = [os.getpid(), subprocess.Popen(["/bin/sleep", "600"], env={}).pid]
    daemon = "import subprocess as s; print(s.Popen(['sleep', '600'], stdout=s.DEVNULL).pid)"
    starter = [sys.executable, "-c", daemon]
    pids.append(int(subprocess.check_output(starter, start_new_session=True)))
    pathlib.Path("pids").write_text(" ".join(map(str, pids)))
"""


def test_no_process_is_left_not_even_a_daemon():
    with runner_for(job(CHILDREN)) as runner:
        dry_run(runner)
    assert list(files()) == ["pids"]
    assert [is_gone(pid) for pid in files()["pids"].split()] == [True] * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_tuner_ends_its_run(tmp_path, number):
    jobs.write_script(tmp_path, job(CHILDREN, "time.sleep(600)"))
    with jobs.start([jobs.BIN / "stepscope", "tune", "job.py"], tmp_path) as tuner:
        jobs.wait_until(lambda: files().get("pids"))
        tuner.send_signal(number)
    assert tuner.returncode == 130
    assert [is_gone(pid) for pid in files()["pids"].split()] == [True] * 3


def test_slow_steps_are_watched_until_there_are_enough_for_findings(monkeypatch):
    monkeypatch.setattr(survey, "_STRETCH", 0)  # so every step is too slow
    with runner_for(job()) as runner:
        assert len(survey.survey_job(runner, jobs.TIMEOUT).steps) == MIN_STEPS


def test_a_run_that_hangs_is_given_up():
    with runner_for("import time; time.sleep(600)") as runner:
        record = dry_run(runner, patience=0.5)
    assert (record.is_cut_off, record.steps, record.status) == (True, [], None)


@pytest.mark.parametrize(
    ("action", "is_memory"),
    [("bytes(1 << 60)", True), ("os.kill(os.getpid(), 9)", True), ("os.abort()", False)],
)
def test_a_want_of_memory_is_told_from_a_crash(action, is_memory):
    start = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    with runner_for(job(start, action)) as runner:
        record = dry_run(runner)
    assert record.status
    assert record.is_out_of_memory == is_memory


def test_a_job_with_nothing_to_gain_exits_0_and_sends_and_stores_nothing(tmp_path, receiver):
    start = """
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider, export
        provider = TracerProvider()
        provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
        trace.set_tracer_provider(provider)
        trace.get_tracer("job").start_span("start").end()
    """
    jobs.write_script(tmp_path, job(start))
    done = jobs.cli(
        *("tune", "--budget", "10", "--format", "json", "-o", "result.json", "job.py", "--allow=x"),
        folder=tmp_path,
        **receiver.variables("http/protobuf"),
    )
    assert "start several times" in done.stderr
    assert "--allow comes after the command" in done.stderr
    assert "--budget comes after" not in done.stderr
    assert list(files()) == ["result.json"]
    result = json.loads(files()["result.json"])
    assert (result["trials"], result["best"]) == ([], None)
    assert not receiver.requests


@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        (job(action="1 / 0"), [], "fails as it stands, after 8 steps: exit status 1: ZeroDivision"),
        ("print('hello')", [], "made 0 training steps"),
        (job("os.remove(__file__)"), [], "remove job.py (job.py:4), which tune does not allow"),
        ("pass", [sys.executable, "-I"], "no Python that loads stepscope"),
        ("pass", [sys.executable, "-S", "-c", "import sitecustomize"], "has no stepscope"),
        ("pass", ["--budget", "nan"], "--budget takes"),
        ("pass", ["-o", "missing/result.txt"], "cannot write"),
    ],
    ids=["fails", "no steps", "destroys at once", "isolated", "not installed", "budget", "output"],
)
def test_what_cannot_be_tuned_gets_one_line(tmp_path, source, arguments, cause):
    jobs.write_script(tmp_path, source)
    done = jobs.cli("tune", *arguments, "job.py", folder=tmp_path, status=2)
    assert cause in done.stderr.splitlines()[-1]
    assert not done.stdout
