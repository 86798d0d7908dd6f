import gc
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import stepscope
from stepscope.profiling import (
    INVALID_EVENT_HANDLE,
    EventType,
    Profiler,
    ScopedDelegateOperatorProfile,
    ScopedOperatorProfile,
    ScopedProfile,
    scoped_operator_profile,
)

pytestmark = pytest.mark.usefixtures("stepscope_capture")


def started(*arguments, **options):
    profiler = Profiler(*arguments, **options)
    profiler.start_profiling()
    return profiler


def tags(profiler):
    return [event.tag for event in profiler.get_profile_events()]


def run_parent(profiler):
    @ScopedProfile(profiler, "Child")
    def child():
        with ScopedProfile(profiler, "Sleep"):
            time.sleep(0.01)

    with ScopedProfile(profiler, "Parent"):
        child()
        child()


def test_events_come_in_begin_order_and_spans_nest(stepscope_capture):
    before_us = time.time() * 1e6
    run_parent(profiler := started())
    profiler.stop_profiling()
    assert tags(profiler) == ["Parent", "Child", "Sleep", "Child", "Sleep"]
    parent, child, sleep, sibling, _ = profiler.get_profile_events()
    assert before_us - 1e5 < parent.begin_timestamp_us < time.time() * 1e6
    assert parent.elapsed_time >= child.elapsed_time + sibling.elapsed_time
    assert child.elapsed_time >= sleep.end_timestamp_us - sleep.begin_timestamp_us >= 10_000
    assert parent.end_mem_usage >= parent.begin_mem_usage > 1e6
    assert stepscope_capture.span_tree() == [("Parent", [("Child", [("Sleep", [])])] * 2)]
    assert pickle.loads(pickle.dumps(profiler)).get_profile_events()[0] == parent


def test_a_stopped_or_missing_profiler_records_nothing(stepscope_capture):
    run_parent(profiler := Profiler())
    run_parent(None)
    with scoped_operator_profile(None, 1):
        assert profiler.begin_event("a") == INVALID_EVENT_HANDLE == 4294967294
        profiler.add_event("a", EventType.DEFAULT, 1)
    with ScopedProfile(profiler, "entered while stopped"):
        profiler.start_profiling()
    assert tags(profiler) == stepscope_capture.spans() == []
    assert stepscope_capture.value("stepscope.scope.calls") == 0


def test_each_kind_of_scope(stepscope_capture):
    profiler = started()
    with (
        scoped_operator_profile(profiler, 1),
        ScopedOperatorProfile(profiler, "CONV", 2),
        ScopedDelegateOperatorProfile(profiler, "fused", 3),
        ScopedProfile(profiler, "plain"),
        ScopedProfile(profiler, "ignored", EventType.GENERAL_RUNTIME_INSTRUMENTATION_EVENT, 4),
    ):
        events = profiler.get_profile_events()
        assert {(event.end_timestamp_us, event.elapsed_time) for event in events} == {(0, 0)}
    assert [(e.tag, e.event_type, e.event_metadata, e.end_mem_usage > 0) for e in events] == [
        ("OpInvoke", 2, 1, False),
        ("CONV", 2, 2, False),
        ("fused", 4, 3, True),
        ("plain", 1, 0, True),
    ]
    indexes = [span.attributes.get("stepscope.node.index") for span in stepscope_capture.spans()]
    assert indexes == [1, 2, 3, None]


def test_an_exit_while_stopped_leaves_the_event_open_but_ends_the_span(stepscope_capture):
    profiler = started()
    with ScopedProfile(profiler, "open"):
        profiler.stop_profiling()
    profiler.start_profiling()
    with pytest.raises(KeyError), ScopedProfile(profiler, "failing"):
        raise KeyError
    assert [bool(e.end_timestamp_us) for e in profiler.get_profile_events()] == [False, True]
    assert [span.status.is_ok for span in stepscope_capture.spans()] == [True, False]


def test_reset_stops_and_what_was_open_ends_nothing():
    profiler = started()
    with ScopedProfile(profiler, "old"):
        handle = profiler.begin_event("old too")
        profiler.reset()
        assert profiler.begin_event("stopped") == INVALID_EVENT_HANDLE
        profiler.start_profiling()
        profiler.begin_event("a")
        profiler.begin_event("b")
    profiler.end_event(handle)
    events = profiler.get_profile_events()
    assert [(event.tag, event.end_timestamp_us) for event in events] == [("a", 0), ("b", 0)]


