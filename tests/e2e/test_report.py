"""`stepscope report --prometheus` against the real stores."""

import re

import pytest

from e2e import servers
from stepscope._cli import main
from stepscope._readers.prometheus import read_run, run_names
from support import jobs
from support.series import DAY, hours_ago, merged, process, with_gauges

pytestmark = pytest.mark.e2e


def assert_same_report(folder, run, store, expected):
    stored = jobs.report(folder, run)
    queried = jobs.report(folder, run, "--prometheus", store.url)
    for key in ("run", "steps", "samples", "context"):
        assert queried[key] == stored[key]
    assert queried["phases"] == pytest.approx(stored["phases"], abs=store.tolerance)
    wall = stored["wall"]
    # A scraped job was running when last seen, unless a scrape fell into a rank's exit.
    if queried["state"] == "running" and not queried["wall"]["ending"]:
        wall |= {"seconds": wall["seconds"] - wall["ending"], "ending": 0}
    assert queried["wall"] == pytest.approx(wall, abs=store.tolerance)
    assert [m["class"] for m in queried["modules"]] == [m["class"] for m in stored["modules"]]
    assert [rank["host"] for rank in queried["ranks"]] == [rank["host"] for rank in stored["ranks"]]
    for key in ("id", "severity", "seconds", "rank", "culprit"):
        values = [finding[key] for finding in stored["findings"]]
        assert [finding[key] for finding in queried["findings"]] == pytest.approx(
            values, abs=store.tolerance
        )
    culprits = {finding["id"]: finding["culprit"] for finding in queried["findings"]}
    for finding, culprit in expected.items():
        assert culprits[finding].startswith(culprit)
    return queried


@pytest.mark.parametrize(
    ("store", "run", "expected"),
    [
        ("victoria", "grpc_run", {"input_bound": "decode"}),
        ("victoria", "http_run", {"input_bound": "decode"}),
        ("prometheus", "http_run", {"input_bound": "decode"}),
        ("victoria", "two_rank_run", {"straggler": "log_images"}),
        ("prometheus", "two_rank_run", {"straggler": "log_images"}),
        ("victoria", "troubled_run", {"stall": "wait_for_lock", "memory_growth": "the training"}),
    ],
)
def test_the_findings_are_those_of_the_run_store(request, folder, store, run, expected):
    server, name = request.getfixturevalue(store), request.getfixturevalue(run)
    report = assert_same_report(folder, name, server, expected)
    assert report["wall"]["startup"] > 0
    if "input_bound" in expected:
        assert "Linear" in [module["class"] for module in report["modules"]]
        assert report["functions"]["data"][0]["name"].startswith("decode")
    saw_every_exit = store == "victoria" or {r["state"] for r in report["ranks"]} == {"finished"}
    assert report["state"] == ("finished" if saw_every_exit else "running")


def test_a_stored_run_is_exported_to_a_store_that_keeps_the_dots(
    tmp_path, folder, traced_run, receiver
):
    traces = receiver.variables()["OTEL_EXPORTER_OTLP_ENDPOINT"]
    with (
        servers.VictoriaMetrics(tmp_path) as store,
        servers.Collector(tmp_path, f"{store.url}/opentelemetry", traces) as collector,
    ):
        jobs.cli("export", traced_run, "--to", "otlp", folder=folder, **collector.variables())
        servers.eventually(lambda: store.query('stepscope.state{value="finished"}[1h]'))
        store.settle()
        assert_same_report(folder, traced_run, store, {"input_bound": "decode"})
        assert run_names(store.url, days=1) == ([traced_run], [])

        stored = {
            (span["traceId"], span["spanId"], int(span["startTimeUnixNano"]))
            for span in jobs.stored_spans(folder)
            if span["attributes"].get("stepscope.run") == traced_run
        }
        assert len(stored) > 20
        servers.eventually(
            lambda: (
                stored
                <= {
                    (s.trace_id.hex(), s.span_id.hex(), s.start_time_unix_nano)
                    for s in receiver.spans()
                }
            )
        )


