"""`stepscope list` and `compare` on a PromQL store."""

import re

import pytest

from readers.promql import FakeStore
from stepscope._cli import main
from support.series import hours_ago, merged, process


@pytest.fixture
def store():
    with FakeStore() as opened:
        opened.series = merged(
            process(hours_ago(30), 50, run="worst"),
            process(hours_ago(3), 10, run="older"),
            process(hours_ago(2), 10, run="[b]newer\x1b", state="running"),
            process(hours_ago(24 * 9), 99, run="last week"),
        )
        yield opened


def listed(store, capsys, *options):
    assert main(["list", "--prometheus", store.url, *options]) == 0
    out, errors = capsys.readouterr()
    columns, *rows = (re.split(r"\s{2,}", line.strip()) for line in out.splitlines())
    return [dict(zip(columns, row, strict=False)) for row in rows], errors


def test_the_run_that_lost_most_comes_first_and_then_the_latest(store, capsys):
    rows, errors = listed(store, capsys, "--header", "X-Org: a")
    assert [(row["run"], row["lost"], row["state"], row["verdict"]) for row in rows] == [
        ("worst", "5 min", "finished", "input_bound"),
        ("[b]newer\\x1b", "60 s", "silent", "input_bound"),
        ("older", "60 s", "finished", "input_bound"),
    ]
    assert "runs from before the last 7 days are left out" in errors
    assert {headers["X-Org"] for _, headers in store.requests} == {"a"}


def test_the_work_is_bounded_by_age_and_by_number(store, capsys):
    assert listed(store, capsys, "--days", "10")[0][0]["run"] == "last week"
    store.requests.clear()
    rows, errors = listed(store, capsys, "--limit", "2")
    assert [row["run"] for row in rows] == ["[b]newer\\x1b", "older"]
    assert "only the latest 2 of 3 runs were read" in errors
    assert not any("worst" in path for path, _ in store.requests)
    assert main(["list", "--prometheus", store.url, "--days", "0.01"]) == 0
    assert capsys.readouterr().out == "No runs in the last 0.01 days.\n"


def test_a_run_that_cannot_be_read_comes_last_with_the_cause(store, capsys):
    store.refuse = lambda query: "worst" in query and (422, "too many samples")
    *readable, last = listed(store, capsys)[0]
    name, state, cause = last.values()
    assert (len(readable), name, state) == (2, "worst", "unreadable")
    assert cause.endswith("too many samples")


def test_compare_gates_on_runs_in_a_store_unless_it_warns(store, capsys):
    store.series += [
        (labels, [(at, value * (2 if "_time_" in labels["__name__"] else 1)) for at, value in got])
        for labels, got in process(hours_ago(1), 10, run="slower")
    ]
    options = ["--prometheus", store.url, "--fail-above", "10"]
    assert main(["compare", "older", "worst", *options]) == 0
    assert main(["compare", "older", "slower", *options]) == 1
    assert "took 100 ms and now takes 200 ms" in capsys.readouterr().out
    store.extra = {"warnings": ["shard 2 is down"]}
    assert main(["compare", "older", "worst", *options]) == 2
    assert "shard 2 is down" in capsys.readouterr().err
