"""The trace of a process's life."""

import pytest

from stepscope._recording import run_trace
from stepscope._recording.events import Authority, Mark
from support.events import events, play
from support.recording import Recording

EPOCH = "I" + "DFBU" * 30 + "S" + "i" + "df" * 4 + "s" + "C"
PARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


class Traced(Recording):
    def __init__(self):
        super().__init__()
        self.runtime.traces_run, self.runtime.birth.time = True, self.clock.now
        self.clock.now += 7

    def play(self, text):
        play(self.loop, self.clock, events(text))
        self.loop.aggregate()

    def finish(self, state="finished"):
        self.clock.now += 3
        self.runtime.stop(state)
        (root,) = self.named("training run")
        return root

    def named(self, name):
        return [span for span in self.spans() if span.name == name]

    def outline(self, root):
        """Each child's name, start and length in seconds."""
        return [
            (s.name, round((s.start_time - root.start_time) / 1e9), seconds(s))
            for s in self.spans()
            if s.parent and s.parent.span_id == root.context.span_id
        ]


def seconds(span):
    return round((span.end_time - span.start_time) / 1e9)


def test_the_root_covers_the_process_and_its_children_say_what_it_did():
    traced = Traced()
    traced.play(EPOCH * 2 + "$")
    root = traced.finish()
    assert traced.outline(root) == [
        ("startup", 0, 7),
        ("epoch", 7, 121),
        ("evaluation", 129, 10),
        ("checkpoint", 139, 1),
        ("epoch", 140, 121),
        ("evaluation", 262, 10),
        ("checkpoint", 272, 1),
        ("ending", 273, 3),
    ]
    assert (seconds(root), root.parent, root.status.is_ok) == (276, None, True)
    epochs = [dict(span.attributes) for span in traced.named("epoch")]
    assert [(e["stepscope.epoch"], e["stepscope.step.count"]) for e in epochs] == [(1, 30), (2, 30)]


def test_a_pass_that_is_opened_early_begins_after_the_checkpoint():
    traced = Traced()
    traced.play("I" + "DFBU" * 30 + "SIC" + "DFBU" * 30 + "SIC$")
    spans = traced.outline(traced.finish())
    assert [name for name, _, _ in spans] == ["startup", *["epoch", "checkpoint"] * 2, "ending"]
    assert spans[3] == ("epoch", 131, 120)


def test_steps_and_the_run_lead_to_each_other():
    traced = Traced()
    traced.play(("I" + "DFBU" * 12 + "S") * 2 + "$")
    root, steps = traced.finish(), traced.named("train step")
    assert {link.context.span_id for step in steps for link in step.links} == {root.context.span_id}
    linked = [[link.context.span_id for link in e.links] for e in traced.named("epoch")]
    ids = [step.context.span_id for step in steps]
    assert linked == [ids[:12], ids[12:]]
    assert all(step.parent is None for step in steps)


def test_finished_children_are_sent_while_the_job_runs():
    traced = Traced()
    traced.play(EPOCH + "IDFBU")
    sent = {span.name for span in traced.spans() if span.parent and span.attributes}
    assert sent == {"startup", "epoch", "evaluation", "checkpoint"}
    assert not traced.named("training run")


def test_a_long_evaluation_that_is_counted_in_parts_is_one_span():
    traced = Traced()
    traced.play("I" + "DFBU" * 3 + "i")
    for _ in range(4):
        traced.play("df" * 300)
        traced.loop.catch_up()
    traced.play("sDFBU$")
    assert ("evaluation", 20, 2402) in traced.outline(traced.finish())


def test_a_bad_ending_marks_the_root_and_the_ending():
    traced = Traced()
    traced.play("IDFBU")
    for span in (traced.finish("ValueError"), *traced.named("ending")):
        assert (span.status.is_ok, span.attributes["error.type"]) == (False, "ValueError")


def test_it_is_a_child_of_the_orchestrators_span(monkeypatch):
    monkeypatch.setenv("TRACEPARENT", PARENT)
    traced = Traced()
    traced.play(EPOCH + "$")
    root = traced.finish()
    assert f"00-{root.context.trace_id:032x}-{root.parent.span_id:016x}-01" == PARENT
    assert traced.named("startup")[0].context.trace_id == root.context.trace_id


@pytest.mark.parametrize(("parent", "roots"), [(PARENT[:-1] + "0", 0), ("nonsense", 1)])
def test_an_orchestrator_that_does_not_sample_or_makes_no_sense(parent, roots, monkeypatch, caplog):
    monkeypatch.setenv("TRACEPARENT", parent)
    traced = Traced()
    traced.play(EPOCH + "$")
    traced.runtime.stop()
    assert len(traced.named("training run")) == len(traced.named("epoch")) == roots
    assert {len(step.links) for step in traced.named("train step")} == {roots}
    assert ("TRACEPARENT='nonsense'" in caplog.text) == bool(roots)


@pytest.mark.parametrize(("numbers", "resumed"), [((41, 42, 43), 40), ((2, 4, 6), -1)])
def test_a_trainers_numbers_tell_where_it_resumed_only_if_they_count_steps(numbers, resumed):
    recording = Recording()
    for number in numbers:
        recording.loop.end_step(Mark(Authority.FRAMEWORK, number=number))
    assert recording.metrics()["stepscope.resumed.step"] == resumed


@pytest.mark.parametrize("uptime", [0, 1 << 30])
def test_tiny_epochs_do_not_flood_it(uptime):
    traced = Traced()
    traced.clock.now += uptime
    play(traced.loop, traced.clock, events("IDFBUS" * 1000 + "$", iter(lambda: 0.001, None)))
    root = traced.finish()
    assert len(traced.named("epoch")) == run_trace.BURST
    assert root.attributes["stepscope.left_out"] == 1000 - run_trace.BURST
