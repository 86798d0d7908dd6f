"""Things going wrong around a real process. The job must end as it would without stepscope."""

import signal
import socket
import time

import pytest

from support import jobs

PRELUDE = """
    import os, signal, sys, time
    import stepscope

    def train(steps, seconds=0.0):
        for _ in range(steps):
            with stepscope.step():
                time.sleep(seconds)

    def say(word):
        print(word, flush=True)
"""
STORE = {"STEPSCOPE_DIR": ".stepscope"}
OFTEN = {"OTEL_METRIC_EXPORT_INTERVAL": "100", "OTEL_BSP_SCHEDULE_DELAY": "100"}


def script(folder, body):
    return [*jobs.PLAIN, jobs.write_script(folder, f"{PRELUDE}\n    {body.strip()}")]


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
@pytest.mark.parametrize("trouble", ["refuses", "hangs", 429, 503])
def test_a_bad_collector_costs_one_warning(tmp_path, receiver, protocol, trouble):
    variables = {**receiver.variables(protocol), **STORE, **OFTEN}
    # The exporters would wait this long, and the test would time out, if the job waited for them.
    variables["OTEL_EXPORTER_OTLP_TIMEOUT"] = str(10 * jobs.TIMEOUT)
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        if trouble == "refuses":
            port = closed_port.getsockname()[1]
            variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
        elif trouble == "hangs":
            receiver.delay = 10 * jobs.TIMEOUT
        else:
            receiver.status = trouble
        result = jobs.run(script(tmp_path, "train(30, 0.01); say('done')"), tmp_path, **variables)

    assert result.stdout == "done\n"
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("stepscope: cannot export")
    assert jobs.stored_total(tmp_path, "stepscope.steps") == 30


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_export_resumes_when_the_collector_is_back(tmp_path, receiver, protocol):
    receiver.status = 503
    command = script(tmp_path, "train(10); input(); train(10); input()")
    with jobs.start(command, tmp_path, **receiver.variables(protocol), **OFTEN) as job:
        jobs.wait_until(lambda: receiver.refused >= 2)
        receiver.status = 200
        print(file=job.stdin, flush=True)
        jobs.wait_until(lambda: receiver.total("stepscope.steps") == 20)
        job.communicate("\n")
    assert job.returncode == 0


USERS_HANDLER = "signal.signal(signal.SIGTERM, lambda *_: (say('mine'), sys.exit(7)))"
CHAINING_HANDLER = (
    "before = signal.signal(signal.SIGTERM, "
    "lambda *a: (callable(before) and before(*a), say('mine'), sys.exit(7)))"
)
STUCK_IN_C = (
    "import ctypes; libc, lock = ctypes.CDLL(None), ctypes.create_string_buffer(64); "
    "libc.pthread_mutex_lock(lock); say('ready'); libc.pthread_mutex_lock(lock)"
)
WAIT = "say('ready'); time.sleep(3000)"


@pytest.mark.parametrize(
    ("body", "number", "status", "output", "state"),
    [
        (f"train(25); {WAIT}", signal.SIGTERM, -15, "", "SIGTERM"),
        (f"train(25); {STUCK_IN_C}", signal.SIGTERM, -15, "", "SIGTERM"),
        (f"{USERS_HANDLER}; train(25); {WAIT}", signal.SIGTERM, 7, "mine\n", "SIGTERM"),
        (f"train(25); {USERS_HANDLER}; {WAIT}", signal.SIGTERM, 7, "mine\n", "SIGTERM"),
        (f"train(25); {CHAINING_HANDLER}; {WAIT}", signal.SIGTERM, 7, "mine\n", "SIGTERM"),
        (f"train(25); {WAIT}", signal.SIGINT, -2, "", "KeyboardInterrupt"),
        ("train(25); say('ready'); 1 / 0", None, 1, "", "ZeroDivisionError"),
    ],
    ids=["term", "stuck", "early-handler", "late-handler", "chained", "ctrl-c", "exception"],
)
def test_every_finished_step_survives_the_end(
    tmp_path, receiver, body, number, status, output, state
):
    with jobs.start(script(tmp_path, body), tmp_path, **STORE, **receiver.variables()) as job:
        assert job.stdout.readline() == "ready\n"
        if number:
            time.sleep(0.1)
            job.send_signal(number)
        out, err = job.communicate(timeout=jobs.TIMEOUT)

    assert (job.returncode, out) == (status, output)
    assert "stepscope" not in err
    report = jobs.report(tmp_path)
    assert (report["steps"], report["state"]) == (25, state)
    assert receiver.total("stepscope.steps") == 25
    assert sum(span.name == "train step" for span in receiver.spans()) >= 20


def test_sigterm_in_a_hot_loop_never_hangs_or_loses_a_step(tmp_path):
    body = """
    train(1)
    say("ready")
    with open("done", "wb", buffering=0) as done:
        while True:
            train(1)
            done.write(b".")
    """
    for attempt in range(5):
        (folder := tmp_path / str(attempt)).mkdir()
        with jobs.start(script(folder, body), folder, **STORE) as job:
            job.stdout.readline()
            time.sleep(0.1)
            job.terminate()
            assert job.wait(jobs.TIMEOUT) == -signal.SIGTERM
        finished = 1 + (folder / "done").stat().st_size
        assert jobs.stored_total(folder, "stepscope.steps") in (finished, finished + 1)


def test_sigterm_in_the_middle_of_our_bookkeeping_does_not_let_the_job_run_on(tmp_path, receiver):
    body = """
    from stepscope._metrics.registry import REGISTRY
    train(30)
    with open("done", "wb", buffering=0) as done:
        with REGISTRY.lock:
            signal.raise_signal(signal.SIGTERM)
        while True:
            train(1)
            done.write(b".")
    """
    receiver.delay = 1  # a long flush
    variables = {**receiver.variables("http/protobuf"), **STORE}
    jobs.run(script(tmp_path, body), tmp_path, -signal.SIGTERM, **variables)
    finished = 30 + (tmp_path / "done").stat().st_size
    assert jobs.stored_total(tmp_path, "stepscope.steps") in (finished, finished + 1)


