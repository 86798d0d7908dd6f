"""Restarts, goodput and endings, from what real processes stored."""

import itertools
import shutil
import signal

import pytest

from stepscope import _names as names
from stepscope._readers.attempts import Process, build_attempts, by_attempt
from stepscope._reports import data, page, text
from stepscope._run import Run
from stepscope.advisor._rules import advise, time_lost
from support import jobs, runs
from support.events import events, play
from support.recording import Recording

PRELUDE = """
    import multiprocessing, os, signal, sys, time
    import stepscope

    def train(steps=30):
        for step in range(steps):
            with stepscope.step(), stepscope.phase("compute"):
                time.sleep(0.002)

    def stall():
        for step in range(30):
            with stepscope.step(), stepscope.phase("compute"):
                time.sleep(0.002)
            if step == 29:
                wait_for_lock()
"""
QUICK = {"STEPSCOPE_DIR": ".stepscope", "STEPSCOPE_RUN": "run"}


def record(folder, ending, status=0, command=jobs.PLAIN, **variables):
    script = jobs.write_script(folder, f"{PRELUDE}\n    {ending}")
    return jobs.run([*command, script], folder, status, **QUICK, **variables)


def screen(run):
    return text.render(run, advise(run)).plain


def life(rank, started, seconds, state, steps, startup=10, saved=None, resumed=None, **phases):
    """A process whose steps took a second each."""
    process, first, last = Process(), started + startup + 1, started + seconds
    gauges = {names.START_TIME: started, names.CHECKPOINT_STEP: saved, names.RESUMED_STEP: resumed}
    for metric, value in gauges.items():
        if value is not None:
            process.hear(rank, first, metric.name, (), value)
    process.hear(rank, first, names.OUTSIDE_TIME.name, ((names.PART, "startup"),), startup)
    process.hear(rank, last, names.STEPS.name, (), steps)
    for phase, spent in {"compute": steps, **phases}.items():
        process.hear(rank, last, names.PHASE_TIME.name, ((names.PHASE, phase),), spent)
    process.hear(rank, last, names.STATE.name, ((names.TEXT, state),), 1)
    return process


def run_of(*processes):
    return Run(
        "run", (runs.rank_of(runs.steady()),), attempts=build_attempts(by_attempt(processes))
    )


def test_the_wall_time_is_split_over_the_attempts():
    run = run_of(
        life(0, 1000, 152, "SIGTERM", 137, saved=100, checkpoint=5),
        life(1, 1001, 150, "running", 137),
        life(1, 1212, 118, "finished", 100),
        life(0, 1212, 118, "finished", 100, checkpoint=5),
    )
    report = data.as_dict(run, advise(run))
    keys = ("attempt", "started", "ended", "ranks", "steps", "redone_steps", "state")
    assert [[attempt[key] for key in keys] for attempt in report["attempts"]] == [
        [1, 1000, 1152, 2, 137, 0, "killed"],
        [2, 1212, 1330, 2, 100, 37, "finished"],
    ]
    parts = {"productive": 200, "startup": 20, "checkpoint": 10, "redone": 37, "down": 60}
    rest = {"evaluation": 0, "stalled": 0, "other": 3, "seconds": 330, "share": 200 / 330}
    assert report["goodput"] == pytest.approx(parts | rest)
    assert (report["state"], report["verdict"]) == ("finished", "restarts")
    assert time_lost(advise(run)) == 60 + 10 + 37
    for shown in (screen(run), page.render(run, advise(run))):
        assert "goodput of 61%" in shown
        assert "100 steps, 37 again" in shown
        assert "HEALTHY" not in shown
        assert ">healthy<" not in shown


@pytest.mark.parametrize(
    ("first", "second", "redone"),
    [
        ({"resumed": 500, "saved": 90}, {"resumed": 550}, 50),  # it took an older checkpoint
        ({"resumed": 0}, {"resumed": 0}, 80),
        ({"resumed": 0, "saved": 50}, {"resumed": 104}, 0),  # its last steps were never stored
        ({"resumed": -1, "saved": 85}, {"resumed": -1}, 15),  # Lightning with two optimizers
        ({"saved": 100}, {}, None),  # saving may be what failed
        ({}, {}, None),
    ],
)
def test_work_done_again_is_told_only_where_it_is_known(first, second, redone):
    run = run_of(life(0, 1000, 110, "OSError", 100, **first), life(0, 1200, 90, "", 80, **second))
    assert run.attempts[1].redone_steps == redone
    assert ("not known" in advise(run)[0].evidence) == (redone is None)


