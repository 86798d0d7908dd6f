from collections import deque

import pytest

from stepscope import monitoring
from stepscope import runtime_metrics as metrics
from stepscope._runtime.current import runtime
from stepscope.runtime_metrics import ScopedCounter, TestDelta, increment_test_counter, test_counter
from stepscope.runtime_metrics._catalog import DEFINITIONS
from stepscope.runtime_metrics._iterators import IteratorTimes

# fmt: off
# A function, its arguments, and each series that one call writes: metric, labels, value.
RECORDERS = [
    ("record_tf_data_autotune", ["a"], [("data/autotune", {"name": "a"}, 1)]),
    ("record_tf_data_bytes_fetched", [7], [("data/bytes_fetched", {}, 7)]),
    ("record_tf_data_experiment", ["a"], [("data/experiment", {"name": "a"}, 1)]),
    ("record_tf_data_get_next_duration", [7], [("data/getnext_duration", {}, 7)]),
    ("record_tf_data_autotune_used_ram_budget_ratio", [0.5],
     [("data/used_vs_budget_ratio", {}, 0.5)]),
    ("record_tf_data_autotune_max_buffer_budget_ratio", [0],
     [("data/buffered_vs_budget_ratio", {}, 0)]),
    ("record_tf_data_fingerprint", ["a"], [("data/fingerprint", {"name": "a"}, 1)]),
    ("record_tf_data_iterator_busy", [7], [("data/iterator_busy", {}, 7)]),
    ("record_tf_data_iterator_lifetime", [7], [("data/iterator_lifetime", {}, 7)]),
    ("record_tf_data_iterator_gap", [7], [("data/iterator_gap", {}, 7)]),
    ("record_tf_data_optimization", ["a", 7], [("data/optimization", {"name": "a"}, 7)]),
    ("record_tf_data_filename", ["a", "f"], [("data/filename", {"name": "a", "filename": "f"}, 1)]),
    ("record_tf_data_auto_shard", ["d", metrics.AutoShardPolicy.OFF, 2, 4],
     [("data/autoshard", {"id": "d", "name": name}, value)
      for name, value in [("policy", -1), ("num_workers", 2), ("num_replicas", 4)]]),
    ("record_tf_data_auto_shard_rewrite_batch_size", [True, ["r", "r"]],
     [("data/autoshard_rewrite_batch_size/eligible", {"eligible": "true"}, 1),
      ("data/autoshard_rewrite_batch_size/reason", {"reason": "r"}, 2)]),
    ("record_tf_data_autotune_stopping_criteria", ["a"],
     [("data/autotune_stopping_criteria", {"name": "a"}, 1)]),
    ("record_parse_dense_feature", [7], [("data/dense_feature", {}, 7)]),
    ("record_parse_sparse_feature", [7], [("data/sparse_feature", {}, 7)]),
    ("record_parse_ragged_feature", [7], [("data/ragged_feature", {}, 7)]),
    ("record_tf_data_service_worker_created", [], [("data/service/workers_created", {}, 1)]),
    ("record_tf_data_service_jobs_created", [4, False],
     [("data/service/jobs_created",
       {"processing_mode": "FILE_OR_DATA", "coordinated_read": "false"}, 1)]),
    ("record_tf_data_service_client_iterators", [12, 2, "DYNAMIC", True],
     [("data/service/client_iterators",
       {"worker_uid": "12", "deployment_mode": "DEPLOYMENT_MODE_REMOTE",
        "processing_mode": "DYNAMIC", "is_coordinated_read": "true"}, 1)]),
    ("record_tf_data_service_multi_trainer_cache_query", [True],
     [("data/service/multi_trainer_cache_queries", {"cache_hit": "true"}, 1)]),
    ("record_tf_data_service_multi_trainer_cache_size_bytes", [7],
     [("data/service/multi_trainer_cache_size_bytes", {}, 7)]),
    ("record_graph_input_tensors", [7], [("core/graph_run_input_tensor_bytes", {}, 7)]),
    ("record_graph_output_tensors", [7], [("core/graph_run_output_tensor_bytes", {}, 7)]),
    ("record_tpu_xla_spmd_cores_per_replica", [8],
     [("tpu/xla_spmd_cores_per_replica", {"cores": "8"}, 1)]),
    ("update_graph_exec_time", [7],
     [("core/graph_runs", {}, 1), ("core/graph_run_time_usecs", {}, 7),
      ("core/graph_run_time_usecs_histogram", {}, 7)]),
    ("update_graph_pending_queue_length", [0],
     [("core/graph_pending_queue_length_histogram", {}, 0)]),
    ("record_unused_output", ["a"], [("core/graph_unused_outputs", {"name": "a"}, 1)]),
    ("update_graph_build_time", [7],
     [("core/graph_build_calls", {}, 1), ("core/graph_build_time_usecs", {}, 7)]),
    ("update_tf_mlir_graph_optimization_pass_state_counter", ["a", "b"],
     [("core/tf_mlir_update_graph_optimization_pass_state_counter",
       {"PassState": "a", "ProcessingState": "b"}, 1)]),
    ("update_tf_mlir_bridge_first_phase_counter", ["tpu", "v2", False, "ok"],
     [("core/tf_mlir_bridge_first_phase_count",
       {"device": "tpu", "version": "v2", "fallback": "fallback_disabled", "result": "ok"}, 1)]),
    ("update_tpu_variable_distribution_time", [7], [("tpu/variable_distribution_time", {}, 7)]),
    ("update_xla_compilation_time", [7],
     [("core/xla_compilations", {}, 1), ("core/xla_compilation_time_usecs", {}, 7)]),
    ("update_bfc_allocator_delay_time", [7], [("core/bfc_allocator_delay", {}, 7)]),
    ("update_tpu_error_counter", ["a", "b"],
     [("tpu/op_error_count", {"op": "a", "error_type": "b"}, 1)]),
    ("update_eager_client_error_counter", ["a", "b"],
     [("core/eager_client_error_count", {"error_source": "a", "error_type": "b"}, 1)]),
    ("increment_test_counter", ["a", "b"],
     [("core/test_counters", {"name": "a", "label": "b"}, 1)]),
    ("update_graph_exec_time", [0], []),
    ("update_graph_build_time", [0], []),
    ("update_tpu_variable_distribution_time", [0], []),
    ("update_xla_compilation_time", [0], []),
    ("update_bfc_allocator_delay_time", [0], []),
]
# fmt: on


