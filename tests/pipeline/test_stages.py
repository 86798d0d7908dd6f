import itertools
import json
import pickle
import random
import threading
import time
import traceback

import numpy as np
import pytest

import stepscope
from stepscope.instrumentation._internal import loader_for, local
from stepscope.pipeline import AUTOTUNE, Pipeline, StatsAggregator
from stepscope.testing import capture
from support import jobs


@pytest.fixture(autouse=True)
def captured():
    with capture() as opened:
        yield opened


def single(x):
    return [x]


CHAINS = {
    "map": lambda data: data.map(int),
    "parallel map": lambda data: data.map(int, 3),
    "prefetch": lambda data: data.prefetch(3),
    "automatic prefetch": lambda data: data.prefetch(AUTOTUNE),
    "interleave": lambda data: data.interleave(single),
    "parallel interleave": lambda data: data.interleave(single, 1, 2, 2),
    "map and batch": lambda data: data.map_and_batch(int, 1, 2).map(sum),
    "everything": lambda data: (
        data.prefetch(2)
        .map(int, 2)
        .interleave(lambda x: Pipeline([x]).prefetch(1), num_parallel_calls=2)
        .latency_stats("t")
        .repeat(1)
        .prefetch(2)
        .batch(1)
        .map(sum)
        .with_stats(StatsAggregator(), latency_all_edges=True)
    ),
}
each_chain = pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)


def helpers():
    return [t for t in threading.enumerate() if t.name.startswith("stepscope-pipeline")]


def assert_no_helpers():
    for helper in helpers():
        helper.join(60)
    assert not helpers()


@each_chain
def test_every_pass_keeps_the_order(chain):
    data = chain(Pipeline(range(200)))
    assert list(data) == list(data) == list(range(200))
    assert_no_helpers()


@each_chain
def test_an_error_comes_in_its_place_with_its_traceback(chain):
    def broken_source():
        yield from range(7)
        raise KeyError("eighth")

    seen = []
    with pytest.raises(KeyError, match="eighth") as caught:
        seen.extend(chain(Pipeline(broken_source)))
    assert seen == list(range(7))
    assert traceback.extract_tb(caught.tb)[-1].name == "broken_source"
    assert_no_helpers()


@each_chain
@pytest.mark.parametrize("taken", [0, 5])
def test_an_abandoned_iterator_reads_little_and_leaves_no_thread(chain, taken):
    source = itertools.count()
    elements = iter(chain(Pipeline(source)))
    assert list(itertools.islice(elements, taken)) == list(range(taken))
    time.sleep(0.05)
    del elements
    assert_no_helpers()
    assert next(source) < 30


def test_a_parallel_calls_error_waits_for_the_earlier_results():
    failed = threading.Event()

    def work(x):
        if x == 2:
            failed.set()
            raise OSError("unreadable")
        return failed.wait(60)

    seen = []
    with pytest.raises(OSError, match="unreadable"):
        seen.extend(Pipeline(range(9)).map(work, 3))
    assert seen == [True, True]


def test_closing_does_not_wait_for_a_stuck_source():
    entered, release = threading.Event(), threading.Event()
    data = Pipeline(range(9)).map(int, 2).map(lambda _: entered.set() or release.wait(60))
    elements = iter(data.prefetch(2))
    assert entered.wait(60)
    elements.close()
    assert helpers()
    release.set()
    assert_no_helpers()


@pytest.mark.parametrize("calls", [None, 1, 3])
def test_interleave_takes_blocks_in_turn(calls):
    data = Pipeline("abcde").interleave(lambda letter: letter * 6, 2, 4, calls)
    assert "".join(data) == "aaaabbbbaabbccccddddccddeeeeee"
    uneven = Pipeline(["aaa", "", "b", "cc"]).interleave(iter, 2, 1, calls)
    assert "".join(uneven) == "aabacc"


@pytest.mark.parametrize("calls", [None, 2])
def test_interleave_gives_what_came_before_an_error(calls):
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(Pipeline([0]).interleave(lambda _: (4 / x for x in (2, 1, 0)), 1, 5, calls))
    assert seen == [2, 4]


def test_batch_and_repeat():
    data = Pipeline(range(3))
    assert list(data.repeat(2).batch(4)) == [[0, 1, 2, 0], [1, 2]]
    assert list(data.batch(2, drop_remainder=True).repeat(2)) == [[0, 1], [0, 1]]
    assert list(itertools.islice(data.repeat(), 7)) == [0, 1, 2, 0, 1, 2, 0]
    assert list(data.repeat(0)) == list(Pipeline([]).repeat()) == []
    assert list(Pipeline(lambda: iter("ab")).repeat(2)) == list("abab")


def test_stop_iteration_in_a_function_is_an_error_not_the_end():
    for calls in (None, 2):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(Pipeline([iter(())]).map(next, calls))


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda _: Pipeline(3), TypeError, "iterable"),
        (lambda data: data.map(3), TypeError, "function"),
        (lambda data: data.map(str, 0), ValueError, "num_parallel_calls"),
        (lambda data: data.batch(1.5), TypeError, "batch_size"),
        (lambda data: data.prefetch(-2), ValueError, "buffer_size"),
        (lambda data: data.interleave(list, 0), ValueError, "cycle_length"),
        (lambda data: data.latency_stats(1), TypeError, "tag"),
        (lambda data: data.with_stats(None), TypeError, "StatsAggregator"),
        (lambda data: data.parse_examples("ab"), TypeError, "one string"),
        (lambda data: list(data.parse_examples(["a"])), TypeError, "mapping"),
        (lambda _: Pipeline(iter([1])).repeat(2), ValueError, "only once"),
    ],
)
def test_bad_arguments(build, error, words):
    with pytest.raises(error, match=words):
        build(Pipeline([1]))


