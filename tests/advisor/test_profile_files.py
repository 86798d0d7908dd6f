"""Profile files as people save them, and damaged ones."""

import csv

import pytest

from stepscope._profile import Profile
from stepscope._readers.mindspore import ProfileFolder, _text, is_profile_folder, read_profile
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
    cpu,
    device,
    everything,
    hccl,
    host,
    options,
    trace,
    troubled,
    write,
)


def test_saved_forms_give_the_same_result(tmp_path, caplog):
    clean = everything(write(tmp_path / "clean", troubled()))
    files = troubled() | {"hccl_raw_3.csv": hccl({}, operators="x" * 200_000)}
    saved = {name: "\ufeff\r\n" + text.replace("\n", "\r\n \r\n") for name, text in files.items()}
    limit = csv.field_size_limit()
    assert everything(write(tmp_path / "saved", saved)) == clean
    assert csv.field_size_limit() == limit
    assert not caplog.messages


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
    (HOST, host(0) + "\n1 4 2", 4),
    (HOST, "1 4 1 -1 10", 1),
    (HOST, "1 4 1 0 inf", 1),
    (DEVICE, device(0, "x"), 4),
    (CPU, '{\n"time_stamp": [1,\n', 3),
    (CPU, "[]", 1),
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
    (PIPELINE, chain(0.1, 0.1, 0.1).replace(",", ";"), 1),
    (TIMES, "a,b\n1,2\n", 2),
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
    assert read_profile(job, "0") == Profile()