def written(captured):
    captured.points("/tensorflow/data/elements")  # collects
    names = [n for n in DEFINITIONS if n[1:].replace("/", ".") in captured._metrics]
    return [
        (name.removeprefix("/tensorflow/"), labels, getattr(value, "sum", value))
        for name in names
        for labels, value in captured.points(name)
    ]


@pytest.mark.parametrize(("function", "arguments", "expected"), RECORDERS)
def test_a_recorder_writes_its_metrics_alone(stepscope_capture, function, arguments, expected):
    assert getattr(metrics, function)(*arguments) is None
    assert written(stepscope_capture) == expected


def test_every_recorder_is_in_the_table():
    recorders = {n for n in metrics.__all__ if n.startswith(("record_", "update_", "increment_"))}
    assert recorders == {row[0] for row in RECORDERS}


@pytest.mark.parametrize("name", ["bytes_consumed", "bytes_produced", "bytes_read", "elements"])
def test_a_getter_gives_the_cell(stepscope_capture, name):
    get = getattr(metrics, f"get_tf_data_{name}_counter")
    assert get("Map") is get("Map")
    get("Map").increase_by(3)
    assert written(stepscope_capture) == [(f"data/{name}", {"name": "Map"}, 3)]


def test_units_and_bounds_arrive(stepscope_capture):
    metrics.record_tf_data_get_next_duration(4)
    assert stepscope_capture.metric("tensorflow.data.getnext_duration").unit == "us"
    seen = stepscope_capture.histogram("tensorflow.data.getnext_duration")
    assert seen.explicit_bounds == (2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1e6)
    assert seen.bucket_counts[1] == 1
    ratios = DEFINITIONS["/tensorflow/data/used_vs_budget_ratio"].bounds
    assert ratios == (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2, 1.4, 1.6, 1.8, 2.0)
    for name, top in {
        "data/iterator_gap": 204800,
        "core/graph_run_input_tensor_bytes": 67108864,
        "core/graph_run_time_usecs_histogram": 524288000,
    }.items():
        assert DEFINITIONS[f"/tensorflow/{name}"].bounds[-1] == top


@pytest.mark.parametrize(
    ("function", "arguments", "error"),
    [
        ("update_graph_exec_time", [-1], ValueError),
        ("update_graph_build_time", [1.5], TypeError),
        ("record_tf_data_iterator_gap", [-1], ValueError),
        ("record_tf_data_autotune", [3], TypeError),
        ("record_tf_data_auto_shard", ["d", 1, 2, -1], ValueError),
        ("record_tf_data_service_jobs_created", ["SOMETIMES", True], ValueError),
        ("record_tf_data_auto_shard_rewrite_batch_size", [True, "reason"], TypeError),
        ("record_tf_data_auto_shard_rewrite_batch_size", [True, ["r", 3]], TypeError),
    ],
)
def test_a_bad_argument_writes_nothing(stepscope_capture, function, arguments, error):
    with pytest.raises(error):
        getattr(metrics, function)(*arguments)
    assert written(stepscope_capture) == []


def test_an_unbounded_label_overflows_visibly(stepscope_capture):
    for number in range(300):
        metrics.record_tf_data_fingerprint(f"graph {number}")
    points = stepscope_capture.points("/tensorflow/data/fingerprint")
    assert len(points) <= 101
    assert sum(point.value for point in points) == 300
    assert points[-1].labels == {"otel.metric.overflow": True}
    assert stepscope_capture.value("stepscope.dropped", item="label values") == points[-1].value