@pytest.mark.parametrize(
    ("lives", "ranks"),
    [
        ([(0, 1000, 50), (1, 1100, 50)], [2]),
        ([(0, 1000, 50), (0, 1020, 50), (0, 1040, 50)], [1]),  # trials side by side
        ([(0, 1000, 50), (1, 1000, 50), (0, 1100, 50)], [2, 1]),
        ([(0, 1000, 50), (1, 1099, 50), (0, 1100, 50)], [1, 2]),
    ],
)
def test_an_attempt_begins_when_a_rank_that_has_ended_comes_back(lives, ranks):
    attempts = build_attempts(by_attempt([life(*each, "finished", 30) for each in lives]))
    assert [attempt.ranks for attempt in attempts] == ranks


def test_a_start_after_a_clean_end_is_no_loss():
    run = run_of(life(0, 1000, 50, "finished", 40, saved=5), life(0, 9000, 50, "finished", 40))
    assert run.attempts[1].redone_steps == 0
    assert time_lost(advise(run)) == 0
    assert "HEALTHY" in screen(run)


@pytest.mark.parametrize("in_phase", [0, 300])
def test_a_stall_that_lasts_to_the_end_takes_nothing_from_the_steps(in_phase):
    """Its time is in a phase only if the process lived to close that."""
    process = life(0, 1000, 410, "running", 100, compute=100 + in_phase)
    process.hear(0, 1410, names.STALL_TIME.name, ((names.PHASE, "compute"),), 300)
    process.hear(0, 1410, names.STALL_AGE.name, (), 300)
    parts = run_of(process).goodput_parts
    assert (parts["productive"], parts["stalled"], parts["other"]) == (100, 300, 0)


def test_a_parent_is_no_restart_of_its_child():
    parent, child = life(0, 1000, 60, "finished", 20, startup=30), life(0, 1005, 15, "finished", 4)
    assert len(build_attempts(by_attempt([child, parent]))) == 1


def test_a_restart_that_fails_in_its_first_step(tmp_path):
    record(tmp_path, "train(); raise OSError", 1)
    failing = """
    from stepscope.instrumentation import current_loop
    current_loop().begin_step()
    raise MemoryError
    """
    record(tmp_path, failing, 1)
    run = jobs.stored_run(tmp_path)
    assert [(a.steps, a.state) for a in run.attempts] == [(30, "OSError"), (0, "MemoryError")]
    assert "CRASHED  The job raised MemoryError in attempt 2" in screen(run)


def test_a_killed_job_that_is_started_again(tmp_path):
    saving = """
    train(20)
    with stepscope.phase("checkpoint"):
        time.sleep(0.01)
    train(7)
    stepscope.report()
    from stepscope._runtime.current import runtime
    runtime().output.sinks.flush(False)
    os.kill(os.getpid(), signal.SIGKILL)
    """
    record(tmp_path, saving, -signal.SIGKILL)
    assert "KILLED  The job was killed after 27 steps" in screen(jobs.stored_run(tmp_path))
    record(tmp_path, "train()")
    run = jobs.stored_run(tmp_path)
    first, second = run.attempts
    assert (first.state, first.steps, first.saved_steps) == ("killed", 27, 20)
    assert (second.state, second.steps, second.redone_steps) == ("finished", 30, 7)
    assert first.started < first.ended <= second.started < second.ended
    assert sum(run.goodput_parts.values()) == pytest.approx(second.ended - first.started, abs=0.05)


def test_the_released_format_has_an_attempt(tmp_path):
    shutil.copytree(jobs.ROOT / "tests/fixtures/format-1", tmp_path / ".stepscope/old")
    run = jobs.stored_run(tmp_path)
    assert [(a.steps, a.state) for a in run.attempts] == [(run.typical.steps, run.state)]


