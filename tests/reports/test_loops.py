"""Several loops in one process, from their points to each kind of report."""

import dataclasses
import re

import pytest

from stepscope import _names as names
from stepscope._cli import list as list_command
from stepscope._cli import main
from stepscope._cli.sources import RunStore
from stepscope._readers.builder import RunBuilder
from stepscope._reports import comparison, data, page, text
from stepscope._run import StepTrace
from stepscope.advisor._comparison import compare
from stepscope.advisor._rules import advise
from support.runs import MODEL

MIB = 1 << 20


class Job:
    """Points as the recorder writes them, every five steps."""

    def __init__(self):
        self.builder, self.now, self.memory = RunBuilder("job"), 1.8e9, 500 * MIB

    def write(self, metric, value, loop=1, labels=(), rank=0):
        labels = (*labels, *([(names.LOOP, str(loop))] if loop != 1 else []))
        add = self.builder.add_delta if metric.kind == "counter" else self.builder.set_gauge
        add(rank, self.now, metric.name, labels, value)
        return self

    def train(self, loop, steps=200, leak=0, busy=None, rank=0, **extra):
        phases = {**MODEL, **extra}
        for _ in range(steps // 5):
            self.now += 5 * sum(phases.values())
            self.memory += 5 * leak
            self.write(names.STEPS, 5, loop, rank=rank).write(names.SAMPLES, 80, loop, rank=rank)
            for phase, seconds in phases.items():
                self.write(names.PHASE_TIME, 5 * seconds, loop, [(names.PHASE, phase)], rank)
            self.write(names.PROCESS_MEMORY, self.memory, 1, [(names.PROCESS, "main")], rank)
            if busy is not None:
                self.write(names.DEVICE_UTILIZATION, busy)
        self.now += 1
        return self

    def run(self, state="finished"):
        return self.write(names.STATE, 1, labels=[(names.TEXT, state)]).builder.build()


def as_json(run):
    return data.as_dict(run, advise(run))


def as_text(run):
    return text.render(run, advise(run)).plain


def ids(report):
    return [(finding["id"], finding["loop"]) for finding in report["findings"]]


def sweep(slow=7):
    job = Job()
    for loop in (*range(1, names.MAX_LOOPS + 1), "later"):
        job.train(loop, 50, data=0.03 * (loop == slow))
    return job.run()


def test_a_rerun_after_a_fix_has_a_verdict_of_its_own():
    run = Job().train(1, data=0.03).train(2).run()
    report = as_json(run)
    assert (report["steps"], report["samples"]) == (400, 6400)
    assert report["seconds"] == pytest.approx(10)
    assert ids(report) == [("input_bound", 1)]
    loops = [(loop["loop"], loop["steps"], ids(loop)) for loop in report["loops"]]
    assert loops == [(1, 200, [("input_bound", 1)]), (2, 200, [])]
    first, second, _, finding = as_text(run).splitlines()[3:7]
    assert re.match(r"Loop 1 +200 steps +40 ms per step +CRITICAL +Training waits", first)
    assert re.match(r"Loop 2 \(latest\) +200 steps +10 ms per step +HEALTHY", second)
    assert finding.startswith("CRITICAL  Loop 1: Training waits for its data")


def test_stray_points_make_no_loop():
    job = Job().write(names.PROCESS_CPU, 3).train(2, data=0.03)
    report = as_json(job.write(names.COMPILATIONS, 1, 3).run())
    assert ids(report) == [("input_bound", None)]
    assert [(loop["loop"], loop["findings"]) for loop in report["loops"]] == [
        (2, report["findings"])
    ]
    assert as_json(Job().write(names.PROCESS_CPU, 3).run())["loops"] == []


def test_time_that_threads_share_counts_once():
    report = as_json(Job().train(1).train(2).write(names.OVERLAP_TIME, 1.5).run())
    assert [loop["seconds"] for loop in report["loops"]] == pytest.approx([2, 2])
    assert (report["seconds"], report["phases"]["forward"]) == pytest.approx((2.5, 0.75))


def test_a_short_loop_is_never_healthy_and_never_leads():
    run = Job().train(1).train(2, 5).run()
    report = as_json(run)
    assert [ids(report), *map(ids, report["loops"])] == [[], [], [("not_enough_steps", 2)]]
    assert re.search(r"Loop 2 .*INFO  Not enough steps.*\n\nHEALTHY  Loop 1: ", as_text(run))
    short = Job().train(1, 5).train(2, 5).train(3, 5).run()
    assert ids(as_json(short)) == [("not_enough_steps", 3)]
    assert "HEALTHY" not in as_text(short)


def test_a_leak_is_blamed_on_its_loop_or_else_on_them_all():
    assert ids(as_json(Job().train(1).train(2, leak=MIB).train(3).run())) == [("memory_growth", 2)]
    job = Job()
    for loop in range(1, 13):
        job.train(loop, 50).memory += 100 * MIB
    assert ids(as_json(job.run())) == [("memory_growth", None)]
    assert "WARNING  Memory grows from loop to loop" in as_text(job.run())


def test_a_loop_sees_only_the_device_readings_of_its_own_time():
    run = Job().train(1, busy=0.99).train(2, data=0.03).train(3, busy=0.5).run()
    assert [loop.typical.device.utilization for loop in run.loops] == pytest.approx(
        [0.99, None, 0.5]
    )


def test_only_the_last_loop_has_died_for_want_of_memory():
    job = Job().train(1).write(names.OUT_OF_MEMORY_STEP, 1, 2)
    assert ids(as_json(job.run("OutOfMemoryError"))) == [("out_of_memory", 2)]


def test_a_rank_that_never_reached_a_loop_is_the_one_waited_for():
    job = Job().train(1).train(1, rank=1).train(2)
    (finding,) = advise(job.write(names.STALL_TIME, 90, 2, [(names.WAITING, "true")]).run())
    assert (finding.id, finding.loop, finding.rank) == ("stall", 2, 1)


def test_many_loops_fit_a_screen_and_the_page_has_them_all():
    run = sweep()
    shown = as_text(run)
    assert len(shown.splitlines()) <= 30
    assert max(map(len, shown.splitlines())) <= text.WIDTH
    assert re.search(r"\nLoop 7 .*CRITICAL.*\nLoop 33\+ \(latest\) .*HEALTHY", shown, re.S)
    run = dataclasses.replace(run, slowest=(StepTrace(9, 0, 1, ()), StepTrace(8, 0, 1, (), "7")))
    document = page.render(run, advise(run))
    assert document.count('<span class="number badge healthy">') == 32
    assert "Loop 7: Where the time goes" in document
    assert re.findall(r"step \d, loop \d", document) == ["step 9, loop 1", "step 8, loop 7"]


def test_list_names_the_loop_of_its_verdict():
    assert list_command._row(("sweep", sweep)).cells[-1] == "input_bound (loop 7)"


def test_compare_does_not_let_one_loops_gain_hide_anothers_loss():
    old = Job().train(1, data=0.03).train(2).train(3, 5).run()
    new = Job().train(1).train(2, other=0.005).train(3, 5).run()
    found = compare(old, new)
    assert found.certain_growth == pytest.approx(0.5)
    shown = comparison.render(old, new, found).plain
    assert "1: -75.0%; 2: +50.0%; 3: too short. What follows is about loop 2." in shown


def test_compare_gates_nothing_on_loops_that_do_not_pair_up(monkeypatch, capsys):
    runs = {"old": Job().train(1).run(), "new": Job().train(1, data=0.03).train(2).run()}
    monkeypatch.setattr(RunStore, "reader", lambda _, name: lambda: runs[name])
    assert main(["compare", "old", "new"]) == 0
    assert "old loop 1 and new loop 2. NO CHANGE" in " ".join(capsys.readouterr().out.split())
    assert main(["compare", "old", "new", "--fail-above", "5"]) == 2
    assert "as many loops in both runs, not 1 and 2" in capsys.readouterr().err