def test_the_model_gauge_is_called_at_each_collection(stepscope_capture):
    state = ["first"]
    cell = metrics.get_tf_data_model_gauge("m")
    assert stepscope_capture.points("/tensorflow/data/model") == []
    cell.set(describe := lambda: state[0])
    assert cell.value() is describe
    assert stepscope_capture.value("/tensorflow/data/model", id="m") == "first"
    state[0] = "second"
    assert stepscope_capture.value("/tensorflow/data/model", id="m") == "second"


def timings(captured):
    gaps, durations = (
        captured.histogram(f"/tensorflow/data/{name}")
        for name in ("iterator_gap", "getnext_duration")
    )
    totals = [captured.value(f"/tensorflow/data/iterator_{name}") for name in ("busy", "lifetime")]
    return pytest.approx([gaps.min, gaps.max, durations.min, durations.max, *totals])


def test_iterator_times(stepscope_capture):
    times = IteratorTimes()
    times.record([("", 1.0, 1.00003, 0)])
    times.record([("", 1.0001, 1.00015, 0)])
    assert timings(stepscope_capture) == [0, 70, 30, 50, 80, 150]
    assert stepscope_capture.points("/tensorflow/data/bytes_fetched") == []


def test_overlap_counts_once(stepscope_capture):
    IteratorTimes().record([("", 0, 50e-6, 0), ("", 10e-6, 20e-6, 0), ("", 40e-6, 70e-6, 0)])
    assert timings(stepscope_capture) == [0, 0, 10, 50, 70, 70]


def test_fetches_are_published_by_loader_unless_exempt(stepscope_capture):
    runtime().loops.fetches.exempt.add("test native")
    fetches = deque(
        [("test a", 0, 1, 5), ("test native", 1, 2, 9), ("test b", 2, 3, 0), ("test a", 3, 4, 5)]
    )
    runtime().loops.fetches.publish(fetches)
    assert not fetches
    elements = stepscope_capture.points("/tensorflow/data/elements")
    assert {p.labels["name"]: p.value for p in elements} == {"test a": 2, "test b": 1}
    assert stepscope_capture.value("/tensorflow/data/bytes_fetched") == 10
    assert timings(stepscope_capture) == [0, 2e6, 1e6, 1e6, 3e6, 5e6]


@pytest.mark.parametrize(
    ("script", "reported"),
    [
        ("10 pause 7 start 20 pause start 5 report", {"x": 35}),
        ("10 pause 7", {"x": 10}),
        ("10 pause start 5 report 7 start 1 report report", {"x": 16}),
        ("10 start 5", {"x": 15}),
        ("10 pause 7 pause report", {"x": 10}),
        ("10 pause reset 5", {"x": 5}),
        ("10 report 7 relabel 5", {"x": 10, "y": 5}),
        ("report", {}),
    ],
)
def test_scoped_counter_loses_no_time(stepscope_capture, monkeypatch, script, reported):
    now = [0]
    monkeypatch.setattr("stepscope.runtime_metrics._scoped_counter.perf_counter_ns", lambda: now[0])
    counter = metrics.get_graph_optimization_counter()
    assert counter is metrics.get_graph_optimization_counter()
    with ScopedCounter(counter, ["pass", "x"]) as watch:
        actions = {
            "pause": watch.accumulate_and_stop,
            "start": watch.start,
            "report": watch.report_and_stop,
            "reset": watch.reset,
            "relabel": lambda: watch.reset(["pass", "y"]),
        }
        for word in script.split():
            if word in actions:
                actions[word]()
            else:
                now[0] += int(word) * 1000
    points = stepscope_capture.points("/tensorflow/core/graph_optimization_usecs", kind="pass")
    assert {point.labels["name"]: point.value for point in points} == reported


def test_scoped_counter_tells_its_duration_while_it_runs(monkeypatch):
    ticks = iter([0, 10_000, 50_000, 53_000])
    monkeypatch.setattr("stepscope.runtime_metrics._scoped_counter.perf_counter_ns", ticks.__next__)
    watch = ScopedCounter(monitoring.Counter("/test/scoped_counter", ""))
    watch.accumulate_and_stop()
    assert watch.duration_micro_sec() is None
    watch.start()
    assert watch.duration_micro_sec() == 13


@pytest.mark.usefixtures("stepscope_capture")
def test_delta():
    assert test_counter("delta", "x").value() == 0
    test_counter("delta", "x").increase_by(5)
    delta = TestDelta("delta", "x")
    increment_test_counter("delta", "x")
    increment_test_counter("delta", "x")
    assert (delta.get(), delta.get()) == (2, 2)
    delta.reset()
    assert delta.get() == 0


@pytest.mark.filterwarnings("error")
def test_pytest_collects_neither_helper(request):
    nodes = {node.name: node for node in request.node.parent.collect()}
    assert "test_delta" in nodes
    assert "test_counter" not in nodes
    assert "TestDelta" not in nodes or nodes["TestDelta"].collect() == []
