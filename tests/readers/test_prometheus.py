import base64
import json
import re
import socket

import pytest

from readers.promql import FakeStore
from stepscope._cli import main
from stepscope._errors import InputError
from stepscope._readers.prometheus import _client, read_run
from stepscope._run import Histogram, UserMetric
from stepscope.advisor._rules import advise
from support.series import DAY, HOUR, hours_ago, merged, process, with_gauges

SCRAPED = {"job": "training", "instance": "node-1:9464", "otel_scope_name": "stepscope"}
PUSHED = {"service_name": "training", "service_instance_id": "a1", "process_pid": "7"}
RESPELLINGS = {
    "suffixes": lambda name: name,
    "no units": lambda name: re.sub("_seconds|_bytes", "", name),
    "no suffixes": lambda name: re.sub(r"(?<!tokens)_total|_seconds|_bytes", "", name),
}


@pytest.fixture
def store():
    with FakeStore() as opened:
        yield opened


def verdict(run):
    return [(f.id, f.severity, f.culprit) for f in advise(run) if f.severity != "info"]


def error_of(url, name="resnet", headers=()):
    with pytest.raises(InputError) as raised:
        read_run(url, name, headers)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("shape", [SCRAPED, PUSHED])
@pytest.mark.parametrize("spelling", RESPELLINGS)
def test_every_shape_and_spelling_gives_the_exact_totals(store, shape, spelling):
    store.series = [
        ({**labels, "__name__": RESPELLINGS[spelling](labels["__name__"])}, samples)
        for labels, samples in process(hours_ago(5), 30, **shape)
    ]
    run = read_run(store.url, "resnet", [])
    (rank,) = run.ranks
    assert (rank.steps, rank.state, rank.phases) == (
        3000,
        "finished",
        {"data": 182, "forward": 120},
    )
    assert rank.durations == Histogram((0.1,), (2700, 300), 302)
    assert [window.steps for window in rank.windows if window.steps] == [100] * 30
    assert run.metrics == (UserMetric("tokens_total", (("language", "en"),), "", 21_000),)
    assert verdict(run) == [("input_bound", "critical", "decode (data.py:7)")]
    assert advise(run)[0].seconds == pytest.approx(180)
    assert run.notes == ()


def test_series_that_the_store_makes_itself_are_no_metrics_of_the_job(store):
    store.series = process(hours_ago(1), 9)
    labels, samples = store.series[-1]
    for name in ("target_info", "ALERTS", "run:steps:rate5m", "tensorflow_data_bytes_read_total"):
        store.series.append(({**labels, "__name__": name}, samples))
    found = {metric.name: metric.unit for metric in read_run(store.url, None, []).metrics}
    assert found == {"tokens_total": "", "tensorflow.data.bytes_read": "By"}


@pytest.mark.parametrize("exports", [1, 2])
def test_a_short_job_loses_nothing_and_says_what_cannot_be_seen(store, exports):
    store.series = process(hours_ago(0.01), exports, **PUSHED)
    run = read_run(store.url, "resnet", [])
    assert (run.typical.steps, run.state) == (100 * exports, "finished")
    assert advise(run)[0].seconds == pytest.approx(6 * exports)
    assert "too few readings" in run.notes[0]


