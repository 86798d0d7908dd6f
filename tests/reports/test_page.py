"""The HTML report, as Chromium shows it."""

import dataclasses
import html
import json
import os
import re
import shutil
import subprocess

import pytest

from stepscope import _run as model
from stepscope._readers.traces import MAX_SPANS, MAX_STEPS, with_slowest_steps
from stepscope._reports import page
from stepscope._run import Code, Histogram, Rank, Run, Window
from stepscope.advisor._rules.finding import Finding
from support import jobs

SECTIONS = [
    *("verdict", "wall", "phases", "model", "spread", "slowest", "input", "memory", "ranks"),
    *("operators", "scopes", "metrics", "notes"),
]
HOSTILE = (
    "\"'></title></style><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}\u202e\ud800"
)
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)

# The page allows no script, so a page around it looks into its frames, as a notebook shows it.
PROBE = """
onload = () => document.body.textContent = JSON.stringify(Array.from(frames).map(frame => {
  const page = frame.document, all = selector => [...page.querySelectorAll(selector)];
  return {
    text: page.body.innerText,
    sections: all("main > [id]").map(element => element.id),
    tags: [...new Set(all("*").map(element => element.localName))],
    attributes: [...new Set(all("*").flatMap(element => element.getAttributeNames()))],
    fetched: frame.performance.getEntriesByType("resource").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: frame.getComputedStyle(page.body).backgroundColor,
    drawn: all("section").filter(one => [...one.querySelectorAll("rect, polyline, .lanes i")]
      .some(shape => shape.getBoundingClientRect().width > 1)).map(section => section.id),
  };
}));
"""


