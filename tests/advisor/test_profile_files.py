"""Damaged and incomplete profile folders."""

import gzip

import pytest

from stepscope._cli import main
from stepscope._profile import Profile
from stepscope._readers.mindspore import ProfileFolder, _text, is_profile_folder
from stepscope.advisor._proposers.sentences import advice_for
from support.profiles import (
    CPU,
    DEVICE,
    HOST,
    PIPELINE,
    SLOW_STEPS,
    TIMES,
    TRACE,
    chain,
    cluster,
    cpu,
    device,
    everything,
    hccl,
    host,
    options,
    pipeline,
    trace,
    troubled,
    write,
)

COSTS = {
    TRACE: {"step_trace-iter_interval", "step_interval"},
    HOST: {"minddata_get_next_queue", "minddata_device_queue", "minddata_warning_op"},
    DEVICE: {"minddata_get_next_queue"},
    CPU: {"minddata_cpu_utilization"},
    PIPELINE: {"minddata_pipeline-general", "minddata_pipeline-map_op"},
    TIMES: {"pipeline_parallel_between_stage", "pipeline_parallel_within_stage"},
    "flops_summary_2.json": {"flops_per_second", "pipeline_parallel_flops"},
    "hccl_raw_2.csv": {"cluster_link"},
}
DAMAGE = [
    *[(name, b"\x89PNG\x00\xff\xfe", 1) for name in COSTS],
    *[(name, "", 1) for name in COSTS if name != HOST],
    (TRACE, trace(1, "nan", mean=1), 3),
    (TRACE, trace(1, mean="9" * 400), 3),
    (TRACE, trace(1, mean=99_999)[:-7], 3),
    (TRACE, "a,b\n1,2\n", 1),
    (TRACE, trace(mean=1).splitlines()[0], 1),
    (TRACE, trace(1, mean=1) + trace(2, mean=2), 5),
    (HOST, host(0) + "\n1 4 2", 4),
    (HOST, host(0) + "1 4 2 1", 3),
    (HOST, "1 4 1 -1 10", 1),
    (HOST, "1 4 1 0 inf", 1),
    (DEVICE, device(0, "x"), 4),
    (CPU, '{\n"time_stamp": [1,\n', 3),
    (CPU, "[]", 1),
    (CPU, cpu([], []), 4),
    (CPU, "[" * 100_000, 1),
    (CPU, '{"time_stamp": [],\n"device_info": []}', 2),
    (CPU, cpu([], [float("nan")]), 4),
    (CPU, cpu([], [101]), 4),
    (CPU, cpu([None], [1]), 2),
    (PIPELINE, chain(0.1, "", 0.1), 4),
    (PIPELINE, chain(0.1, "1e999", 0.1), 4),
    (PIPELINE, chain(0.1, 0.1, 0.1).replace("[2]", "[9]"), 3),
    (PIPELINE, chain(0.1, 0.1, 0.1).replace("[2]", "2"), 3),
    (PIPELINE, chain(0.1, 0.1, 0.1).replace("BatchOp", ""), 2),
    (PIPELINE, chain(0.1, 12.5, 0.1), 4),
    (PIPELINE, chain(0.1, 0.1, 0.1).replace("0.1", "0,1"), 3),
    (PIPELINE, chain(0.1, 0.1, 0.1).replace("num_workers", "op_id"), 1),
    (PIPELINE, "".join(chain(0.1, 0.1, 0.1).splitlines(keepends=True)[:3]), 3),
    (PIPELINE, pipeline(), 1),
    (TIMES, "a,b\n1,2\n", 1),
    (TIMES, ",a,b,c,d,e\n0,1,2,3,4,5\n", 1),
    ("flops_summary_2.json", '{"FLOPS": 1,\n"FLOPs": {}}', 2),
    ("hccl_raw_2.csv", hccl({"2-3": {"SDMA": [1]}}), 3),
    ("hccl_raw_2.csv", hccl({"2": {"SDMA": [1, 1, 1]}}), 3),
    ("hccl_raw_2.csv", hccl([]), 3),
]


def advice_keys(proposal):
    keys = {*proposal, *proposal["parallel_strategy"]}
    return {key for key in keys if not key.endswith("type_label")}


@pytest.mark.parametrize(("name", "content", "line"), DAMAGE, ids=lambda value: repr(value)[:24])
@pytest.mark.usefixtures("no_collection")
def test_a_damaged_file_warns_and_costs_only_its_advice(tmp_path, caplog, name, content, line):
    whole = advice_keys(everything(write(tmp_path, troubled())))
    assert advice_keys(everything(write(tmp_path, {name: content}))) == whole - COSTS[name]
    assert COSTS[name] <= whole
    [warning] = set(caplog.messages)
    assert warning.startswith(f"{tmp_path / name}, line {line}: ")
    assert warning.isprintable()
    assert {record.name for record in caplog.records} == {"stepscope"}
    collected = []
    assert advice_for(tmp_path, collected.append)
    assert collected == [warning]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_named(tmp_path, encoding):
    files = {name: troubled()[name].encode(encoding) for name in COSTS}
    warnings = []
    advice_for(write(tmp_path, troubled() | files), warnings.append)
    cause = "not UTF-8 text (it may be UTF-16, or compressed); save it as UTF-8"
    expected = {f"{tmp_path / name}, line 1: {cause}; the file is ignored" for name in COSTS}
    assert set(warnings) == expected