def test_replies_do_not_grow_with_the_length_of_a_run(store):
    largest = []
    for days in (2, 40):
        store.sizes.clear()
        store.series = process(hours_ago(24 * 100), days * 48, every=HOUR // 2, leak=1000)
        run = read_run(store.url, "resnet", [])
        assert run.typical.steps == days * DAY * 10
        assert [found[0] for found in verdict(run)] == ["input_bound", "memory_growth"]
        largest.append(max(store.sizes))
    assert largest[1] <= 4 * 256 < days * 48


def test_many_ranks_are_read_in_batches(store):
    store.series = merged(*(process(hours_ago(1), 2, rank=rank) for rank in range(70)))
    run = read_run(store.url, "resnet", [])
    assert [(rank.number, rank.steps) for rank in run.ranks] == [(n, 200) for n in range(70)]
    assert run.metrics[0].value == 70 * 1400
    assert max(store.sizes) <= 32 * 15


@pytest.mark.parametrize("same_labels", [True, False])
@pytest.mark.parametrize("pause", [1, 3 * DAY])
def test_the_processes_of_a_restarted_rank_add_up(store, same_labels, pause):
    """After the long pause, one slice of the history holds both of the later processes."""
    start = hours_ago(24 * 5)
    lives = [(start, 9, "running"), (start + 90 + pause, 4, "ValueError")]
    lives.append((start + 131 + pause, 6, "finished"))
    store.series = merged(
        process(start, 3, rank=1, **SCRAPED),
        *(
            process(born, exports, state=state, instance="node" if same_labels else f"id-{born}")
            for born, exports, state in lives
        ),
    )
    run = read_run(store.url, "resnet", [])
    restarted, other = run.ranks
    assert (restarted.steps, restarted.warmup_steps, other.steps) == (1900, 9, 300)
    assert restarted.phases["data"] == pytest.approx(3 * 2 + 190 * 0.6)
    assert restarted.durations.counts == (1710, 190)
    assert sum(window.steps for window in restarted.windows) == 1900
    assert run.state == "finished"


def overtaken(start, state="running", pause=0):
    """Two lives under one set of labels. Every first count of the second is the higher."""
    first = process(start, 1, 2, state=state, **SCRAPED)
    return first, process(start + 30 + pause, 31, **SCRAPED)


def steps_of_attempts(store):
    run = read_run(store.url, "resnet", [])
    assert run.typical.steps == sum(attempt.steps for attempt in run.attempts)
    return [attempt.steps for attempt in run.attempts]


@pytest.mark.parametrize("pause", [0, 18 * DAY])
@pytest.mark.parametrize("sign", ["start time", "warm-up", "state"])
def test_a_restart_is_found_although_the_count_goes_up(store, sign, pause):
    """After the long pause, no query can hold both lives."""
    start = hours_ago(24 * 20)
    store.longest = 16 * DAY * 1000
    first, second = overtaken(start, "ValueError" if sign == "state" else "running", pause)
    if sign == "start time":
        first, second = with_gauges(first, start), with_gauges(second, start + 30 + pause)
    elif sign == "warm-up":
        (samples,) = (samples for labels, samples in first if "warmup_time" in labels["__name__"])
        samples[0] = samples[0][0], 2.5
    store.series = merged(first, second)
    assert steps_of_attempts(store) == [20, 3100]


@pytest.mark.parametrize("state", ["finished", "SIGTERM"])
def test_a_process_that_goes_on_is_not_taken_for_two(store, state):
    """A notebook's is instrumented anew after it has finished; a helper may share its labels."""
    start = hours_ago(1)
    made = with_gauges(process(start, 20, **SCRAPED), start)
    (labels, running), (_, starts) = made[0], made[-1]
    if state == "finished":
        at, _ = running.pop(5)
    else:
        at = running[5][0] + 3000
        starts.insert(6, (at, start + 61))
    store.series = merged(made, [({**labels, "value": state}, [(at, 1)])])
    assert steps_of_attempts(store) == [2000]


@pytest.mark.parametrize("same_labels", [True, False])
def test_attempts_have_their_exact_times_and_endings(store, same_labels):
    start = hours_ago(24 * 4) + 0.125
    lives = [  # when each began, its exports, ranks, state, and the trainer's count
        (start, 30, 3, "running", 0),
        (start + DAY, 20, 2, "SIGTERM", 2500),
        (start + 2 * DAY, 10, 2, "running", 4500),
    ]
    store.series = merged(
        *(
            with_gauges(
                process(born, exports, rank=rank, state=state, instance=str(same_labels or born)),
                born,
                resumed_step=resumed,
            )
            for born, exports, ranks, state, resumed in lives
            for rank in range(ranks)
        )
    )
    run = read_run(store.url, "resnet", [])
    assert [
        (a.started - start, a.ended - a.started, a.ranks, a.state, a.steps, a.redone_steps)
        for a in run.attempts
    ] == [
        (0, 300, 3, "killed", 3000, 0),
        (DAY, 200, 2, "SIGTERM", 2000, 500),
        (2 * DAY, 100, 2, "silent", 1000, 0),
    ]
    assert [rank.state for rank in run.ranks] == ["silent", "silent", "killed"]
    assert run.goodput_parts["down"] == 2 * DAY - 500


def test_a_process_that_stood_by_is_not_taken_for_the_one_that_it_replaced(store):
    start = hours_ago(0) - 100
    first = process(start, 1, state="running", instance="first")
    spare = process(start + 20, 8, state="running", instance="spare")
    store.series = with_gauges(first, start) + with_gauges(spare, start + 1)
    run = read_run(store.url, "resnet", [])
    assert [attempt.state for attempt in run.attempts] == ["killed", "running"]


def test_a_helpers_ending_is_not_the_jobs(store):
    job = process(hours_ago(0) - 100, 9, state="running", instance="job")
    helper = process(hours_ago(0) - 15, 1, instance="helper")
    store.series = job + [series for series in helper if series[0].get("value")]
    run = read_run(store.url, "resnet", [])
    assert (run.state, len(run.attempts)) == ("running", 1)


@pytest.mark.parametrize("longest_days", [8, 32])
def test_a_name_is_another_jobs_after_a_long_pause(store, longest_days):
    store.longest = longest_days * DAY * 1000
    store.series = merged(*(process(hours_ago(24 * days), 9) for days in (70, 30, 1)))
    run = read_run(store.url, "resnet", [])
    assert run.typical.steps == 1800
    assert run.notes[0].startswith("An earlier job had this name")


def test_a_store_that_takes_too_short_a_range_gives_its_reason(store):
    store.series, store.longest = process(hours_ago(1), 9), HOUR * 1000
    assert "(HTTP 400): the query time range exceeds the limit" in error_of(store.url)
    assert len(store.requests) < 8


def test_a_busy_store_is_asked_again_but_not_for_ever(store, monkeypatch):
    pauses = []
    monkeypatch.setattr(_client.time, "sleep", pauses.append)
    store.series, store.retry_after = process(hours_ago(1), 9), "3"
    store.refuse = lambda _: len(store.requests) in (1, 9) and (429, "slow down")
    assert (read_run(store.url, "resnet", []).typical.steps, pauses) == (900, [3, 3])
    store.reply = (429, "slow down")
    assert "is too busy (HTTP 429): slow down" in error_of(store.url)
    assert pauses[2:] == [3, 3, 3, 4, 8]
    store.retry_after = "3600"
    assert "is too busy" in error_of(store.url)
    assert len(pauses) == 7


@pytest.mark.parametrize(
    "row",
    [
        {"metric": {"__name__": "lengths"}, "histogram": [1, {"count": "2", "sum": "3"}]},
        {"metric": {"__name__": "lengths", "vmrange": "1...2"}, "value": [1, "2"]},
    ],
)
def test_a_native_histogram_is_named_in_a_note(store, row):
    store.series, store.native_rows = process(hours_ago(1), 9), [row]
    (note,) = read_run(store.url, "resnet", []).notes
    assert note.endswith("native histograms, which are left out: lengths.")


@pytest.mark.parametrize("lives", [1, 2])
def test_loops_stay_apart_even_across_a_restart(store, lives):
    def with_two_loops(start):
        first = process(start, 12, **SCRAPED)
        second = process(start + 80, 4, stepscope_loop="2", **SCRAPED)
        own = ("stepscope_step", "stepscope_phase", "stepscope_warmup")
        return first + [series for series in second if series[0]["__name__"].startswith(own)]

    start = hours_ago(3)
    store.series = merged(*(with_two_loops(start + 200 * life) for life in range(lives)))
    run = read_run(store.url, "resnet", [])
    found = [(loop.loop, loop.typical.steps, loop.typical.durations.total) for loop in run.loops]
    assert found == [(1, 1200 * lives, 1200 * lives), (2, 400 * lives, 400 * lives)]
    assert run.metrics[0].value == 8400 * lives
    culprits = {f.loop: f.culprit for f in advise(run) if f.id == "input_bound"}
    assert culprits == {1: "decode (data.py:7)", 2: None}


def test_a_job_is_running_until_it_has_been_silent_for_minutes(store):
    store.series = merged(
        process(hours_ago(0) - 100, 10, run="now", state="running"),
        process(hours_ago(2), 10, run="killed", state="running"),
    )
    assert read_run(store.url, "now", []).state == "running"
    killed = read_run(store.url, "killed", [])
    assert killed.state == "silent"
    assert "without saying how it ended" in killed.notes[0]


def test_a_state_that_a_collector_keeps_exposing_gives_way_to_the_later_one(store):
    store.series = process(hours_ago(1), 10)
    store.series[0][1].extend(store.series[1][1])
    store.series.reverse()
    assert read_run(store.url, "resnet", []).state == "finished"


@pytest.mark.parametrize("hours", [1, 24 * 70])
def test_the_default_is_the_run_that_was_heard_from_last(store, hours):
    ends = {"a": 5, "b": 6, "c": 4}
    start = hours_ago(hours)
    store.series = merged(*(process(start, exports, run=run) for run, exports in ends.items()))
    assert read_run(store.url, None, []).name == "b"


@pytest.mark.parametrize("name", ['a"} or {x="', "back\\slash", "two\nlines", "r.*", "訓練 & +%"])
def test_a_name_stays_text(store, name):
    store.series = merged(process(hours_ago(1), 2, run=name), process(hours_ago(1), 5))
    run = read_run(store.url, name, [])
    assert (run.name, run.typical.steps) == (name, 200)


def test_a_missing_run_is_named(store):
    store.knows_dots = False
    assert f"{store.url} has no run from the last" in error_of(store.url, None)
    store.series = process(hours_ago(1), 2)
    assert "has no run named 'vgg'" in error_of(store.url, "vgg")


def test_a_warning_of_the_store_reaches_the_report(store):
    store.series, store.extra = process(hours_ago(1), 9), {"warnings": ["shard 2 is down"]}
    run = read_run(store.url, None, [])
    assert run.notes == run.gaps == ("The store warns: shard 2 is down",)


def test_a_rank_that_the_store_lacks_is_a_gap(store):
    store.series = merged(*(process(hours_ago(1), 9, rank=rank) for rank in (0, 2)))
    labels, samples = store.series[0]
    labels = {key: value for key, value in labels.items() if key != "value"}
    size = {**labels, "__name__": "stepscope_world_size"}
    store.series.append((size, [(time, 4) for time, _ in samples]))
    (gap,) = read_run(store.url, "resnet", []).gaps
    assert gap == "There is no data from ranks 1, 3 (the job has 4 ranks)."


def test_headers_and_credentials_go_with_every_request(store, capsys):
    store.series = process(hours_ago(1), 9)
    url = store.url.replace("//", "//me:p%40ss@") + "/prom/api/v1/?tenant=7"
    assert main(["report", "--format=json", "--prometheus", url, "--header", "X-Org: a:b"]) == 0
    assert json.loads(capsys.readouterr().out)["steps"] == 900
    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert {(h["Authorization"], h["X-Org"]) for _, h in store.requests} == {(login, "a:b")}
    assert all(re.match(r"/prom/api/v1/query\w*\?tenant=7&", path) for path, _ in store.requests)


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (401, "", "refuses the credentials (HTTP 401)"),
        (401, "no org id", "wants a valid tenant (HTTP 401): no org id; name it with --header"),
        (403, "t0ken has expired", "refuses the credentials (HTTP 403): *** has expired; give"),
        (404, "", "has no PromQL API (HTTP 404)"),
        (302, "", "redirects elsewhere (HTTP 302)"),
        (422, '{"status":"error","error":"too many\\nsamples"}', "(HTTP 422): too many samples"),
        (502, "no way for hunter2, t0ken or k3y", "(HTTP 502): no way for ***, *** or ***"),
        (200, '{"status":"error","error":"overloaded"}', "reports an error: overloaded"),
        (200, "<html>\nSign in", "does not answer like a PromQL store: <html> Sign in"),
        (200, '{"status":"success","data":{"result":[3]}}', "does not answer like"),
        (200, "", "(an empty reply)"),
    ],
)
def test_an_error_reply_is_one_line_with_no_secret(store, status, body, expected):
    store.reply = (status, body)
    url = store.url.replace("//", "//me:hunter2@") + "?key=k3y"
    message = error_of(url, headers=["X-Token: Bearer t0ken"])
    assert message.startswith(f"{store.url} ")
    assert expected in message
    assert not re.search("hunter2|t0ken|k3y", message)
    assert len(store.requests) == 1


def test_a_store_that_hangs_or_is_down(store, monkeypatch):
    monkeypatch.setattr(_client, "TIMEOUT_SECONDS", 0.2)
    store.hang = True
    assert error_of(store.url) == f"{store.url} did not answer within 0.2 s"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert re.fullmatch(f"cannot reach {url}: .*refused", error_of(url))


@pytest.mark.parametrize(
    "url",
    [
        "me:hunter2@HOST",
        "ftp://me:hunter2@HOST",
        "http://me:hunter2@HOST:port",
        "http://HOST/hunter2@HOST",
        "http://me:hunter2@HOST/a b?key=hunter2",
        "http://me:hunter2@HOST/é?key=hunter2",
    ],
)
def test_a_bad_address_is_refused_unsent_and_unrepeated(store, url):
    assert "hunter2" not in error_of(url.replace("HOST", store.url.removeprefix("http://")))
    assert not store.requests


@pytest.mark.parametrize("header", ["Bearer hunter2", "A: hunter2\nB: c", "A: hunter2€", ": x"])
def test_a_bad_header_is_refused_unsent_and_unrepeated(store, header):
    message = error_of(store.url, headers=[header])
    assert "'NAME: VALUE'" in message
    assert "hunter2" not in message
    assert not store.requests