def test_a_stage_gets_its_own_time_and_its_function(captured, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("stepscope.pipeline._nodes.perf_counter", lambda: now[0])

    def records():
        for x in range(4):
            now[0] += 1
            yield x

    def decode(x):
        now[0] += 10
        return x

    data = Pipeline(records()).map(decode).filter(bool).batch(2)
    list(data.with_stats(StatsAggregator(), "train").map(len, 2).prefetch(3))
    times = {p.labels["stepscope.stage"]: p for p in captured.points("stepscope.stage.time")}
    source, mapped = times["train::SourceDataset/_0"], times["train::MapDataset/_1"]
    assert (source.value, source.labels["code.function.name"]) == (
        pytest.approx(4, abs=0.9),
        "records",
    )
    assert (mapped.value, mapped.labels["code.function.name"]) == (40, "decode")
    assert mapped.labels["code.line.number"] == str(decode.__code__.co_firstlineno)
    made = captured.points("stepscope.stage.elements")
    assert {p.labels["stepscope.stage"][-1]: p.value for p in made} == dict(
        zip("012345", [4, 4, 3, 2, 2, 2], strict=True)
    )
    assert captured.value("stepscope.stage.cpu.time", stage="train::MapDataset/_1") > 0
    assert captured.value("stepscope.stage.setting", setting="parallelism") == 2
    assert captured.value("stepscope.stage.setting", setting="buffer") == 3


def test_the_catalog_is_fed_with_no_training_loop(captured):
    for _ in Pipeline(range(6)).map(lambda x: time.sleep(0.002) or x).batch(2):
        time.sleep(0.01)
    assert captured.value("/tensorflow/data/elements") == 3
    assert captured.value("/tensorflow/data/bytes_fetched") == 48
    busy = captured.value("/tensorflow/data/iterator_busy")
    gaps = captured.histogram("/tensorflow/data/iterator_gap")
    assert busy >= 11_990
    assert gaps.sum >= 19_990
    assert captured.value("/tensorflow/data/iterator_lifetime") == pytest.approx(
        busy + gaps.sum, abs=5
    )


@pytest.mark.parametrize("collate", [False, True])
def test_only_the_outermost_fetch_is_the_data_phase(captured, collate):
    def hidden(x):
        yield from Pipeline([x]).map(lambda x: time.sleep(0.002) or x)

    data = Pipeline(range(12)).interleave(hidden).batch(4)
    for _ in data.map(lambda batch: {"x": np.array(batch)}).prefetch(0) if collate else data:
        with stepscope.step():
            pass
    assert captured.value("stepscope.samples") == 12
    assert captured.value("stepscope.phase.time", phase="data") >= 0.023
    waits = captured.points("stepscope.loader.wait.time")
    assert len({point.labels["stepscope.loader"] for point in waits}) == 1
    assert captured.value("/tensorflow/data/elements") == 3
    assert captured.histogram("/tensorflow/data/getnext_duration").count == 3


def test_inside_another_loader_fetches_count_once(captured):
    outer = loader_for(captured, "Outer")
    local.loop.enter(outer.fetch, True)
    batch = list(Pipeline(range(4)))
    local.loop.leave((len(batch), 32))
    with stepscope.step():
        pass
    assert [p.labels["name"] for p in captured.points("/tensorflow/data/elements")] == ["Outer"]
    assert captured.value("/tensorflow/data/bytes_fetched") == 32
    assert captured.value("stepscope.stage.elements", stage="SourceDataset/_0") == 4


def test_it_pickles_and_leaves_random_alone():
    before = random.getstate()
    data = Pipeline(range(900)).map(abs, 2).latency_stats("t").prefetch()
    data = data.with_stats(StatsAggregator())
    assert list(data) == list(pickle.loads(pickle.dumps(data))) == list(range(900))
    assert random.getstate() == before


def test_in_torch_workers_and_left_open_at_exit(tmp_path):
    script = """
        import itertools, json, random, time
        import torch
        from stepscope.pipeline import Pipeline, StatsAggregator
        from stepscope_exporters._summary import Summary

        class Records(torch.utils.data.IterableDataset):
            def __init__(self):
                data = Pipeline(range(8)).map(abs, 2).latency_stats("t").prefetch(2)
                self.data = data.with_stats(StatsAggregator())

            def __iter__(self):
                return iter(self.data)

        if __name__ == "__main__":
            before, records, seen = random.getstate(), Records(), []
            unfinished = iter(records)
            next(unfinished)
            assert random.getstate() == before
            for method in ("fork", "spawn"):
                loader = torch.utils.data.DataLoader(
                    records, 4, num_workers=1, multiprocessing_context=method
                )
                seen.append([batch.tolist() for batch in loader])
            stats = StatsAggregator()
            tensors = torch.zeros(2, 3, requires_grad=True), torch.eye(2).to_sparse()
            list(Pipeline([tensors]).bytes_produced_stats("b").with_stats(stats))
            print(json.dumps([seen, Summary.FromString(stats.get_summary()).value[0].histo.sum]))
            endless = iter(Pipeline(itertools.repeat(0.01)).map(time.sleep, 2).prefetch(10**9))
            next(endless)
    """
    done = jobs.run([*jobs.PLAIN, jobs.write_script(tmp_path, script)], tmp_path)
    assert json.loads(done.stdout) == [[[[0, 1, 2, 3], [4, 5, 6, 7]]] * 2, 40]
    assert "Traceback" not in done.stderr
