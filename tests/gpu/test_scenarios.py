"""Whole jobs on a device: each runs on the stand-in and, where there is one, on a real GPU."""

from pathlib import Path

import pytest

from stepscope._reports import summary
from stepscope.advisor._rules import advise
from stepscope.advisor._rules.steady import steady_seconds, steady_total
from support import jobs

JOBS = Path(__file__).parent / "jobs" / "one_process.py"
STEPS, SECONDS = 30, 0.09

pytestmark = pytest.mark.usefixtures("gpu")


def run(folder, *job, status=0, **variables):
    variables["STEPSCOPE_DIR"] = ".stepscope"
    jobs.run([*jobs.OTEL_INSTRUMENT, JOBS, *job], folder, status, **variables)
    return jobs.stored_run(folder)


def findings(result, *severities):
    """Without what tells of the other tests on this host."""
    found = [f for f in advise(result) if f.severity in (severities or ("warning", "critical"))]
    return {finding.id: finding for finding in found if finding.id != "cpu_saturated"}


def share(result, phase):
    return steady_seconds(result.typical, phase) / steady_total(result.typical)


def line_of(text):
    numbered = enumerate(JOBS.read_text().splitlines(), 1)
    return next(f"{JOBS.name}:{number})" for number, line in numbered if text in line)


def test_forked_workers_never_touch_the_device(tmp_path):
    assert run(tmp_path, "forked_workers").typical.steps == STEPS


@pytest.mark.parametrize("job", ["last_device", "graph_warm_up", "hidden_log"])
def test_a_job_that_keeps_its_device_busy_is_healthy(tmp_path, job):
    result = run(tmp_path, job)
    assert (result.typical.steps, findings(result)) == (STEPS, {})
    assert share(result, "backward") > share(result, "forward") > share(result, "other")
    # No work is lost that was still queued when the host left its loop. Load can only add time.
    assert result.typical.seconds > 0.8 * STEPS * SECONDS


def test_kernels_between_the_phases_are_not_blamed_on_the_host(tmp_path):
    result = run(tmp_path, "kernels_between_phases")
    assert findings(result) == {}
    assert share(result, "compute") > share(result, "other")
    assert findings(result, "info").keys() >= {"tensor_cores", "unused_memory"}


@pytest.mark.long
@pytest.mark.parametrize("utilization", ["100", "MIG"])
def test_the_drivers_utilization_hides_nothing(tmp_path, gpu, utilization):
    if (gpu, utilization) == ("cuda", "MIG"):
        pytest.skip("only the stand-in's driver can be set")
    if gpu == "standin":
        jobs.write_script(tmp_path, "class NVMLError(Exception): pass", "pynvml.py")
    result = run(tmp_path, "slow_log", STANDIN_UTILIZATION=utilization, PYTHONPATH=str(tmp_path))
    assert "write_log" in findings(result)["host_overhead"].culprit
    if gpu == "standin":
        assert result.typical.device.utilization == {"100": 1, "MIG": None}[utilization]
    else:
        assert result.typical.device.utilization < 0.9


def test_the_line_that_blocks_in_every_step_is_named(tmp_path):
    culprit = findings(run(tmp_path, "reads_the_loss"))["host_sync"].culprit
    assert culprit.endswith(f"{line_of('print(loss.item())')}, in item")


@pytest.mark.long
def test_copies_from_unpinned_memory_are_named(tmp_path):
    found = findings(run(tmp_path, "large_batches"))["slow_copy"]
    assert line_of("inputs = batch.to(") in found.culprit
    assert found.action.settings == {"pin_memory": True}


@pytest.mark.long
def test_a_small_copy_that_waits_for_kernels_is_no_slow_copy(tmp_path):
    assert findings(run(tmp_path, "small_copies")) == {}


def test_a_device_that_idles_behind_small_kernels_is_not_healthy(tmp_path):
    result = run(tmp_path, "small_kernels")
    assert findings(result)["small_kernels"].speedup is None
    assert "tensor_cores" not in findings(result, "info")


def test_workers_are_advised_for_all_of_the_loaders_work(tmp_path):
    """A batch takes 100 ms and a step 60 ms, so one worker would gain nothing."""
    found = findings(run(tmp_path, "slow_input"))["input_bound"]
    assert "Rows.__getitem__" in found.culprit
    assert found.action.settings["num_workers"] >= 2


def test_updates_on_autograds_thread_belong_to_the_loop(tmp_path):
    result = run(tmp_path, "updates_in_backward")
    assert (result.typical.steps, result.loops) == (STEPS, ())
    assert "Rows.__getitem__" in findings(result)["input_bound"].culprit


def test_the_step_that_is_named_is_profiled_although_the_host_runs_ahead(tmp_path):
    run(tmp_path, "runs_ahead", STEPSCOPE_PROFILE_STEPS="7")
    spans = jobs.stored_spans(tmp_path)
    steps = {s["traceId"]: s["attributes"] for s in spans if s["name"] == "train step"}
    assert {steps[s["traceId"]]["stepscope.step"] for s in spans if s["name"] == "aten::cos"} == {7}


@pytest.mark.long
def test_without_device_time_the_report_says_so_and_predicts_no_gain(tmp_path):
    result = run(tmp_path, "reads_the_loss", STEPSCOPE_DEVICE_TIMING="0")
    assert "write_log" in findings(result)["host_overhead"].culprit
    assert {finding.speedup for finding in advise(result)} == {None}
    assert "Device time is unknown" in summary.notes(result)[0]


@pytest.mark.long
def test_running_out_of_memory_is_recorded_with_its_step(tmp_path):
    assert "step 21" in findings(run(tmp_path, "too_large", status=1))["out_of_memory"].evidence