def in_chromium(folder, *documents_and_widths, dark=False):
    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    frames = "".join(
        f'<iframe width="{width}" height="900" srcdoc="{html.escape(document)}"></iframe>'
        for document, width in documents_and_widths
    )
    probe = folder / "probe.html"
    probe.write_text(f'<meta charset="utf-8"><script>{PROBE}</script>{frames}', encoding="utf-8")
    command = [chromium or "chromium", *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    command += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command += ["--blink-settings=preferredColorScheme=0"] * dark
    command += ["--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=jobs.TIMEOUT).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom.decode(), re.S)[1]))


def full_run(name, ranks=4, items=3):
    """Every field that the page shows, with `name` wherever a user chooses the text."""
    code, names = Code(name, name, 7), [f"{name}{number}" for number in range(items)]
    phases = {"data": 0.6, "forward": 0.1, "backward": 0.25, "other": 0.05}
    queue = Histogram((0, 0.5), (6, 3, 1), 2)
    leaves = tuple(model.Module(n, name, 0.002, 0.005, 12) for n in names[:1000])
    root = model.Module("", name, 0.01, 0.025, children=leaves)
    rank = Rank(
        host=name,
        state=name,
        steps=2560,
        samples=81_920,
        phases={phase: 256 * seconds for phase, seconds in phases.items()},
        warmup_steps=3,
        communication={"backward": 30.0},
        durations=Histogram((0.05, 0.1, 0.2), (0, 2000, 559, 1), 256),
        windows=tuple(
            Window(
                n, 10, {**phases, "checkpoint": 9 * (n == 99)}, dict.fromkeys(names[:33], n * 1e6)
            )
            for n in range(256)
        ),
        functions=(
            *(model.FunctionTime(Code(n), "data", 9, names[0]) for n in names[:3]),
            model.FunctionTime(Code(f"{name}.backward"), "backward", 9),
        ),
        outside={"startup": 300, "between": 20, "ending": 5},
        outside_functions=(model.FunctionTime(code, "startup", 9),),
        collecting={"other": 10},
        model=model.Model(name, name, 4, 10**8, 10**6, modules=(root,)),
        loaders=tuple(
            model.Loader(n, {name: 2}, 150, work=model.Work(9, 8, 7), queue=queue)
            for n in names[:1500]
        ),
        stages=tuple(model.Stage(n, code, 5, 4, 100, queue=queue) for n in names[:64]),
        memory_available=8e9,
        device=model.Device(2e9, 8e10, 0.4),
    )
    slow = dataclasses.replace(rank, number=ranks - 1, communication={})
    spans = (model.Span("data", 0, 0.3, 0), *(model.Span(n, 0, 0.1, 1) for n in names[:MAX_SPANS]))
    timed = tuple(model.Timed(n, 3, 12) for n in names)
    metrics = (model.UserMetric("many", ((name, n),), name, name) for n in names)
    run = Run(
        name,
        (*(dataclasses.replace(rank, number=number) for number in range(ranks - 1)), slow),
        scopes=timed,
        operators=timed,
        metrics=(*metrics, model.UserMetric("single", (), "s", queue)),
        dropped=(model.Dropped(name, name, 5),),
        notes=tuple(names),
        slowest=tuple(model.StepTrace(step, 1, 0.4, spans) for step in range(MAX_STEPS)),
    )
    rows = ((name, 0.7), (name, 0.3))
    return run, [Finding("input_bound", "critical", name, name, name, 9, 2.4, None, name, rows)]


def test_a_recorded_run_shows_in_the_dark_too(tmp_path):
    source = """
        import time
        import stepscope

        for number in range(1, 41):
            with stepscope.step(), stepscope.phase("data"), stepscope.scope("<b>decode</b>"):
                time.sleep(1.5 if number == 15 else 0.03)
    """
    jobs.run([*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, source)], tmp_path)
    jobs.cli("report", "--format", "html", "-o", "report.html", folder=tmp_path)
    document = (tmp_path / "report.html").read_text(encoding="utf-8")
    (shown,) = in_chromium(tmp_path, (document, 1100), dark=True)

    assert {"phases", "spread", "slowest", "memory"} <= set(shown["drawn"])
    assert not {"ranks", "operators"} & set(shown["sections"])
    assert re.search(r"step 15\s+data [\d.]+ s\s+<b>decode</b>", shown["text"])
    assert shown["text"].index("Training waits for its data") < shown["text"].index(
        "Where the time"
    )
    assert max(map(int, re.findall(r"\d+", shown["background"]))) < 60


def test_hostile_and_long_names_stay_text_at_any_width(tmp_path):
    plain, hostile, long = (page.render(*full_run(name)) for name in ("x", HOSTILE, "W" * 5000))
    shown = in_chromium(tmp_path, (plain, 1100), (hostile, 1100), (long, 1100), (long, 380))

    assert shown[0]["drawn"] == ["wall", "phases", "spread", "slowest", "memory", "ranks"]
    assert "at most 2.4x faster" in shown[0]["text"]
    assert min(map(int, re.findall(r"\d+", shown[0]["background"]))) > 200
    assert not {"script", "img", "a"} & set(shown[0]["tags"])
    for one in shown:
        assert (one["sections"], one["fetched"], one["overflow"]) == (["ending", *SECTIONS], 0, 0)
        assert (one["tags"], one["attributes"]) == (shown[0]["tags"], shown[0]["attributes"])
    assert shown[1]["text"].count(HOSTILE[:-2] + "\\u202e\\ud800") > 30


@pytest.mark.parametrize(
    ("run", "sections"),
    [
        (Run(), []),
        (Run("profile", notes=("a file is damaged",)), ["notes"]),
        (Run(ranks=(Rank(),), metrics=(model.UserMetric("rows", (), "", 3),)), ["metrics"]),
        (Run(ranks=(Rank(steps=5, phases={"other": 1}),)), ["phases"]),
        (Run(ranks=(Rank(outside={"startup": 1}),)), ["wall"]),
        (Run(ranks=(Rank(outside={"startup": 0}),)), []),
        (Run(ranks=(Rank(model=model.Model(modules=(model.Module("", "Net"),))),)), ["model"]),
        (Run(ranks=(Rank(windows=(Window(1, memory={"main": 5}),)),)), ["memory"]),
        (Run(ranks=(Rank(steps=2, windows=(Window(1, 1), Window(2, 1))),) * 2), ["ranks"]),
        (Run(ranks=(Rank(durations=Histogram((1,), (0, 1), 5)),)), ["spread"]),
        (Run(slowest=(model.StepTrace(1, 0, 0, ()),)), ["slowest"]),
        (Run(ranks=(Rank(loaders=(model.Loader("a"),), stages=(model.Stage("b"),)),)), ["input"]),
    ],
)
def test_sections_with_no_data_are_left_out(run, sections):
    assert re.findall(r'<section id="(\w+)"', page.render(run, [])) == sections


def test_the_size_is_bounded_and_the_outliers_still_show():
    run, findings = full_run("name", ranks=1024, items=100_000)
    document = page.render(run, findings * 1000)
    assert len(document) < 400_000
    assert "rank 1023: works 100 ms" in document
    assert "single" in document
    assert "And 99,901 more" in document


def span(trace, name, start, end, parent="", **numbers):
    return {
        "traceId": f"{trace:032x}",
        "spanId": name,
        "parentSpanId": parent,
        "name": name,
        "startTimeUnixNano": str(start * 10**9),
        "endTimeUnixNano": str(end * 10**9),
        "attributes": [
            {"key": f"stepscope.{key.replace('_', '.')}", "value": {"intValue": str(value)}}
            for key, value in numbers.items()
        ],
    }


def test_the_slowest_steps_are_found_across_lines_and_ranks(tmp_path):
    def write(rank, *lines):
        requests = ({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]} for spans in lines)
        (tmp_path / f"traces-{rank}.jsonl").write_text("\n".join(map(json.dumps, requests)))

    step = "train step"
    write(
        0,
        [span(n, step, 0, n, step=n, rank=0) for n in range(1, 31)],
        [span(29, f"scope {n}", 0, 1, step) for n in range(1000)],
        [span(40, step, 0, 100, step=40, rank=0, step_count=10)],
    )
    write(
        1,
        [span(30, "decode", 12, 15, "data")],
        [{"name": step, "attributes": 3}],
        [span(30, step, 10, 60, step=30, rank=1)],
        [span(30, "data", 11, 20, step)],
    )
    run = with_slowest_steps(Run(), tmp_path)

    assert [trace.step for trace in run.slowest] == list(range(30, 30 - MAX_STEPS, -1))
    spans = (model.Span("data", 1, 9, 0), model.Span("decode", 2, 3, 1))
    assert run.slowest[0] == model.StepTrace(30, 1, 50, spans)
    assert len(run.slowest[1].spans) == MAX_SPANS
    (note,) = run.notes
    assert "line 2 is damaged" in note


@pytest.mark.parametrize(("is_inference", "step"), [(True, 1), (False, 2)])
def test_batches_of_inference_are_slow_steps_only_if_nothing_trains(tmp_path, is_inference, step):
    batch, trained = (span(n, "train step", 0, 1, step=n, rank=0) for n in (1, 2))
    batch["attributes"].append({"key": "stepscope.loop", "value": {"stringValue": "inference"}})
    request = {"resourceSpans": [{"scopeSpans": [{"spans": [batch, trained]}]}]}
    (tmp_path / "traces-0.jsonl").write_text(json.dumps(request))
    run = with_slowest_steps(Run(ranks=(Rank(is_inference=is_inference),)), tmp_path)
    assert run.slowest == (model.StepTrace(step, 0, 1, ()),)
