"""`stepscope run`, `list` and `report`."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

from stepscope._cli import main
from support import jobs

FIXTURE = jobs.ROOT / "tests" / "fixtures" / "format-1"
MARKED = """
    import sys, time, stepscope

    def train(steps):
        for _ in range(steps):
            with stepscope.step(), stepscope.scope("[bold]x\\x1b[31m"):
                time.sleep(0.001)
"""


def job(folder, body):
    return jobs.write_script(folder, f"{MARKED}\n    {body.strip()}")


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(FIXTURE, tmp_path / ".stepscope" / "format-1")


def test_run_passes_on_streams_arguments_and_status_and_then_reports(tmp_path):
    script = job(tmp_path, "train(12); print(input(), sys.argv[1:]); sys.exit(3)")
    with jobs.start([*jobs.STEPSCOPE_RUN, script, "--help", "--", "a b"], tmp_path) as process:
        out, err = process.communicate("typed\n")

    assert (process.returncode, out) == (3, "typed ['--help', '--', 'a b']\n")
    assert "12 steps in" in err
    assert err.endswith("stepscope: the job exited with status 3.\n")
    assert "[bold]x\\x1b[31m" in err
    assert "\x1b" not in err


def test_run_takes_any_command_and_keeps_the_environments_sitecustomize(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("MINE = True")
    job(tmp_path, "import sitecustomize; assert sitecustomize.MINE; train(11)")
    jobs.cli("run", "--", "python", "-m", "job", folder=tmp_path, PYTHONPATH=str(site))
    assert jobs.report(tmp_path)["steps"] == 11


def test_a_job_that_records_nothing_leaves_no_files_and_run_says_why(tmp_path):
    source = """
        import torch
        model = torch.nn.Linear(3, 1)
        torch.optim.SGD(model.parameters())
        for inputs in torch.utils.data.DataLoader(torch.ones(8, 3), num_workers=1):
            model(inputs)
    """
    result = jobs.cli("run", jobs.write_script(tmp_path, source), folder=tmp_path)
    assert result.stderr.startswith("stepscope: no report, because the job recorded no training")
    assert [path.name for path in tmp_path.iterdir()] == ["job.py"]


def test_a_reused_name_does_not_pass_an_earlier_jobs_verdict_off_as_this_ones(tmp_path):
    def errors(body, status=0):
        script = job(tmp_path, body)
        return jobs.cli("run", script, folder=tmp_path, status=status, STEPSCOPE_RUN="same").stderr

    assert "earlier jobs" not in errors("train(12)")
    assert errors("sys.exit(1)", 1).startswith("stepscope: no report, because the job failed")
    assert "includes earlier jobs" in errors("train(12)")


def test_a_helpers_ending_is_not_taken_for_the_jobs(tmp_path):
    body = """
    import multiprocessing, os
    from stepscope.monitoring import Counter
    train(12)
    stepscope.report()
    helper = multiprocessing.get_context("fork").Process(
        target=lambda: Counter("uploads", "").get_cell().increase_by(1)
    )
    helper.start()
    helper.join()
    input()
    """
    with jobs.start([*jobs.PLAIN, job(tmp_path, body)], tmp_path, STEPSCOPE_DIR=".stepscope") as it:
        jobs.wait_until(lambda: jobs.stored_total(tmp_path, "uploads") == 1)
        jobs.wait_until(lambda: jobs.stored_total(tmp_path, "stepscope.steps") == 12)
        assert jobs.report(tmp_path)["state"] == "running"
        it.kill()
    assert jobs.report(tmp_path)["state"] == "killed"


def to_a_group_on_a_busy_host(group, number):
    """The process that tells a group's signals from others gets its turn late."""
    (witness,) = (child for child in psutil.Process(group).children() if child.name() == "cat")
    witness.suspend()
    jobs.wait_until(lambda: witness.status() == psutil.STATUS_STOPPED)
    os.killpg(group, number)
    time.sleep(0.3)
    witness.resume()


@pytest.mark.parametrize("send", [os.kill, os.killpg, to_a_group_on_a_busy_host])
def test_a_signal_reaches_the_job_exactly_once(tmp_path, send):
    body = """
    import signal
    signal.signal(signal.SIGINT, lambda *_: print("interrupted", flush=True))
    train(10)
    print("ready", flush=True)
    time.sleep(3000)
    """
    command = [*jobs.STEPSCOPE_RUN, job(tmp_path, body)]
    with jobs.start(command, tmp_path, start_new_session=True) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, signal.SIGINT)
        assert process.stdout.readline() == "interrupted\n"
        process.terminate()
        out, err = process.communicate(timeout=jobs.TIMEOUT)

    assert (process.returncode, out) == (-signal.SIGTERM, "")
    assert "ended by SIGTERM" in err


def test_the_text_report_leads_with_the_verdict_and_fits_a_screen(store, capsys):
    assert main(["report"]) == 0
    lines = capsys.readouterr().out.splitlines()
    starts = [
        "CRITICAL",
        "  Culprit",
        "  Evidence",
        "  To do",
        "  Gain",
        "data",
        "Scopes",
        "Metrics",
        "Try it",
    ]
    assert [start for line in lines for start in starts if line.startswith(start)] == starts
    assert len(lines) <= 26
    assert max(map(len, lines)) <= 100


@pytest.mark.parametrize("name", ["format-1", ".stepscope/format-1", ".stepscope"])
def test_a_run_is_found_by_name_or_folder(store, tmp_path, name):
    assert main(["report", name, "--format", "json", "-o", "out.json"]) == 0
    assert json.loads((tmp_path / "out.json").read_text())["steps"] == 12