def test_a_title_in_another_encoding_changes_nothing(tmp_path):
    titled = {TRACE: b"Zeiten in \xb5s\n" + troubled()[TRACE].encode()}
    warnings = []
    advice = advice_for(write(tmp_path, troubled() | titled), warnings.append)
    assert (advice, warnings) == (advice_for(write(tmp_path, troubled()), warnings.append), [])


def healthy():
    flops = [{"FLOPS": 1, "FLOPs": 1}] * 4
    return cluster("pipeline", 2, ms=(0.1,) * 4, flops=flops, links=[{}] * 4) | {
        HOST: host(4, 4),
        DEVICE: device(1, 1),
        CPU: cpu([10, 20], [50, 50]),
        PIPELINE: chain(0.5, 0.5, 0.5),
    }


def without(files, *parts):
    return {name: text for name, text in files.items() if not any(p in name for p in parts)}


def gzipped(name):
    return without(healthy(), name) | {f"{name}.gz": gzip.compress(healthy()[name].encode())}


def report(capsys, folder, *options):
    status = main(["report", str(folder), *options])
    return status, " ".join("".join(capsys.readouterr()).split())


@pytest.mark.parametrize(
    ("files", "note"),
    [
        *[(gzipped(name), f"is not read; unpack it or save it as {name}") for name in COSTS],
        (without(healthy(), "_3.", "_3_"), "_2_4_3.csv is missing"),
        (without(healthy(), "step_trace"), f"{TRACE} is missing"),
        (without(healthy(), "cluster", "_1_"), "raw_1_detail_time.csv is missing"),
        (without(healthy(), HOST), f"{HOST} is missing"),
        ({f"{TRACE}.zip": "PK"}, "is not read"),
        ({TRACE: trace(0, 10, mean=10).rsplit("-", 1)[0]}, "no row of averages"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_an_incomplete_folder_gets_a_note_and_is_not_healthy(tmp_path, capsys, files, note):
    warnings = []
    assert not advice_for(write(tmp_path, files), warnings.append)
    assert note in warnings[0]
    assert "UNKNOWN" in report(capsys, tmp_path)[1]
    assert '"badge">unknown<' in report(capsys, tmp_path, "--format", "html")[1]


def test_a_whole_folder_is_healthy_whatever_copies_it_holds(tmp_path, capsys):
    write(tmp_path, healthy() | gzipped(TRACE) | {"minddata_pipeline_raw_0 - Copy.csv": ""})
    assert "HEALTHY" in report(capsys, tmp_path)[1]


def test_a_broken_link_is_noted(tmp_path, analyze, caplog):
    (tmp_path / TRACE).symlink_to("absent")
    assert analyze("step_trace", {}, options()) == {}
    assert f"{TRACE}: No such file" in caplog.text


@pytest.mark.parametrize("below", ["profiler", "rank_0/profiler"])
def test_the_folder_above_a_profile(tmp_path, capsys, below):
    profile = write(tmp_path / below, {HOST: host(0, 0)})
    assert report(capsys, tmp_path) == report(capsys, profile)
    assert "Data processing does not keep up" in report(capsys, tmp_path)[1]
    write(tmp_path / "rank_1/profiler", {HOST: host(0, 0)})
    status, text = report(capsys, tmp_path)
    assert status == 2
    assert "holds 2 MindSpore profiles" in text


def test_a_proposer_warns_only_about_its_own_files(analyze, caplog):
    files = troubled() | dict.fromkeys([HOST, CPU, PIPELINE, TIMES], "?")
    assert analyze("step_trace", files, options()) == SLOW_STEPS
    assert analyze("common", files)
    assert not caplog.messages


def test_an_oversized_file_is_refused(analyze, caplog, monkeypatch):
    monkeypatch.setattr(_text, "MAX_FILE_BYTES", 10)
    assert analyze("minddata", {HOST: host(0)}) == {}
    assert f"{HOST}: larger than" in caplog.text


def test_folders_and_devices(tmp_path):
    job = write(tmp_path / "job", {"minddata_aicpu_10.txt": "", "minddata_aicpu_2.txt": ""})
    assert ProfileFolder(job).devices() == ["2", "10"]
    assert is_profile_folder(job)
    assert is_profile_folder(write(tmp_path / "cluster", {TIMES: ""}))
    for path in [tmp_path, tmp_path / "absent", job / "minddata_aicpu_2.txt"]:
        assert not is_profile_folder(path)
    assert ProfileFolder(job).read("0") == Profile()
