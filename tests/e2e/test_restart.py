"""A two-rank job under a distro, which is killed and started again, as a platform sees it."""

import contextlib
import re
import sys
from collections import Counter
from typing import NamedTuple

import pytest

from e2e.conftest import JOBS, OFTEN
from e2e.servers import eventually, total
from e2e.test_jaeger import page_text, steps_in, tags, tree
from support import jobs
from support.receiver import attributes

pytestmark = pytest.mark.e2e

RUN = "restarted"
ORCHESTRATOR = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


class Story(NamedTuple):
    crashed: str  # the report between the attempts
    logs: list  # of the second attempt's ranks


@pytest.fixture(scope="module")
def story(folder, collector, victoria, jaeger):
    variables = {
        **collector.variables("http/protobuf"),
        **jaeger.variables(),
        **OFTEN,
        "PYTHONPATH": f"{sys.prefix}/distro:{sys.prefix}/others",
        "OTEL_SERVICE_NAME": "training",
        "OTEL_TRACES_EXPORTER": "zipkin_json,otlp",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "OTEL_LOGS_EXPORTER": "none",
        "OTEL_PYTHON_LOG_CORRELATION": "true",
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "urllib",
        "STEPSCOPE_RUN": RUN,
        "STEPSCOPE_DIR": ".stepscope",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }

    @contextlib.contextmanager
    def attempt(number, **more):
        command = [*jobs.OTEL_INSTRUMENT, JOBS / "restarted.py"]
        with contextlib.ExitStack() as stack:
            yield [
                stack.enter_context(
                    jobs.start([*command, rank, number], folder, **variables, **more)
                )
                for rank in (0, 1)
            ]

    def steps(rank):
        stored = [r["steps"] for r in jobs.report(folder, RUN)["ranks"] if r["rank"] == rank]
        return stored, victoria.value(total("stepscope_steps_total", RUN, stepscope_rank=str(rank)))

    with attempt(1) as (survivor, victim):
        eventually(lambda: victoria.value(total("stepscope_steps_total", RUN)) == 60)
        eventually(lambda: steps(1) == ([30], 30))
        victim.kill()
        survivor.communicate(timeout=jobs.TIMEOUT)
    assert survivor.returncode == 1
    crashed = jobs.cli("report", RUN, folder=folder).stdout
    parent = "00-{}-{}-01".format(*ORCHESTRATOR)
    with attempt(2, TRACEPARENT=parent, STEPSCOPE_STALL_SECONDS="2") as ranks:
        logs = [rank.communicate(timeout=jobs.TIMEOUT)[1] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], logs
    eventually(lambda: victoria.value(total("stepscope_state", RUN, value="finished")) == 2)
    victoria.settle()
    return Story(crashed, logs)


def traces_with(jaeger, name, count, **wanted):
    """Once that many spans of this name have come."""

    def whole():
        found = jaeger.search({"stepscope.run": RUN, **wanted})
        found = [t for t in found if any(s["operationName"] == name for s in t["spans"])]
        spans = [s for trace in found for s in trace["spans"] if s["operationName"] == name]
        return len(spans) >= count and sorted(found, key=lambda t: t["spans"][0]["startTime"])

    return eventually(whole)


def test_each_attempt_has_its_own_trace_of_a_step_with_the_jobs_spans_in_it(
    story, jaeger, tmp_path
):
    traces = traces_with(jaeger, "train step", 4, **{"stepscope.step": "12"})
    assert len(traces) == 2
    for trace in traces:
        assert sorted(tags(step)["stepscope.rank"] for step in steps_in(trace)) == ["0", "1"]
        for step in steps_in(trace):
            assert ("read row", [("SELECT", [])]) in tree(trace, step)
    for log in story.logs:
        assert re.search(rf"trace_id={traces[1]['traceID']:0>32} .*epoch 2, step 12$", log, re.M)
        assert re.search(r"trace_id=0 .*epoch 3, step 12$", log, re.M)
    shown = Counter(page_text(jaeger, traces[1], tmp_path))
    assert [shown[name] for name in ("train step", "read row", "SELECT")] == [2, 2, 2]