def test_list_shows_unreadable_runs_too(store, capsys):
    (shutil.copytree(store, store.with_name("newer")) / "run.json").write_text(
        '{"format":9,"run":0}'
    )
    assert main(["list"]) == 0
    _, readable, newer = capsys.readouterr().out.splitlines()
    assert (readable.split()[0], readable.split()[-1]) == ("format-1", "input_bound")
    assert "upgrade stepscope" in newer


def test_list_ranks_by_time_lost_and_then_by_age(store, capsys):
    for name in ("older", "newer"):
        script = job(store.parent, "train(12)")
        jobs.run([*jobs.PLAIN, script], ".", STEPSCOPE_DIR=".stepscope", STEPSCOPE_RUN=name)
    assert main(["list"]) == 0
    _, *rows = capsys.readouterr().out.splitlines()
    assert [row.split()[0] for row in rows] == ["format-1", "newer", "older"]


def test_a_mindspore_folder_gets_plain_sentences(tmp_path, capsys):
    (tmp_path / "device_queue_profiling_0.txt").write_text("1 64 1 0 10\n1 64 2 0 20\n")
    (tmp_path / "step_trace_raw_0_detail_time.csv").write_text("step_num,iteration_interval\n1,x\n")
    assert main(["report", str(tmp_path)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "Data processing does not keep up with training." in text
    assert "line 2" in text


@pytest.mark.parametrize("content", [b"", "1 64 1 0 10\n".encode("utf-16")])
def test_a_mindspore_folder_that_cannot_be_read_is_not_healthy(tmp_path, capsys, content):
    (tmp_path / "device_queue_profiling_0.txt").write_bytes(content)
    assert main(["report", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert "UNKNOWN" in text
    assert "HEALTHY" not in text


def test_compare_shows_damage_and_gates_only_on_whole_runs(store, capsys):
    torn = shutil.copytree(store, store.with_name("torn"))
    (torn / "metrics-other.jsonl").write_text("{torn\n")
    assert main(["compare", "format-1", "torn", "--fail-above", "10"]) == 2
    assert "metrics-other.jsonl: line 1 is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["report", "missing"], "no run named 'missing'"),
        (["report", "--format", "xml"], "'xml' is not one of"),
        (["report", "-o", "no/such/folder"], "No such file"),
        (["report", "x" * 300], "no run named"),
        (["report", "--prometheus", ""], "takes an address"),
        (["list", "--header", "A: b"], "--header goes with --prometheus"),
        (["compare", "a", "b", "--header", "A: b"], "--header goes with --prometheus"),
        (["list", "--days", "3"], "go with --prometheus"),
        (["list", "--prometheus", "", "--days", "nan"], "--days takes a number"),
        (["run"], "Missing argument"),
        (["run", "absent.py"], "cannot run 'absent.py'"),
        (["run", ".stepscope"], "it is a folder"),
        (["run", "go.sh"], "Put its interpreter first"),
        (["tune", "job.ipynb"], "%load_ext stepscope"),
        (["run", "SEED=1", "python"], "set variables before"),
        (["run", "python absent.py"], "without quotes"),
        (["run", "-m", "package"], "see `stepscope run --help`"),
        (["repotr"], "No such command"),
    ],
)
def test_an_error_is_one_line_and_status_2(store, capsys, arguments, cause):
    for name in ("go.sh", "job.ipynb"):
        Path(name).touch()
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(("form", "is_told"), [("text", True), ("json", False)])
def test_text_in_a_file_named_for_another_format_is_pointed_out(store, capsys, form, is_told):
    assert main(["report", "--format", form, "-o", "run.json"]) == 0
    assert ("will hold plain text" in capsys.readouterr().err) == is_told


def test_follow_refreshes_a_live_job_until_it_ends(tmp_path):
    command = [*jobs.STEPSCOPE_RUN, job(tmp_path, "train(10); input(); train(10)")]
    with jobs.start(command, tmp_path) as training:
        jobs.wait_until(lambda: jobs.stored_total(tmp_path, "stepscope.steps") == 10)
        with jobs.start([jobs.BIN / "stepscope", "report", "--follow"], tmp_path) as following:
            first = following.stdout.readline() + following.stdout.readline()
            training.communicate("\n")
            rest = following.stdout.read()

    assert "10 steps" in first
    assert "still running" in first
    assert "20 steps" in rest
    assert following.returncode == 0


def test_report_in_a_notebook(tmp_path):
    cells = [
        "import stepscope, time, torch; stepscope.instrument()",
        "model = torch.nn.Linear(3, 1); optimizer = torch.optim.SGD(model.parameters())",
        "def train():\n for _ in range(20): model(torch.ones(3)).backward(); optimizer.step()\n",
        "train()",
        "time.sleep(3)",
        "train()",
        "report = stepscope.report()",
        "import json; print(json.dumps([report.to_dict(), repr(report), report._repr_html_()]))",
    ]
    shell = "import code; c = code.InteractiveConsole(); [c.runsource(s) for s in %r]" % cells  # noqa: UP031
    result = jobs.run([sys.executable, "-c", shell], tmp_path, STEPSCOPE_STALL_SECONDS="2")

    report, text, page = json.loads(result.stdout)
    assert (result.stderr, report["steps"]) == ("", 40)
    assert report["seconds"] < 3  # the idle time between cells is no part of a step
    assert "40 steps" in text
    assert page.startswith("<iframe")


def test_a_gauges_label_named_value_is_not_read_as_its_text(tmp_path):
    body = """
    from stepscope.monitoring import IntGauge
    IntGauge("level", "", "value").get_cell("low").set(1)
    """
    jobs.cli("run", job(tmp_path, body), folder=tmp_path)
    (level,) = jobs.report(tmp_path)["metrics"]
    assert (level["labels"], level["value"]) == ({"value_1": "low"}, 1)