def test_a_killed_run_opens_despite_a_torn_line(tmp_path):
    with jobs.start(script(tmp_path, f"train(25); {WAIT}"), tmp_path, **STORE) as job:
        job.stdout.readline()
        jobs.wait_until(lambda: jobs.stored_total(tmp_path, "stepscope.steps") == 25)
        job.kill()
    with next(tmp_path.glob(".stepscope/*/metrics-*")).open("a") as file:
        file.write('{"resourceMetrics":[{"reso')

    report = jobs.report(tmp_path)
    assert (report["steps"], report["state"], report["notes"]) == (25, "killed", [])


FULL_DISK = (
    "import resource; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); "
    "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
)
VANISHED = """import glob, shutil
    while not glob.glob(".stepscope/*/metrics-*"):
        train(1, 0.01)
    os.rename(".stepscope", "gone")"""


@pytest.mark.parametrize("trouble", [FULL_DISK, VANISHED, "open('.stepscope', 'w')"])
def test_a_store_that_cannot_be_written_costs_one_warning(tmp_path, trouble):
    body = f"{trouble}\n    train(60, 0.01); say('done')"
    result = jobs.run(script(tmp_path, body), tmp_path, **STORE)
    (warning,) = result.stderr.splitlines()
    assert (result.stdout, warning[:32]) == ("done\n", "stepscope: cannot write the run ")


@pytest.mark.parametrize(
    "protocol", ["grpc", pytest.param("http/protobuf", marks=pytest.mark.long)]
)
def test_five_hundred_forks_hang_nothing_and_count_nothing_twice(tmp_path, receiver, protocol):
    body = """
    import multiprocessing
    from stepscope import monitoring

    events = monitoring.Counter("events", "Events").get_cell()
    for number in range(500):
        train(1)
        events.increase_by(1)
        work = (lambda: events.increase_by(1000)) if number % 100 == 50 else (lambda: None)
        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        if number % 100 == 99:
            child.terminate()  # at once, before it has let go of what it inherited
        child.join()
        assert child.exitcode in (0, -signal.SIGTERM if number % 100 == 99 else 0), child.exitcode
    """
    constantly = dict.fromkeys(OFTEN, "5")
    variables = {**STORE, **constantly, **receiver.variables(protocol)}
    result = jobs.run(script(tmp_path, body), tmp_path, **variables)

    assert result.stderr == ""
    assert jobs.stored_total(tmp_path, "events") == receiver.total("events") == 5500
    assert jobs.report(tmp_path)["steps"] == receiver.total("stepscope.step.duration") == 500


def test_two_jobs_started_at_once_are_two_runs(tmp_path):
    command = [*jobs.STEPSCOPE_RUN, script(tmp_path, "train(int(sys.argv[1]))")[-1]]
    with jobs.start([*command, 11], tmp_path) as first:
        jobs.run([*command, 22], tmp_path)
        first.communicate()
    runs = [path.name for path in (tmp_path / ".stepscope").iterdir() if path.is_dir()]
    assert sorted(jobs.report(tmp_path, name)["steps"] for name in runs) == [11, 22]


def test_a_mistyped_setting_is_named_and_the_default_is_used(tmp_path):
    mistakes = {"STEPSCOPE_TRACE_EVERY": "all", "STEPSCOPE_STAL_SECONDS": "5"}
    command = script(tmp_path, "train(30)")
    result = jobs.run(command, tmp_path, OTEL_TRACES_EXPORTER="otpl", **mistakes, **STORE)

    assert len(result.stderr.splitlines()) == 3
    assert "STEPSCOPE_TRACE_EVERY='all' is not valid: expected a whole number" in result.stderr
    assert "STEPSCOPE_STAL_SECONDS is not a setting" in result.stderr
    assert "STEPSCOPE_STALL_SECONDS" in result.stderr
    assert "'otpl', which is not installed. Valid values: " in result.stderr
    assert jobs.report(tmp_path)["steps"] == 30


def test_a_fault_of_ours_is_logged_once_unless_strict(tmp_path):
    body = """
    from stepscope._recording.publisher import Publisher
    Publisher.publish = lambda *_: 1 / 0
    train(100)
    say("done")
    """
    result = jobs.run(script(tmp_path, body), tmp_path, STEPSCOPE_STRICT="0", **STORE)
    assert (result.stdout, result.stderr.count("internal error")) == ("done\n", 1)

    strict = jobs.run(script(tmp_path, body), tmp_path, status=1)
    assert strict.stdout == ""
    assert "ZeroDivisionError" in strict.stderr


def test_what_a_flood_drops_is_shown_in_the_report(tmp_path):
    body = """
    from stepscope import monitoring
    by_user = monitoring.Counter("requests", "Requests", "user")
    for user in range(100_000):
        with stepscope.scope("request"):
            by_user.get_cell(str(user)).increase_by(1)
    """
    jobs.run(script(tmp_path, body), tmp_path, **STORE)

    report = jobs.report(tmp_path)
    dropped = {item["item"]: item["count"] for item in report["dropped"]}
    assert dropped["label values"] == 98_500
    assert dropped["spans"] + len(jobs.stored_spans(tmp_path)) == 100_000
    assert sum(metric["value"] for metric in report["metrics"]) == 100_000
    assert "98,500 label values (requests)" in " ".join(
        jobs.cli("report", folder=tmp_path).stdout.split()
    )
