"""The rules that look inside the step and outside the loop, on constructed runs."""

from dataclasses import replace

import pytest

from stepscope._run import (
    Code,
    Cpu,
    Device,
    FunctionTime,
    GraphLoop,
    Loader,
    Model,
    Module,
    ShortCalls,
    Window,
    Work,
)
from stepscope.advisor._rules import advise
from support.runs import rank_of, run_of, steady

SCORER = Code("Scorer.forward", "model.py", 18)
REWARD = Code("reward", "train.py", 6)


def findings(*ranks):
    return {finding.id: finding for finding in advise(run_of(*ranks))}


def warnings(*ranks):
    return {name: f for name, f in findings(*ranks).items() if f.severity != "info"}


def samples(phase, code=REWARD, **seconds_by_work):
    kinds = {"loop": "Python loop", "large": "operation in a loop", "arithmetic": ""}
    return tuple(
        FunctionTime(code, phase, seconds, work=kinds.get(work, work))
        for work, seconds in seconds_by_work.items()
    )


def tree(forward, backward, kind="Scorer", **fields):
    """A model with one dear module, and the 9 ms of any other."""
    inner = Module("head", kind, forward, backward, path="Net.head", **fields)
    return (Module("", "Net", forward + 0.003, backward + 0.006, children=(inner,), path="Net"),)


def looping(nodes, depth, forward=0.02):
    """Its probed step took twice as long as the others."""
    loop = GraphLoop(SCORER, nodes, depth, forward * 2, forward * 2)
    model = Model(modules=tree(forward * 2, forward * 2), loops=(loop,))
    sampled = samples("forward", SCORER, loop=2)
    return rank_of(steady(forward=forward, backward=forward), model=model, functions=sampled)


def taking_gradients(model, **in_other):
    sampled = samples("backward", loop=3, large=1) + samples("other", **in_other)
    return rank_of(steady(backward=0.02, other=0.015), model=model, functions=sampled)


def test_an_inner_optimization_is_part_of_the_model_but_what_else_it_calls_is_not():
    assert set(warnings(taking_gradients(Model(), loop=3))) == {"python_in_step"}
    assert not warnings(taking_gradients(Model(inner_loop=1), loop=2, large=1))
    assert set(warnings(taking_gradients(Model(inner_loop=1), sklearn=3))) == {"host_overhead"}


def test_a_loop_that_calls_backward_in_each_turn_is_reported_once():
    loop = GraphLoop(replace(REWARD, line=7), 1000, 4, 0.003, 0.02)
    rank = taking_gradients(Model(modules=tree(0, 0.014), loops=(loop,)), loop=3)
    (finding,) = (found for found in advise(run_of(rank)) if found.severity != "info")
    assert "1,000 autograd nodes" in finding.evidence


def test_a_loop_whose_turns_are_independent_is_to_be_batched():
    (finding,) = warnings(looping(1000, 4)).values()
    assert (finding.id, finding.severity) == ("python_in_step", "critical")
    assert finding.culprit == "Scorer.forward (model.py:18)"
    assert 0.85 * 8 < finding.seconds < 8