def test_each_attempt_has_a_trace_of_its_life(story, jaeger, tmp_path):
    first, second = traces_with(jaeger, "training run", 3)

    def children(trace, rank):
        roots = [span for span in trace["spans"] if span["operationName"] == "training run"]
        (root,) = (root for root in roots if tags(root)["stepscope.rank"] == rank)
        return tags(root)["stepscope.state"], [name for name, _ in tree(trace, root)]

    saving = ["epoch", "evaluation", "checkpoint"]
    assert children(first, "0") == ("runtimeerror", ["startup", *saving, "epoch", "ending"])
    # The rank that was killed never sent its root, but what it had finished is there.
    killed = [s["operationName"] for s in first["spans"] if tags(s)["stepscope.rank"] == "1"]
    assert sorted(killed) == ["epoch", "evaluation", "startup"]
    state, names = children(second, "0")
    assert state == "finished"
    assert [name for name in names if "stall" not in name] == ["startup", *saving * 2, "ending"]
    assert {"stall", "recovered stall"} <= set(children(second, "1")[1])
    assert f"{second['traceID']:0>32}" == ORCHESTRATOR[0]
    shown = Counter(page_text(jaeger, second, tmp_path))
    assert [shown[name] for name in ("training run", "epoch", "checkpoint")] == [2, 4, 2]


def test_steps_are_linked_and_only_the_killed_root_is_missing(story, jaeger, relayed):
    def arrived():
        spans = [s for s in relayed.spans() if attributes(s).get("stepscope.run") == RUN]
        return sum(span.name == "training run" for span in spans) == 3 and spans

    ours = eventually(arrived)
    sent = {span.span_id: span for span in relayed.spans()}
    traces = {span.trace_id for span in ours}
    orphans = {
        span.parent_span_id
        for span in sent.values()
        if span.trace_id in traces and span.parent_span_id and span.parent_span_id not in sent
    }
    (killed,) = orphans - {bytes.fromhex(ORCHESTRATOR[1])}
    for span in ours:
        linked = [sent[link.span_id].name for link in span.links if link.span_id != killed]
        if span.name == "train step":
            assert linked == ["training run"] or span.links[0].span_id == killed
        elif span.name == "epoch" and attributes(span)["stepscope.epoch"] == 1:
            assert linked == ["train step"] * 20


def test_the_ending_came_first_while_it_was_down(story):
    assert story.crashed.split("\n\n")[1].startswith("KILLED  The job was killed after 30 steps")
    assert "on rank 1" in story.crashed
    assert "HEALTHY" not in story.crashed


@pytest.mark.parametrize("source", ["files", "store"])
def test_the_attempts_and_the_goodput(story, folder, victoria, source):
    report = jobs.report(folder, RUN, *["--prometheus", victoria.url] * (source == "store"))
    attempts = [(a["ranks"], a["steps"], a["redone_steps"], a["state"]) for a in report["attempts"]]
    assert attempts == [(2, 30, 0, "killed"), (2, 40, 10, "finished")]
    parts = report["goodput"]
    assert parts["seconds"] == pytest.approx(
        report["attempts"][1]["ended"] - report["attempts"][0]["started"], rel=0.02
    )
    assert all(
        parts[part] > 0 for part in ("productive", "startup", "checkpoint", "redone", "down")
    )
    assert parts["stalled"] > 3
    findings = {finding["id"]: finding for finding in report["findings"]}
    assert "10 steps again" in findings["restarts"]["evidence"]
    assert "The stall is over" in findings["stall"]["evidence"]
    assert "wait_for_storage" in findings["stall"]["culprit"]
    gauges = victoria.query(f'last_over_time(stepscope_goodput_ratio{{stepscope_run="{RUN}"}}[1h])')
    assert len(gauges) == 4
    assert all(0 < float(gauge["value"][1]) < 1 for gauge in gauges)


@pytest.mark.parametrize("source", ["files", "store"])
def test_the_fleet_is_ranked_by_time_lost(story, grpc_run, folder, victoria, source):
    arguments = ["--prometheus", victoria.url] * (source == "store")
    lines = jobs.cli("list", *arguments, folder=folder).stdout.splitlines()
    rows = {line.split()[0]: line for line in lines}
    assert list(rows).index(RUN) < list(rows).index(grpc_run)
    assert re.search("finished +(stall|restarts)", rows[RUN])
    assert re.search("finished +input_bound", rows[grpc_run])
    assert grpc_run in jobs.cli("compare", grpc_run, RUN, *arguments, folder=folder).stdout
