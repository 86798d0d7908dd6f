"""Writing runs to the store and reading them back, whole or damaged."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.resources import Resource

from stepscope import _names as names
from stepscope._errors import InputError
from stepscope._export.store import Store
from stepscope._metrics.distribution import Distribution
from stepscope._metrics.registry import Changes
from stepscope._readers import files, lines
from stepscope._readers.history import MAX_WINDOWS, History
from stepscope._readers.store import StoredRun, read_run
from stepscope._text import number
from stepscope.advisor._rules import advise
from stepscope_exporters._layout import run_folder
from stepscope_exporters.store import StoreMetricExporter, StoreSpanExporter
from support import jobs
from support.recording import new_runtime

FIXTURE = jobs.ROOT / "tests" / "fixtures" / "format-1"
EXPORTERS = [StoreMetricExporter, StoreSpanExporter]


@pytest.fixture
def metrics_file(tmp_path):
    return next(shutil.copytree(FIXTURE, tmp_path / "run").glob("metrics-*"))


def test_format_1_opens_whole():
    run = read_run(FIXTURE)
    (rank,) = run.ranks
    assert (run.name, run.state, run.notes) == ("format-1", "finished", ())
    assert (rank.steps, rank.samples, rank.durations.total, rank.host) == (12, 12, 12, "node")
    assert rank.phases["data"] == pytest.approx(0.633, abs=0.001)
    assert [(scope.name, scope.calls) for scope in run.scopes] == [("loss", 12)]
    values = {metric.name: metric.value for metric in run.metrics}
    assert (values["fixture.rows"], values["fixture.stage"]) == (12, "warm")
    assert values["fixture.sizes"].counts == (2, 9, 1)
    assert advise(run)[0].culprit == "Rows.__getitem__ (train.py:8)"


def test_a_file_as_an_editor_saves_it_reads_the_same(metrics_file):
    saved = metrics_file.read_bytes().rstrip().replace(b"\n", b"\r\n\r\n")
    metrics_file.write_bytes(b"\xef\xbb\xbf" + saved)
    assert read_run(metrics_file.parent) == read_run(FIXTURE)


@pytest.mark.parametrize(
    "line", [b"{torn", b"\xff\xfe\x00", b"[]", b'{"resourceMetrics": [3]}', b"[" * 100_000]
)
@pytest.mark.usefixtures("no_collection")
def test_a_damaged_line_is_named_and_costs_only_itself(metrics_file, line):
    first, rest = metrics_file.read_bytes().split(b"\n", 1)
    metrics_file.write_bytes(b"\n".join([first, line, rest]))
    run = read_run(metrics_file.parent)
    assert run.notes == (f"{metrics_file}: line 2 is damaged, and left out",)
    assert run.ranks == read_run(FIXTURE).ranks


def test_a_byte_that_is_not_text_damages_its_line_wherever_it_is(metrics_file):
    stored = metrics_file.read_bytes()
    metrics_file.write_bytes(stored.replace(b"aggregationTemp", b"aggregation\xffemp", 1))
    assert "line 2 is damaged" in read_run(metrics_file.parent).notes[0]


def test_a_lone_surrogate_and_a_bare_nan_are_no_damage(metrics_file):
    labelled = {"attributes": [{"key": "file", "value": {"stringValue": "\udc80"}}]}
    points = [{**labelled, "timeUnixNano": 1, "asDouble": value} for value in (2, float("nan"))]
    scoped = {"metrics": [{"name": "odd", "gauge": {"dataPoints": points}}]}
    with metrics_file.open("a") as file:
        print(json.dumps({"resourceMetrics": [{"scopeMetrics": [scoped]}]}), file=file)
    run = read_run(metrics_file.parent)
    odd = [(metric.labels, metric.value) for metric in run.metrics if metric.name == "odd"]
    assert (odd, run.notes) == ([((("file", "\udc80"),), 2)], ())


@pytest.mark.parametrize(
    "data",
    [
        {"gauge": {"dataPoints": [{"timeUnixNano": 0, "asDouble": "NaN"}]}},
        {
            "histogram": {
                "dataPoints": [{"timeUnixNano": 0, "bucketCounts": [2], "sum": "Infinity"}]
            }
        },
    ],
)
def test_a_point_that_is_not_finite_costs_only_itself(metrics_file, data):
    requests = [json.loads(line) for line in metrics_file.read_text().splitlines()]
    for request in requests:
        request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"].append({"name": "odd", **data})
    metrics_file.write_text("\n".join(map(json.dumps, requests)))
    assert read_run(metrics_file.parent) == read_run(FIXTURE)


def test_an_oversized_file_is_given_up_on(metrics_file):
    good = metrics_file.read_bytes()
    # Reading on past the long line would count every step twice.
    metrics_file.write_bytes(good + bytes(lines.MAX_LINE_BYTES) + b"\n" + good)
    run = read_run(metrics_file.parent)
    assert "is over 64 MiB" in run.notes[0]
    assert run.typical.steps == 12


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [('{"format": 2, "run": "x"}', "has format 2"), ("", "is damaged"), ("[1]", "is damaged")],
)
def test_a_run_that_cannot_be_read_is_refused_by_name(metrics_file, manifest, cause):
    (metrics_file.parent / "run.json").write_text(manifest)
    with pytest.raises(InputError, match=f"run.json {cause}"):
        read_run(metrics_file.parent)


def test_a_growing_run_is_read_on_from_where_it_was(metrics_file):
    whole = metrics_file.read_bytes()
    stored = StoredRun(metrics_file.parent)
    for size in range(0, len(whole) + 7000, 7000):
        metrics_file.write_bytes(whole[:size])
        run = stored.read()
    assert run == read_run(FIXTURE)


@pytest.mark.parametrize("name", ["..", ".", "../up", "a/b", "/etc", "\u5b9f\u9a13" * 200, "a\nb"])
def test_any_name_is_one_folder_in_the_store(tmp_path, name):
    folder = run_folder(tmp_path, name)
    folder.mkdir()
    assert folder.resolve().parent == tmp_path
    assert folder != run_folder(tmp_path, name + "x")


def test_history_stays_bounded_and_loses_nothing():
    history = History()
    for second in range(0, 1_000_000, 14):
        history.at(1.8e9 + second).steps += 3
    windows = history.windows()
    assert MAX_WINDOWS / 2 <= len(windows) <= MAX_WINDOWS
    assert sum(window.steps for window in windows) == 3 * len(range(0, 1_000_000, 14))


WRITES = st.lists(
    st.tuples(st.text(max_size=8), st.integers(0, 2**50), st.booleans()), min_size=1, max_size=30
)
COUNTER = names.Definition("counter", "round.trip", "", "", ("key",))
SAMPLER = names.Definition("histogram", "round.trip.sizes", "", "", bounds=(10.0, 1e9))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(WRITES)
def test_the_store_round_trips(writes):
    runtime = new_runtime()
    counter, sampler = map(runtime.registry.declare, (COUNTER, SAMPLER))
    totals = Counter()
    with tempfile.TemporaryDirectory() as root:
        store = Store(runtime, Path(root), Resource.get_empty(), Changes(), EXPORTERS)
        for key, amount, then_write in writes:
            totals[key] += amount
            counter.add((("key", key),), amount)
            sampler.record((), [amount], Distribution.of([amount], SAMPLER.bounds))
            if then_write:
                store.write()
        store.write()
        run = read_run(*files.stored_runs(Path(root)))

    assert {m.labels[0][1]: m.value for m in run.metrics if m.name == COUNTER.name} == dict(totals)
    (sizes,) = [metric.value for metric in run.metrics if metric.name == SAMPLER.name]
    assert sizes.counts == Distribution.of([w[1] for w in writes], SAMPLER.bounds).buckets


@pytest.mark.long
def test_a_long_run_stays_small_and_still_shows_when_things_changed():
    command = [sys.executable, jobs.ROOT / "benchmarks" / "long_runs.py", "--hours=6", "--ranks=40"]
    long, wide = map(
        json.loads, subprocess.check_output(command, timeout=jobs.TIMEOUT).splitlines()
    )
    assert long["steps reported"] == long["steps"] > 350_000
    assert long["growth MiB"] < 3
    assert long["stored MB"] < 100 / 4
    assert "It rose from" in long["evidence"]
    assert wide["ranks"] == 40


def test_a_setting_that_is_a_bool_is_stored_as_an_integer():
    assert [repr(number(value)) for value in (True, False, 2, 0.5)] == ["1", "0", "2", "0.5"]
