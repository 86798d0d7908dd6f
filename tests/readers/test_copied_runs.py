"""Runs as people copy, pack and edit them: the clean result, or a named gap and no pass."""

import gzip
import json
import shutil
import time

import psutil
import pytest

from stepscope import _names as names
from stepscope._cli import main
from stepscope._export.batches import count_items
from stepscope._readers.attempts import Process
from stepscope._readers.builder import RunBuilder
from stepscope._readers.replay import Replay
from stepscope._readers.store import StoredRun, read_run
from stepscope._readers.traces import with_slowest_steps
from stepscope._reports.notebook import Report
from stepscope.advisor import ComposeProposal
from stepscope.advisor._rules.thresholds import MIN_STEPS
from support import jobs

# Each rank learns that it is one only after it has begun to record, as under `mp.spawn`.
RANK = """
    import os, sys, time, stepscope
    from stepscope import monitoring

    monitoring.Counter("early", "").get_cell().increase_by(1)
    stepscope.report()
    os.environ.update(RANK=sys.argv[1], WORLD_SIZE="3")
    for step in range(40):
        with stepscope.step(), stepscope.phase("forward"):
            time.sleep(0.001)
        if step % 10 == 0:
            sys.modules["stepscope._runtime.current"].runtime().output.sinks.flush(foreign=False)
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """With the files `metrics-node-RANK-000000.jsonl`, and traces of rank 0 alone."""
    home = tmp_path_factory.mktemp("job")
    folder, script = home / ".stepscope" / "run", jobs.write_script(home, RANK)
    for rank in range(3):
        variables = {"STEPSCOPE_DIR": ".stepscope", "STEPSCOPE_RUN": "run"}
        jobs.run([*jobs.PLAIN, script, rank], home, STEPSCOPE_TRACE_RANKS="1", **variables)
        for path in list(folder.glob("*.jsonl")):
            if not path.stem.endswith("-000000"):
                path.rename(folder / f"{path.name.partition('-')[0]}-node-{rank}-000000.jsonl")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


def metrics(folder, rank):
    return folder / f"metrics-node-{rank}-000000.jsonl"


def whole_result(folder):
    replay = Replay(folder, pytest.fail)
    sent = [sum(map(count_items, batches)) for batches in (replay.spans(), replay.metrics())]
    return with_slowest_steps(read_run(folder), folder), sent


def respelled(stored, **options):
    lines = (json.dumps(json.loads(line), **options) for line in stored.splitlines())
    return "\r\n".join(lines).encode()


def with_temporality(stored, value):
    return stored.replace(b'"aggregationTemporality":1', b'"aggregationTemporality":' + value)


def test_the_original_is_whole(original):
    run, sent = whole_result(original)
    assert ([rank.steps for rank in run.ranks], run.notes) == ([40] * 3, ())
    assert all([run.slowest, *sent])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("{} - Copy.jsonl", bytes),
        ("{} (1).jsonl", lambda stored: stored[: len(stored) // 2]),
        ("{}_old.jsonl", lambda stored: stored[:200]),
        ("{} copy.jsonl", respelled),
        ("{}.jsonl.gz", gzip.compress),
        ("{}.jsonl.bak", bytes),
        ("{}.jsonl", lambda stored: stored * 2),
        ("._{}.jsonl", lambda _: b"\0\5\x16\7"),
    ],
)
def test_a_copy_counts_once(original, folder, name, change):
    for path in original.glob("*.jsonl"):
        (folder / name.format(path.stem)).write_bytes(change(path.read_bytes()))
    assert whole_result(folder) == whole_result(original)


def test_a_file_that_outgrows_its_copy_is_followed(original, folder):
    lines = metrics(folder, 1).read_bytes().splitlines(keepends=True)
    for path in (metrics(folder, 1), folder / "metrics-a.jsonl"):
        path.write_bytes(b"".join(lines[:2]))
    stored = StoredRun(folder)
    assert stored.read().ranks[1].steps < 40
    metrics(folder, 1).write_bytes(b"".join(lines))
    assert stored.read().ranks == read_run(original).ranks


def test_lines_that_a_stopped_clock_gave_one_time_are_no_copies(folder):
    requests = [json.loads(line) for line in metrics(folder, 1).read_text().splitlines()]
    for request in requests:
        for metric in request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]:
            for point in (metric.get("sum") or metric.get("gauge") or metric["histogram"])[
                "dataPoints"
            ]:
                point["timeUnixNano"] = 10**18
    metrics(folder, 1).write_text("\n".join(map(json.dumps, requests)))
    assert read_run(folder).ranks[1].steps == 40


def test_a_gzipped_run_reads_the_same(original, folder):
    for path in list(folder.glob("*.json*")):
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert whole_result(folder) == whole_result(original)


def test_a_temporality_may_be_given_by_its_name(original, folder):
    path = metrics(folder, 1)
    path.write_bytes(with_temporality(path.read_bytes(), b'"AGGREGATION_TEMPORALITY_DELTA"'))
    assert whole_result(folder) == whole_result(original)


def test_a_bool_that_the_first_release_stored_for_an_integer_is_read(original, folder):
    path = metrics(folder, 1)
    assert b'"asInt":"1"' in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b'"asInt":"1"', b'"asInt":"True"'))
    assert whole_result(folder) == whole_result(original)


def test_a_half_written_last_line_is_no_gap(original, folder):
    with metrics(folder, 1).open("ab") as file:
        file.write(metrics(folder, 1).read_bytes()[:500])
    assert read_run(folder) == read_run(original)


def assert_gap(original, folder, cause, capsys):
    def output(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        return " ".join("".join(capsys.readouterr()).split())

    report = json.loads(output("report", folder, "--format", "json"))
    assert report["complete"] is False
    assert cause in " ".join(report["gaps"])
    assert report["verdict"] != "healthy"
    for shown in (output("report", folder), output("report", folder, "--format", "html")):
        assert "incomplete data" in shown
        assert "no cause that stepscope knows" not in shown
    for runs in ((original, folder), (folder, original)):
        assert cause in output("compare", *runs, "--fail-above", 1000, status=2)


@pytest.mark.parametrize(
    ("rank", "cause"), [(0, "metrics-node-0-000000.jsonl is missing"), (1, "rank 1"), (2, "rank 2")]
)
def test_a_missing_rank_is_named(original, folder, rank, cause, capsys, monkeypatch):
    metrics(folder, rank).unlink()
    assert_gap(original, folder, cause, capsys)
    assert f"rank {rank} (the job has 3 ranks)" in read_run(folder).gaps[-1]
    monkeypatch.setenv("STEPSCOPE_DIR", str(folder.parent))
    assert main(["list"]) == 0
    assert "incomplete data" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("suffix", "change", "cause"),
    [
        ("", lambda _: b"", "is empty"),
        ("", lambda stored: stored[:2000].partition(b"\n")[0][:-9], "ends within its first line"),
        ("", lambda stored: stored.replace(b"\n", b""), "each line must be one"),
        ("", lambda stored: stored.replace(b"\n", b"\r"), "each line must be one"),
        ("", lambda stored: respelled(stored, indent=2), "each line must be one"),
        ("", lambda stored: stored.decode().encode("utf-16"), "not UTF-8"),
        ("", lambda stored: stored.decode().encode("utf-16-le"), "in UTF-8"),
        ("", lambda stored: with_temporality(stored, b"0"), "is damaged"),
        ("", lambda stored: stored.replace(b"asDouble", b"as_double"), "is damaged"),
        ("", lambda stored: with_temporality(stored, b"2"), "is damaged"),
        (".gz", lambda stored: gzip.compress(stored)[:-100], "cannot be unpacked"),
        (".gz", bytes, "cannot be unpacked"),
        (".zst", bytes, ".zst is left out"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(original, folder, suffix, change, cause, capsys):
    path = metrics(folder, 2)
    changed = change(path.read_bytes())
    path.rename(f"{path}{suffix}").write_bytes(changed)
    assert_gap(original, folder, cause, capsys)
    assert path.name in read_run(folder).gaps[0]


def test_proposers_warn_of_a_gap(folder, caplog):
    metrics(folder, 2).unlink()
    ComposeProposal(folder, 0, ["parallel"]).get_proposal()
    assert "no data from rank 2" in caplog.text


def test_data_that_broke_off_long_ago_on_another_host_is_a_gap(folder, monkeypatch):
    path = metrics(folder, 1)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    monkeypatch.setattr("socket.gethostname", lambda: "login-node")
    written = read_run(folder).ranks[1].windows[-1].time
    monkeypatch.setattr(time, "time", lambda: written + 20)
    assert (read_run(folder).state, read_run(folder).gaps) == ("running", ())
    monkeypatch.setattr(time, "time", lambda: written + 200)
    assert "rank 1 breaks off" in read_run(folder).gaps[0]


def built(*attempts, size=0, waits=False, threads=0, state="", steps=20):
    builder, processes = RunBuilder("job"), []
    for number, ranks in enumerate(attempts):
        for rank in ranks:
            processes.append(process := Process())
            point = rank, 100.0 * number
            builder.add_delta(*point, names.STEPS.name, (), steps)
            builder.add_delta(*point, names.PHASE_TIME.name, ((names.PHASE, "backward"),), 1)
            builder.add_delta(
                *point, names.COMMUNICATION_TIME.name, ((names.PHASE, "backward"),), waits / 2
            )
            builder.set_gauge(*point, names.MODEL_SIZE.name, ((names.ITEM, "threads"),), threads)
            process.hear(*point, names.STEPS.name, (), steps)
            process.state = state
            own = size or len(ranks) * (len(attempts) > 1)
            for hear in (builder.set_gauge, process.hear) * bool(own):
                hear(*point, names.WORLD_SIZE.name, (), own)
    return builder.build(processes)


@pytest.mark.parametrize(
    ("run", "gap"),
    [
        (built([0, 2, 3], size=10**12), "ranks 1, 4-999999999999"),
        (built([1, 2]), "rank 0."),
        (built([1]), "rank 0."),
        (built([1], threads=1, waits=True), "rank 0."),
        (built([0], threads=1, size=2), "rank 1"),
        (built([0], waits=True), "Rank 0 waits for other ranks"),
        (built([0, 1], [0], size=2), "In attempt 2, there is no data from rank 1"),
    ],
)
def test_missing_ranks_show_in_any_readers_run(run, gap):
    assert [gap in found for found in run.gaps] == [True]
    assert "incomplete data" in repr(Report(run))
    assert "HEALTHY" not in repr(Report(run))


@pytest.mark.parametrize("run", [built([0]), built([0, 1], waits=True), built([0, 1, 2], [0, 1])])
def test_a_small_job_and_one_that_shrinks_lack_nothing(run):
    assert run.gaps == ()


@pytest.mark.parametrize(
    "run",
    [
        built([0], size=1, waits=True),
        built([3], size=1),
        built([3], [3], size=1),
        built([3], threads=1),  # PyTorch, as the first release recorded it
    ],
)
def test_a_rank_that_records_alone_lacks_nothing(run):
    assert run.gaps == ()


def test_ranks_are_not_missed_while_a_job_starts():
    assert built([0], size=2, state="running", steps=MIN_STEPS - 1).gaps == ()
    assert built([0], size=2, state="running", steps=MIN_STEPS).is_partial
    assert built([0], size=2, state="finished", steps=1).is_partial


def test_spans_with_no_step_need_no_metrics(folder):
    for path in folder.glob("metrics-*"):
        path.unlink()
    assert read_run(folder).is_partial
    (path,) = (path for path in folder.glob("traces-*") if "train step" in path.read_text())
    path.write_text(path.read_text().replace("train step", "download"))
    run = read_run(folder)
    assert (run.gaps, run.notes) == ((), (f"{folder} has no metrics-*.jsonl file",))
    assert "HEALTHY" not in repr(Report(run))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is missing"),
        (b"{", "is damaged"),
        ("{}".encode("utf-16"), "is damaged: it is not UTF-8"),
    ],
)
def test_the_manifests_fault_is_named_by_any_way_in(folder, content, cause, capsys, monkeypatch):
    (folder / "run.json").unlink()
    if content:
        (folder / "run.json").write_bytes(content)
    monkeypatch.setenv("STEPSCOPE_DIR", str(folder.parent))
    for arguments in (["report"], ["report", "run"], ["report", str(folder)], ["list"]):
        main(arguments)
        assert f"run.json {cause}" in "".join(capsys.readouterr())


def test_a_folder_above_the_runs_gives_the_run_or_says_where(folder, tmp_path, capsys, monkeypatch):
    store = tmp_path / "project" / ".stepscope"
    store.mkdir(parents=True)
    folder = folder.rename(store / "run")
    monkeypatch.chdir(tmp_path)
    assert main(["report", "project"]) == 0
    assert "40 steps" in capsys.readouterr().out
    for arguments in (["report", "."], ["report"], ["list"]):
        main(arguments)
        assert "there are some in project/.stepscope" in "".join(capsys.readouterr())
    assert main(["report", str(metrics(folder, 0))]) == 2
    assert "is a file" in capsys.readouterr().err


def test_export_holds_no_file_open_between_its_lines(original):
    batches = Replay(original, pytest.fail).metrics()
    next(batches)
    assert not [file for file in psutil.Process().open_files() if str(original) in file.path]