@pytest.mark.parametrize(
    ("ending", "status", "state"),
    [
        ("train(); 1 / 0", 1, "ZeroDivisionError"),
        ("train(); sys.exit(3)", 3, "exit status 3"),
        ("stepscope.instrument(); sys.exit(train() or 1)", 1, "exit status 1"),
        ("train(); os._exit(4)", 4, "exit status 4"),
        ("train()\n    try: {}[0]\n    except KeyError: sys.exit(1)", 1, "KeyError"),
        ("train()\n    try: sys.exit(2)\n    except SystemExit: pass", 0, "finished"),
        ("train(); sys.exit(0)", 0, "finished"),
        ("multiprocessing.Process(target=lambda: (train(), [][0])).start()", 0, "IndexError"),
    ],
)
def test_a_crash_comes_first_and_is_never_healthy(ending, status, state, tmp_path):
    record(tmp_path, ending, status)
    run = jobs.stored_run(tmp_path)
    shown, html = screen(run), page.render(run, advise(run))
    assert run.state == state
    if state != "finished":
        verdict = shown.split("\n\n")[1]
        assert verdict.startswith("CRASHED")
        assert f"{state} after 30 steps" in verdict
        assert "HEALTHY" not in shown
        assert html.index('id="ending"') < html.index('id="verdict"')
        assert ">healthy<" not in html
        assert data.as_dict(run, advise(run))["verdict"] == "crashed"


def test_the_verdict_of_stepscope_run_knows_any_exit_status(tmp_path):
    printed = record(tmp_path, "train(); raise SystemExit(5)", 5, jobs.STEPSCOPE_RUN).stderr
    assert "CRASHED  The job ended with exit status 5 after 30 steps" in printed
    assert "HEALTHY" not in printed
    run = jobs.stored_run(tmp_path)
    assert (run.state, run.is_partial, len(run.attempts)) == ("exit status 5", False, 1)


@pytest.mark.parametrize(("seconds", "state"), [(60, "SIGTERM"), (180, "running")])
def test_a_job_that_trains_on_was_not_stopped_by_its_signal(seconds, state):
    recording = Recording()
    play(recording.loop, recording.clock, events("DFBU"))
    recording.runtime.output.flush_in_peril("SIGTERM")
    play(recording.loop, recording.clock, events("DFBU" * 10, itertools.repeat(seconds / 40)))
    assert recording.runtime.metrics.text(names.STATE).value() == state


WAITS = """
    def wait_for_lock():
        from stepscope._runtime.current import runtime
        while not any(s.startswith("stepscope.stall.t") for s in stalls(runtime())):
            time.sleep(0.02)
        {}

    def stalls(runtime):
        return [stream.name for stream in runtime.registry.streams() if stream.series]

    stall()
    {}
"""


@pytest.mark.parametrize(
    ("in_the_wait", "then", "status", "is_over"),
    [
        ("pass", "pass", 0, True),
        ("pass", "train(1); os._exit(0)", 0, True),
        ("pass", "1 / 0", 1, True),
        ("pass", "with stepscope.phase('forward'): sys.exit(2)", 2, True),
        ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", "pass", -signal.SIGTERM, False),
    ],
)
def test_a_stall_just_before_the_end(in_the_wait, then, status, is_over, tmp_path):
    record(tmp_path, WAITS.format(in_the_wait, then), status, STEPSCOPE_STALL_SECONDS="0.5")
    stall = advise(jobs.stored_run(tmp_path))[0]
    assert (stall.id, stall.culprit.split()[0]) == ("stall", "wait_for_lock")
    assert stall.seconds >= 0.5
    assert ("is over" in stall.evidence, "stuck" in stall.evidence) == (is_over, not is_over)
    spans = {span["name"]: span for span in jobs.stored_spans(tmp_path)}
    assert spans["stall"]["parentSpanId"] == spans["training run"]["spanId"]
    assert ("recovered stall" in spans) == is_over


def test_a_wait_that_times_out_did_not_recover_and_a_restart_is_not_stuck(tmp_path):
    timing_out = """
    def wait_for_lock():
        with stepscope.phase("data"):
            signal.signal(signal.SIGALRM, time_out)
            signal.alarm(1)
            time.sleep(60)

    def time_out(*_):
        if any(f.id == "stall" for f in stepscope.report()._findings):
            raise TimeoutError
        signal.alarm(1)

    stall()
    """
    record(tmp_path, timing_out, 1, STEPSCOPE_STALL_SECONDS="0.5")
    assert "It ended stuck" in advise(jobs.stored_run(tmp_path))[0].evidence
    record(tmp_path, "train()")
    stall = next(f for f in advise(jobs.stored_run(tmp_path)) if f.id == "stall")
    assert "Attempt 1 ended stuck, and the job was started again" in stall.evidence