def test_credentials_reach_a_store_that_wants_them(tmp_path):
    flags = ("-httpAuth.username=me", "-httpAuth.password=p@ss")
    with servers.VictoriaMetrics(tmp_path, *flags) as store:

        def complaint(url, *options):
            command = ("report", "--prometheus", url, *options)
            return jobs.cli(*command, folder=tmp_path, status=2).stderr

        assert "wants credentials" in complaint(store.url)
        assert "refuses the credentials" in complaint(store.url.replace("//", "//me:wrong@"))
        assert "has no run" in complaint(store.url.replace("//", "//me:p%40ss@"))
        assert "has no run" in complaint(store.url, "--header", "Authorization: Basic bWU6cEBzcw==")


def old_run():
    """Ended two days ago. Rank 0 was restarted under the same labels, and rank 1 under new ones."""
    start = hours_ago(4 * 24)
    lives = [(start, 1440, "running"), (start + DAY + 3600, 1380, "finished")]
    return merged(
        *(
            process(born, exports, 60, rank=rank, state=state, instance=f"{rank * born}", leak=1000)
            for born, exports, state in lives
            for rank in (0, 1)
        )
    )


def awkward_runs():
    start = hours_ago(6 * 24) + 0.123

    def overtaken(run, state, dress):
        """The second process's first count is above the first one's last."""
        lives = [(start, 1, 2, state), (start + 30, 31, 10, "finished")]
        return merged(*(dress(process(*life, run=run, state=end), life[0]) for *life, end in lives))

    return merged(
        process(start, 3, 19.1, run="short"),
        process(start, 421, 4197.401 / 420, run="seventy minutes"),  # in slices of 16.4 s
        overtaken("overtaken", "running", with_gauges),
        overtaken("failed", "ValueError", lambda made, _: made),
        process(start - 40 * DAY, 5, run="reused"),
        process(start, 7, run="reused"),
        *(
            process(start - days * DAY, 24, 3600, run="paused", state=state)
            for days, state in [(29, "running"), (20, "running"), (1, "finished")]
        ),
    )


AWKWARD = {  # the steps of each attempt
    "short": [573],
    "seventy minutes": [42_074],
    "overtaken": [20, 3100],
    "failed": [20, 3100],
    "reused": [700],
    "paused": [DAY * 10] * 3,
}


@pytest.fixture(scope="module", params=[servers.filled_victoria, servers.filled_prometheus])
def filled(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("filled"), old_run() + awkward_runs()) as store:
        yield store


def test_totals_are_exact_behind_a_front_end(filled):
    with servers.FrontEnd(filled, longest_days=16, busy=1, tenant="a") as front:
        for name, steps in AWKWARD.items():
            run = read_run(front.url, name, ["X-Scope-OrgID: a"])
            assert [attempt.steps for attempt in run.attempts] == steps
            assert run.typical.steps == sum(steps)


def test_the_fleet_is_listed_and_two_of_its_runs_are_compared(filled, capsys):
    assert main(["list", "--prometheus", filled.url]) == 0
    _, *rows = capsys.readouterr().out.splitlines()
    assert [row.split("  ")[0] for row in rows[:3]] == ["paused", "resnet", "seventy minutes"]
    steps = {cells[0]: int(cells[2]) for cells in (re.split(" {2,}", row) for row in rows)}
    assert steps == {"resnet": 1_692_000} | {name: sum(each) for name, each in AWKWARD.items()}
    gate = ["--prometheus", filled.url, "--fail-above", "5"]
    assert main(["compare", "seventy minutes", "resnet", *gate]) == 0
    assert "100 ms" in capsys.readouterr().out


def test_a_long_restarted_run_that_ended_days_ago(tmp_path, filled):
    report = jobs.report(tmp_path, "--prometheus", filled.url)
    seconds = (1440 + 1380) * 60
    assert (report["run"], report["state"], report["notes"]) == ("resnet", "finished", [])
    for rank in report["ranks"]:
        assert rank["steps"] == seconds * 10
        assert rank["phases"] == pytest.approx(
            {"data": 4 + seconds * 0.6, "forward": seconds * 0.4}
        )
    assert len(report["ranks"]) == 2
    worst = report["findings"][0]
    assert (worst["id"], worst["culprit"]) == ("input_bound", "decode (data.py:7)")
    assert worst["seconds"] == pytest.approx(seconds * 0.6)
