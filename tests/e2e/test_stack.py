"""examples/stack: validated where it needs Docker, and its queries run on real jobs' data."""

import json
import math
import re
import subprocess
import time
from pathlib import Path

import pytest
import yaml

from e2e.servers import filled_prometheus, filled_victoria, program
from support.jobs import ROOT
from support.series import hours_ago, merged, process, with_gauges

pytestmark = pytest.mark.e2e

STACK = ROOT / "examples" / "stack"
DASHBOARD, FLEET = (
    json.loads((STACK / "grafana" / name).read_text()) for name in ("training.json", "fleet.json")
)
DOCUMENTED = re.findall(r"```promql\n(.*?)```", (ROOT / "docs/queries.md").read_text(), re.S)
(GROUP,) = yaml.safe_load((STACK / "alerts.yaml").read_text())["groups"]


def check(name, *arguments):
    done = subprocess.run([program(name), *arguments], cwd=STACK, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def queries(*dashboards, run):
    """As Grafana sends them for the last hour: a rate takes four of the query's least steps."""
    found = []
    for target in (t for d in dashboards for p in d["panels"] for t in p.get("targets", [])):
        window = 4 * int(target.get("interval", "15s").removesuffix("s"))
        query = target["expr"].replace("$__rate_interval", f"{window}s")
        found.append(query.replace("$__range", "3600s").replace("$run", run))
    return found


def all_queries(run):
    return queries(DASHBOARD, FLEET, run=run) + [q.replace("resnet", run) for q in DOCUMENTED]


def seen(store, query):
    """The labels of each series that had a number at some time since the tests began."""
    now = time.time()
    rows = store.data("/api/v1/query_range", query=query, start=now - 900, end=now, step=1)
    return [
        row["metric"]
        for row in rows["result"]
        if any(math.isfinite(float(value)) for _, value in row["values"])
    ]


def test_the_compose_file_is_valid_pinned_and_local():
    services = json.loads(check("docker-compose", "config", "--format", "json"))["services"]
    assert set(services) == {"collector", "jaeger", "prometheus", "grafana"}
    for service in services.values():
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or Path(volume["source"]).is_file()


def test_promtool_accepts_the_configuration_and_the_rules_pass_their_tests():
    check("promtool", "check", "config", "prometheus.yaml")
    check("promtool", "test", "rules", "alerts_test.yaml")


@pytest.mark.parametrize("store", ["victoria", "prometheus"])
def test_every_query_of_the_dashboard_and_the_docs_returns_data(
    request, store, http_run, two_rank_run
):
    server = request.getfixturevalue(store)
    assert len(queries(DASHBOARD, run="")) > 10 < len(DOCUMENTED)
    for query in all_queries("$run"):
        filled = query.replace(":1m]", ":1s]").replace("[7d:", "[1h:")  # these jobs last seconds
        found = [seen(server, filled.replace("$run", run)) for run in (http_run, two_rank_run)]
        no_ending = store == "prometheus" and 'value!="running"' in query  # it is never scraped
        assert any(found) or no_ending, query

    variable = DASHBOARD["templating"]["list"][-1]["query"]
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable).groups()
    runs = server.data(
        f"/api/v1/label/{label}/values", start=time.time() - 900, **{"match[]": metric}
    )
    assert {http_run, two_rank_run} <= set(runs)


def test_the_first_releases_dashboard_alerts_and_queries_return_data(
    victoria, prometheus, http_run, two_rank_run, troubled_run
):
    runs, stores = (http_run, two_rank_run, troubled_run), (victoria, prometheus)
    for query in (ROOT / "tests/fixtures/first-release/queries.txt").read_text().splitlines():
        assert any(seen(s, query.replace("$run", run)) for s in stores for run in runs), query


def slowed_down(store, end):
    """The store's jobs as one that ran for ten minutes, and exported every 60 s."""
    times = [round((end - 60 * n) * 1000) for n in reversed(range(10))]
    made = {}
    for row in store.query('last_over_time({stepscope_run=~"http|ddp"}[1h])'):
        name, value = row["metric"]["__name__"], float(row["value"][1])
        kept = r"__name__|le|value|stepscope_.*|code_function_name"
        labels = {k: v for k, v in row["metric"].items() if re.fullmatch(kept, k)}
        labels |= {"stepscope_run": "slow", "instance": labels["stepscope_run"]}
        if name == "stepscope_start_time_seconds":
            value = end - 600
        grows = name.endswith(("_total", "_bucket", "_sum", "_count"))
        samples = [(at, value * (n if grows else 1)) for n, at in enumerate(times, 1)]
        made[json.dumps(labels, sort_keys=True)] = labels, samples
    return list(made.values())