@pytest.mark.parametrize("rank", [looping(1000, 300), looping(100, 4, 0.05), looping(40, 2, 0.002)])
def test_a_recurrence_large_operations_and_a_short_loop_are_no_fault(rank):
    assert (
        warnings(replace(rank, functions=rank.functions[: rank.model.loops[0].nodes // 200])) == {}
    )


@pytest.mark.parametrize("phase", ["forward", "backward", "optimizer"])
@pytest.mark.parametrize(
    ("work", "words"), [("loop", "a Python loop"), ("numpy", "calls of numpy")]
)
def test_work_that_is_not_arithmetic_is_named_in_any_of_the_models_phases(phase, work, words):
    sampled = samples(phase, **{work: 9}) + samples(phase, SCORER, arithmetic=1)
    finding = warnings(rank_of(steady(**{phase: 0.04}), functions=sampled))["python_in_step"]
    assert (finding.culprit, phase in finding.title) == ("reward (train.py:6)", True)
    assert words in finding.evidence
    assert finding.seconds == pytest.approx(0.9 * 8)


def test_a_frozen_backbone_is_healthy_even_in_a_loop_of_its_own():
    sampled = samples("forward", large=8, loop=1, arithmetic=1)
    assert warnings(rank_of(steady(forward=0.1, backward=0.001), functions=sampled)) == {}


def test_an_optimizer_may_go_through_its_tensors():
    sampled, steps = samples("optimizer", loop=1), steady(optimizer=0.012)
    assert warnings(rank_of(steps, functions=sampled, model=Model(tensors=100))) == {}
    assert warnings(rank_of(steps, functions=sampled, model=Model(tensors=4)))


def test_python_is_blamed_with_doubt_while_a_device_may_be_busy():
    rank = rank_of(steady(forward=0.04), functions=samples("forward", loop=1))
    timed, untimed = (
        warnings(replace(rank, device=Device(clock=clock)))["python_in_step"]
        for clock in ("device", "host")
    )
    assert (timed.severity, untimed.severity, untimed.speedup) == ("critical", "warning", None)
    assert "may have been busy" in untimed.evidence


def test_the_innermost_module_with_a_dear_backward_is_named_with_its_operator():
    model = Model(modules=tree(0.001, 0.05, operators=(("SelectBackward0", 0.045),)))
    finding = warnings(rank_of(steady(forward=0.004, backward=0.056), model=model))["slow_backward"]
    assert finding.culprit == "Net.head (Scorer)"
    assert "90% of that is in SelectBackward0" in finding.evidence
    assert "unbind" in finding.advice


def test_the_backward_of_activation_checkpoints_is_healthy():
    model = Model(modules=tree(0.1, 0.35))
    assert warnings(rank_of(steady(forward=0.103, backward=0.356), model=model)) == {}


def test_a_gradient_of_a_gradient_is_rightly_dear():
    model = Model(modules=tree(0.001, 0.05), higher_order=1)
    assert warnings(rank_of(steady(forward=0.004, backward=0.056), model=model)) == {}


def updating(seconds, largest=900, **fields):
    model = Model(
        trainable=1000, tensors=4, largest=(("Net.table (Embedding)", largest),), **fields
    )
    return rank_of(steady(optimizer=seconds), model=model)


def test_a_dense_update_names_the_embedding_and_says_that_results_change():
    finding = warnings(updating(0.09, not_looked_up=890))["slow_optimizer"]
    assert (finding.severity, finding.culprit) == ("critical", "Net.table (Embedding)")
    assert "sparse=True" in finding.advice
    assert "changes the results" in finding.advice


@pytest.mark.parametrize(
    ("rank", "severity"),
    [(updating(0.015), "info"), (updating(0.03, 100), "info"), (updating(0.03), "warning")],
)
def test_any_other_optimizer_must_be_slow_and_far_out_of_proportion(rank, severity):
    assert findings(rank)["slow_optimizer"].severity == severity


def growing(phase, rise, **fields):
    return rank_of([{**steady(1)[0], phase: 0.006 + rise(n)} for n in range(200)], **fields)


def test_a_growing_graph_names_its_keeper_and_nothing_else():
    model = Model(first_nodes=20, nodes=700, earlier_nodes=690, graph_keeper=str(SCORER))
    model = replace(model, modules=tree(0.001, 0.05))
    (finding,) = warnings(growing("backward", lambda n: n / 2000, model=model)).values()
    assert (finding.id, finding.culprit) == ("slowdown", str(SCORER))
    assert "from 20 nodes to 700" in finding.evidence


def test_a_function_that_keeps_getting_slower_is_reported_once():
    rank = growing("other", lambda n: n / 2000, functions=samples("other", loop=1))
    assert [(f.id, f.culprit) for f in warnings(rank).values()] == [("slowdown", str(REWARD))]


@pytest.mark.parametrize(
    "rise", [lambda n: 0.02 * (n > 100), lambda n: n / 1e5, lambda n: n % 9 / 99]
)
def test_one_change_a_slight_drift_and_noise_are_no_slowdown(rise):
    assert "slowdown" not in findings(growing("backward", rise))


@pytest.mark.parametrize(("growth", "is_slowdown"), [(1 / 4000, True), (0, False)])
@pytest.mark.parametrize("pace", [(1, 1, 1, 0.6, 1), (1, 1, 1, 1, 0.6), (1, 1, 1.7, 1.7, 1.7)])
def test_a_host_whose_speed_changes_neither_hides_a_slowdown_nor_makes_one(
    pace, growth, is_slowdown
):
    steps = [step | {"other": 0.003 + n * growth} for n, step in enumerate(steady())]
    paced = [{p: s * pace[n // 40] for p, s in step.items()} for n, step in enumerate(steps)]
    assert ("slowdown" in findings(rank_of(paced))) == is_slowdown


def in_windows(*windows):
    """Each is its steps, and its milliseconds in `data` and in `other`."""
    made = [
        Window(time, steps, {"data": data / 1000, "other": other / 1000})
        for time, (steps, data, other) in enumerate(windows)
    ]
    steps = [
        {phase: seconds / window.steps for phase, seconds in window.phases.items()}
        for window in made
        for _ in range(window.steps)
    ]
    return rank_of(steps, windows=tuple(made))


def test_a_late_spike_is_no_slowdown_though_the_steps_before_happen_to_rise():
    before = [(4, 4 * wait, 8) for wait in (60, 48, 49, 55, 56, 60, 61, 62, 62, 63)]
    assert list(warnings(in_windows(*before, (9, 308, 620), (6, 353, 11), (1, 118, 1)))) == [
        "input_bound"
    ]


@pytest.mark.parametrize(
    "waits", [(30, 10, 20, 30, 45, 60), (30, 10, 70, 20, 65, 30, 62, 45, 61, 60, 60)]
)
def test_a_few_windows_that_workers_fill_unevenly_are_no_slowdown(waits):
    assert "slowdown" not in findings(in_windows(*[(4, 4 * wait, 8) for wait in waits]))


def test_a_spike_does_not_hide_a_slowdown():
    windows = [(4, 4, 40 + 10 * n) for n in range(13)]
    windows[4] = (9, 9, 900)
    assert "slowdown" in warnings(in_windows(*windows))


def evaluating(seconds, every=20, **fields):
    steps = [
        s | {"evaluation": seconds} if n % every == 0 else s for n, s in enumerate(steady(), 1)
    ]
    return rank_of(steps, evaluations=200 // every, **fields)


def test_frequent_evaluation_is_advised_in_the_trainers_own_setting():
    sampled = samples("evaluation", replace(REWARD, callee="transformers.trainer.f"), arithmetic=1)
    finding = warnings(evaluating(0.6, functions=sampled))["evaluation"]
    assert "see less. Evaluate 10 times less often (eval_steps)" in finding.advice
    assert finding.speedup == pytest.approx(8 / 2.6)


def test_a_modest_or_a_single_evaluation_is_healthy():
    assert warnings(evaluating(0.05)) == warnings(evaluating(6, every=200)) == {}


def test_a_slow_metric_in_evaluation_is_the_culprit():
    rank = evaluating(6, every=200, functions=samples("evaluation", sklearn=1))
    assert warnings(rank)["evaluation"].advice.startswith("Make reward cheaper")


def test_evaluation_that_waits_for_its_loader_gets_workers():
    loader = Loader("Validation", {"num_workers": 0}, work=Work(5, 0.1, 100), evaluation_wait=5.5)
    sampled = (FunctionTime(REWARD, "evaluation", 1, "Validation"),)
    (finding,) = warnings(evaluating(0.6, loaders=(loader,), functions=sampled)).values()
    assert (finding.id, finding.culprit) == ("input_bound", str(REWARD))
    assert (finding.action.target, finding.seconds) == ("Validation", 5.5)


def starting(code, seconds=8.0, **fields):
    sampled = (FunctionTime(code, "startup", seconds),)
    return rank_of(steady(), outside={"startup": 10.0}, outside_functions=sampled, **fields)


def test_a_slow_start_is_named_once_however_many_loops_follow():
    rank = starting(REWARD)
    finding = warnings(rank)["slow_start"]
    assert (finding.culprit, finding.speedup) == (str(REWARD), pytest.approx(12 / 4))
    several = replace(rank, loop=None, loops=(rank, replace(rank, loop=2)))
    assert [f.id for f in advise(run_of(several))] == ["slow_start"]


@pytest.mark.parametrize(
    "rank",
    [
        starting(Code("import transformers")),
        starting(replace(REWARD, callee="some_hub.Model.from_pretrained")),
        starting(REWARD, seconds=1.5),
        starting(REWARD, state="running"),
    ],
)
def test_imports_the_model_a_short_start_and_an_unfinished_job_get_no_warning(rank):
    assert warnings(rank) == {}


def test_the_collectors_time_is_not_blamed_on_the_phase_that_it_fell_in():
    rank = rank_of(steady(data=0.02), collecting={"data": 3.9}, longest_collecting=0.1)
    (finding,) = warnings(rank).values()
    assert (finding.id, finding.action.settings) == ("garbage_collection", {"gc_freeze": True})
    called = warnings(replace(rank, functions=samples("data", gc=3)))["garbage_collection"]
    assert (called.culprit, called.action) == (f"gc.collect(), called by {REWARD}", None)


def test_one_full_collection_and_our_own_probes_are_not_the_jobs_fault():
    steps = steady()
    steps[50] = steps[90] = steps[0] | {"other": 0.8}
    rank = rank_of(steps, collecting={"other": 0.8}, longest_collecting=0.8, probing=0.8)
    assert warnings(rank) == {}


@pytest.mark.parametrize(
    "mode",
    [
        "anomaly_detection",
        "profiler",
        "run_eagerly",
        "jit_disabled",
        "launch_blocking",
        "emulated_precision",
    ],
)
def test_a_slow_mode_is_as_serious_as_the_time_that_it_affects(mode):
    model = Model(modes=frozenset([mode]))
    assert warnings(rank_of(steady(), model=model))["slow_mode"].severity == "critical"
    assert findings(rank_of(steady(data=0.1), model=model))["slow_mode"].severity == "info"


def test_an_update_outside_jit_is_not_to_be_run_less_often():
    steps, model = [{"compute": 0.001, "other": 0.01}] * 200, Model(modes={"update_outside_jit"})
    rank = rank_of(steps, model=model, functions=samples("other", arithmetic=1))
    assert [(f.id, f.culprit) for f in warnings(rank).values()] == [("slow_mode", str(REWARD))]
    assert list(warnings(replace(rank, functions=samples("other", time=1)))) == ["host_overhead"]


def test_an_eager_step_is_a_fault_only_where_the_interpreter_takes_the_time():
    rank = rank_of(steady(), model=Model(modes={"eager_step"}))
    assert warnings(replace(rank, functions=samples("backward", interpreter=1, arithmetic=9))) == {}
    assert warnings(replace(rank, functions=samples("backward", interpreter=8, arithmetic=2)))


def test_float64_is_a_fault_only_where_operations_are_large():
    assert warnings(rank_of(steady(), model=Model(precision="float64", nodes=20)))
    assert warnings(rank_of(steady(), model=Model(precision="float64", nodes=500))) == {}


@pytest.mark.parametrize(("threads", "ranks", "wanted"), [(32, 1, 8), (8, 4, 2), (8, 1, None)])
def test_threads_are_counted_over_the_ranks_of_a_host(threads, ranks, wanted):
    cpu = Cpu(cores=8, process=2, wait=0.3, host_busy=2, host_idle=0)
    rank = rank_of(steady(), cpu=cpu, model=Model(device="cpu", threads=threads))
    found = warnings(*(replace(rank, number=n) for n in range(ranks))).get("slow_mode")
    assert (found and found.action.settings["num_threads"]) == wanted


def test_slices_of_a_large_tensor_are_a_fault_even_beside_a_dear_forward():
    model = Model(modules=tree(0.03, 0.09, operators=(("SelectBackward0", 0.07),)))
    assert list(warnings(rank_of(steady(forward=0.033, backward=0.096), model=model))) == [
        "slow_backward"
    ]


def test_an_update_of_what_backward_never_reached_is_not_blamed_on_the_embedding():
    finding = warnings(updating(0.09, not_looked_up=890, not_reached=990))["slow_optimizer"]
    assert "weight decay. Leave frozen parameters out" in finding.advice


@pytest.mark.parametrize(
    ("not_updated", "ranks", "warns"), [(950, 1, True), (300, 1, False), (950, 2, False)]
)
def test_gradients_that_no_optimizer_uses(not_updated, ranks, warns):
    rank = rank_of(steady(), model=Model(trainable=1000, not_updated=not_updated))
    assert (
        "unused_gradients" in warnings(*(replace(rank, number=n) for n in range(ranks)))
    ) == warns


@pytest.mark.parametrize(
    ("lengths", "advice"),
    [
        ((512, 60, 30), "Pad each"),
        ((512, 512, 80), "Batch sequences"),
        ((512, 256, 80), "Batch sequences"),
        ((512, 500, 400), None),
        ((64, 12, 9), None),
    ],
)
def test_padding_is_a_fault_where_wide_batches_are_mostly_empty(lengths, advice):
    model = Model(**dict(zip(("width", "longest", "mean_length"), lengths, strict=True)))
    found = warnings(rank_of(steady(), model=model)).get("padding")
    assert (found and found.advice.partition(". ")[2][: len(advice or "")]) == advice


def test_evaluation_does_not_hide_padding_and_may_gain_as_much():
    model = Model(width=128, longest=47, mean_length=24)
    alone, evaluated = (
        warnings(rank_of(steps, model=model))["padding"]
        for steps in (steady(), steady(evaluation=0.003))
    )
    assert evaluated.seconds == pytest.approx(alone.seconds)
    assert evaluated.speedup >= alone.speedup


@pytest.mark.parametrize(
    ("model", "warns"),
    [(Model(unrolled=64), True), (Model(unrolled_gradients=12), True), (Model(), False)],
)
def test_a_long_compilation_is_a_fault_only_with_a_loop_in_it(model, warns):
    steps = [{"compile": 8.0}, *steady()]
    assert list(findings(rank_of(steps, model=model))) == ["unrolled_loop" if warns else "warmup"]


def test_short_calls_stand_for_the_losses_that_they_cause():
    calls = (ShortCalls(replace(REWARD, callee="predict"), 200, 9.5),)
    (finding,) = warnings(rank_of(steady(other=0.05), short_calls=calls)).values()
    assert (finding.id, finding.culprit) == ("short_calls", "reward (train.py:6), in predict")


@pytest.mark.parametrize(
    ("batch", "work", "warns"),
    [(2, "interpreter", True), (32, "interpreter", False), (2, "arithmetic", False)],
)
def test_tiny_batches_are_a_fault_where_the_frameworks_python_takes_the_time(batch, work, warns):
    steps, sampled = [{"compute": 0.002}] * 1000, samples("compute", **{work: 1})
    assert bool(warnings(rank_of(steps, samples=1000 * batch, functions=sampled))) == warns


def test_rows_that_need_no_work_are_to_be_fetched_as_whole_batches():
    loader = Loader("Rows", {"num_workers": 0, "batch_size": 4000}, wait=6)
    finding = warnings(rank_of(steady(data=0.03), samples=800_000, loaders=(loader,)))
    assert finding["input_bound"].advice.startswith("Fetch whole batches")


@pytest.mark.parametrize(("workers", "warns"), [(0, True), (2, False)])
def test_a_slow_first_batch_is_a_slow_start_unless_workers_are_starting(workers, warns):
    rank = rank_of(
        [{"data": 8.0}, *steady()],
        loaders=(Loader("Corpus", {"num_workers": workers}, 8.0),),
        outside_functions=(FunctionTime(REWARD, "first step", 8.0),),
    )
    assert list(findings(rank)) == ["slow_start" if warns else "warmup"]