def test_events_by_hand():
    profiler = started()
    kept, replaced, stopped = (profiler.begin_event(t, EventType.DEFAULT, 1, 2) for t in "abc")
    profiler.end_event(kept)
    profiler.end_event(replaced, 3, 0)
    profiler.add_event("d", EventType.OPERATOR_INVOKE_EVENT, 25, 7, 1)
    profiler.stop_profiling()
    profiler.end_event(stopped, 5, 6)
    events = profiler.get_profile_events()
    metadata = [(e.event_metadata, e.extra_event_metadata) for e in events]
    assert metadata == [(1, 2), (3, 0), (1, 2), (7, 1)]
    assert [bool(event.end_timestamp_us) for event in events] == [True, True, False, True]
    assert (events[3].begin_timestamp_us, events[3].elapsed_time) == (0, 25)


@pytest.mark.parametrize(
    ("capacity", "growth", "kept"), [(4, False, 4), (4, True, 8), (0, False, 0)]
)
def test_a_full_buffer(capacity, growth, kept, stepscope_capture, caplog):
    profiler = started(capacity, allow_growth=growth)
    for index in range(8):
        with ScopedProfile(profiler, str(index)):
            pass
    assert tags(profiler) == list("01234567")[:kept]
    assert profiler.dropped_events == 8 - kept
    assert stepscope_capture.value("stepscope.dropped", source="profiler") == 8 - kept
    assert len(stepscope_capture.spans()) == 8
    assert len(caplog.records) == 1


def test_ending_a_dropped_event_touches_no_other():
    profiler = started(1)
    profiler.begin_event("first")
    profiler.end_event(profiler.begin_event("dropped"))
    assert profiler.get_profile_events()[0].end_timestamp_us == 0


def test_threads_share_a_profiler_and_a_scope(stepscope_capture):
    profiler = started()
    inner = ScopedProfile(profiler, "inner")(time.sleep)
    outer = ScopedProfile(profiler, "outer")(inner)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(outer, [0.001] * 100))
    begins = [event.begin_timestamp_us for event in profiler.get_profile_events()]
    assert (len(begins), begins) == (200, sorted(begins))
    assert min(event.elapsed_time for event in profiler.get_profile_events()) >= 1000
    assert stepscope_capture.span_tree() == [("outer", [("inner", [])])] * 100


def test_a_scope_in_a_step_is_part_of_its_trace(stepscope_capture):
    with stepscope.step(), stepscope.phase("forward"), scoped_operator_profile(started(), 1):
        time.sleep(0.001)
    ((name, phases),) = stepscope_capture.span_tree()
    assert name == "train step"
    assert ("forward", [("OpInvoke", [])]) in phases


@pytest.mark.long
def test_a_million_scopes_neither_flood_nor_grow(stepscope_capture):
    profiler, began, blocks = started(), time.perf_counter(), []
    for count in (10_000, 990_000):
        for _ in range(count):
            with ScopedProfile(profiler, "hot"):
                pass
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    seconds = time.perf_counter() - began
    sent = len(stepscope_capture.spans())
    assert 2000 <= sent <= 2002 + seconds  # the burst, then one a second
    assert blocks[1] - blocks[0] < 5000 + 100 * seconds
    assert stepscope_capture.value("stepscope.dropped", source="budget") == 1_000_000 - sent
    assert stepscope_capture.value("stepscope.scope.calls", scope="hot") == 1_000_000
    assert (len(tags(profiler)), profiler.dropped_events) == (1024, 1_000_000 - 1024)


def test_bad_arguments():
    with pytest.raises(ValueError, match="capacity cannot be negative"):
        Profiler(-1)
    with pytest.raises(TypeError, match="a Profiler or None, not str"):
        ScopedProfile("tag", None)
    with pytest.raises(TypeError, match="a tag must be a string"):
        ScopedProfile(None, 1)
    with pytest.raises(TypeError):
        ScopedOperatorProfile(None, "tag", 1.5)
    for elapsed in (-1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="elapsed_us must be finite"):
            started().add_event("tag", EventType.DEFAULT, elapsed)