def fleet(now):
    def attempt(run, born, exports, state, lost, goodput, ranks=1, **labels):
        made = []
        for rank in range(ranks):
            own = {"run": run, "rank": rank, "instance": f"{born}-{rank}", **labels}
            series = process(now - born, exports, 60, state=state, **own)
            made += with_gauges(series, now - born, lost_time_seconds=lost, goodput_ratio=goodput)
        return made

    lean = attempt("large", 600, 10, "running", 0, 0.9, ranks=3)
    shared = ("stepscope_st", "stepscope_phase", "stepscope_warmup")
    large = [
        s for s in lean if s[0]["stepscope_rank"] == "0" or s[0]["__name__"].startswith(shared)
    ]
    tokens = next(series for series in large if series[0]["__name__"] == "tokens_total")
    samples = {**tokens[0], "__name__": "stepscope_samples_total"}, tokens[1]
    labels, ones = (twice := attempt("twice", 1800, 10, "finished", 200, 0.5, ranks=2))[0]
    shared = {key: value for key, value in labels.items() if key != "value"}
    findings = [
        (
            {**shared, "__name__": "stepscope_finding_severity", "stepscope_finding": finding},
            [(at, level) for at, _ in ones],
        )
        for finding, level in [("checkpoint", 2), ("input_bound", 3)]
    ]
    return merged(
        [*large, samples],
        attempt("twice", 3000, 10, "SIGTERM", 100, 0.7, ranks=2),
        [*twice, *findings],
        attempt("killed", 2000, 10, "running", 50, 0.8),
    )


@pytest.fixture(scope="module", params=[filled_victoria, filled_prometheus])
def every_minute(request, tmp_path_factory, victoria, http_run, two_rank_run):
    now = hours_ago(0) - 5
    series = slowed_down(victoria, now) + fleet(now)
    with request.param(tmp_path_factory.mktemp("filled"), series) as store:
        yield store, now


def test_every_query_has_data_when_exports_are_a_minute_apart(every_minute):
    store, now = every_minute
    for query in all_queries("slow"):
        values = [float(row["value"][1]) for row in store.query(query, time=now + 59)]
        assert any(map(math.isfinite, values)), query


def test_the_fleet_dashboard_gives_each_runs_figures(every_minute):
    store, now = every_minute
    lost, state, finding, goodput, attempts = (
        {row["metric"]["stepscope_run"]: row for row in store.query(query, time=now + 59)}
        for query in queries(FLEET, run="")
    )
    runs = ["twice", "killed", "large"]

    def values(rows):
        return [float(rows[run]["value"][1]) for run in runs]

    assert [run for run in lost if run in runs] == runs
    assert values(lost) == [300, 50, 0]
    assert [state[run]["metric"]["value"] for run in runs] == ["finished", "silent", "running"]
    assert finding["twice"]["metric"]["stepscope_finding"] == "input_bound"
    assert values(goodput) == pytest.approx([(420 + 300) / 1800, 0.8, 0.9])
    assert values(attempts) == [2, 1, 1]
    (documented,) = (
        query for query in all_queries("twice")[-len(DOCUMENTED) :] if "goodput" in query
    )
    assert store.value(documented) == pytest.approx(0.4)
    assert f"/d/{DASHBOARD['uid']}?var-run=" in json.dumps(FLEET)


def test_panels_stay_right_where_most_ranks_export_little(every_minute):
    store, now = every_minute

    def shown(title):
        panels = [panel for panel in DASHBOARD["panels"] if panel["title"].startswith(title)]
        (query,) = queries({"panels": panels}, run="large")
        return [float(row["value"][1]) for row in store.query(query, time=now)]

    assert shown("Samples per second") == pytest.approx([3 * 70])
    assert shown("Time spent waiting for a loader") == pytest.approx([0.6])


def test_each_fault_holds_for_the_job_that_has_it_until_it_ends(
    victoria, prometheus, http_run, two_rank_run, troubled_run
):
    """How long a fault must last is left to `promtool`."""
    records = {rule["record"]: rule["expr"] for rule in GROUP["rules"] if "record" in rule}
    faults = records["fault:stepscope_last_reported:timestamp"]
    for name, expression in reversed(records.items()):
        faults = faults.replace(name, f"({expression})")

    def having(rows, fault):
        runs = http_run, two_rank_run, troubled_run  # other tests' jobs have faults of their own
        found = (r for r in rows if r["stepscope_finding"] == fault and r["stepscope_run"] in runs)
        return {(labels["stepscope_run"], labels["stepscope_rank"]) for labels in found}

    pushed, scraped = seen(victoria, faults), seen(prometheus, faults)
    assert having(pushed, "stall") == {(troubled_run, "0")}
    assert (troubled_run, "0") in having(pushed, "memory_growth")
    assert (http_run, "0") in having(scraped, "input_bound")
    assert (two_rank_run, "1") in having(scraped, "straggler")
    assert {run for run, _ in having(scraped, "straggler")} == {two_rank_run}
    assert troubled_run in victoria.by("stepscope_run", "stepscope_finding_severity >= 2")
    assert troubled_run not in victoria.by("stepscope_run", faults)
