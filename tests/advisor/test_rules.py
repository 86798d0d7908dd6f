"""Each rule, on constructed runs."""

import dataclasses

import pytest

from stepscope._run import (
    Code,
    Cpu,
    Device,
    FunctionTime,
    Loader,
    Rank,
    Recompilation,
    Stage,
    Stall,
    Window,
    Work,
)
from stepscope.advisor._rules import advise
from support.runs import MODEL, rank_of, run_of, steady

WARP = Code("RandomWarp.__call__", "data.py", 41)
CROP = Code("Crop.__call__", "data.py", 12)
LOG = Code("log_metrics", "train.py", 7)
MIB = 1 << 20


def findings(*ranks):
    return {finding.id: finding for finding in advise(run_of(*ranks))}


def warnings(*ranks):
    return {name: f for name, f in findings(*ranks).items() if f.severity != "info"}


def loading(wait, workers=0, on_core=1.0, work=None, **fields):
    """200 steps that each wait for a loader whose time goes mostly to one transform."""
    work = (work or wait) * 200
    loader = Loader(
        "Images", {"num_workers": workers}, wait * 200, work=Work(work, work * on_core, 200)
    )
    process = "worker" if workers else ""
    functions = tuple(
        FunctionTime(code, "data", seconds, "Images", "batches" * bool(workers), process)
        for code, seconds in ((WARP, 0.9), (CROP, 0.1))
    )
    return rank_of(steady(data=wait), loaders=(loader,), functions=functions, **fields)


def test_a_healthy_run_has_no_finding():
    assert findings(rank_of(steady(data=0.0008, other=0.0005))) == {}


def test_a_run_with_no_signal_at_all_gets_no_guess():
    assert list(findings()) == list(findings(Rank())) == ["not_enough_steps"]
    assert list(findings(rank_of(steady(9, data=1.0)))) == ["not_enough_steps"]
    assert findings(Rank(steps=100)) == {}


def test_a_loader_that_waits_gets_enough_workers_to_hide_it():
    finding = warnings(loading(0.03, on_core=0.1))["input_bound"]
    assert (finding.severity, finding.culprit) == ("critical", "RandomWarp.__call__ (data.py:41)")
    assert finding.seconds == pytest.approx(6.0)
    assert finding.advice == (
        "This changes the random augmentations. Persistent workers miss what is changed in "
        "the dataset between epochs. Set num_workers=4 and persistent_workers=True on the "
        "DataLoader."
    )
    assert finding.action.settings == {"num_workers": 4, "persistent_workers": True}
    assert finding.speedup == pytest.approx(40 / 12)  # 10 ms of model, 2 of receiving
    assert [share for _, share in finding.breakdown] == pytest.approx([0.9, 0.1])


@pytest.mark.parametrize(
    ("workers", "process", "busy", "effect"),
    [
        (0, 10, 10, "may help too"),
        (0, 10, 16, "would only compete"),
        (1, 4, 12, "may help too"),
        (1, 4, 16, "would only compete"),
    ],
)
def test_cores_that_are_idle_only_during_the_wait_are_not_denied(workers, process, busy, effect):
    cpu = Cpu(2, process=process, host_busy=busy, host_idle=16 - busy)
    slow = loading(0.03, workers, work=0.03 + 0.01 * workers, cpu=cpu)
    assert f"workers {effect}" in warnings(slow)["input_bound"].advice


@pytest.mark.parametrize(("workers", "work"), [(0, 0.03), (1, 0.04)])
def test_threads_that_spin_through_the_wait_do_not_hide_the_gain(workers, work):
    spinning = Cpu(2, process=16, host_busy=16, host_idle=0)
    rank = loading(0.03, workers, on_core=0.0, work=work, cpu=spinning)
    assert warnings(rank)["input_bound"].speedup == pytest.approx(40 / 12)


def test_a_loader_that_computes_gets_workers_only_where_a_core_is_free():
    assert "num_workers=2" in warnings(loading(0.01))["input_bound"].advice

    full = warnings(loading(0.01, cpu=Cpu(2, process=6, host_busy=6, host_idle=2)))["input_bound"]
    assert full.advice.startswith("Make RandomWarp.__call__ cheaper")
    assert full.action is None
    assert "no core is free" in full.evidence
    assert full.speedup == pytest.approx(20 / 11)


@pytest.mark.parametrize(("workers", "work"), [(0, 0.03), (1, 0.04)])
def test_threads_that_spin_through_the_wait_are_no_proof_of_full_cores(workers, work):
    half_spin = Cpu(16, process=64, host_busy=64 + 8 * workers, host_idle=64 - 8 * workers)
    finding = warnings(loading(0.03, workers, work=work, cpu=half_spin))["input_bound"]
    assert finding.evidence.endswith("hide whether a core is free.")
    assert finding.advice.startswith("Make RandomWarp.__call__ cheaper")
    assert finding.advice.endswith("may help too.")


def test_busy_workers_get_company_or_less_work():
    waiting = warnings(loading(0.02, workers=2, on_core=0.1, work=0.06))["input_bound"]
    assert waiting.advice == (
        "This changes the random augmentations. Raise num_workers from 2 to 7."
    )
    assert waiting.action.settings == {"num_workers": 7}

    cpu = Cpu(2, process=2, host_busy=12, host_idle=0)
    computing = warnings(loading(0.02, workers=2, work=0.05, cpu=cpu))["input_bound"]
    assert "More workers would not help" in computing.advice
    assert computing.speedup == pytest.approx(30 / 12)


def test_idle_workers_are_not_the_cause():
    finding = warnings(loading(0.02, workers=4, work=0.002))["input_bound"]
    assert "mostly idle" in finding.evidence
    assert (finding.speedup, finding.culprit) == (None, None)


def test_a_slow_stage_is_named_with_its_missing_parallelism_and_prefetch():
    stages = (Stage("MapDataset/_1", WARP, 4.0, 0.1, 200), Stage("BatchDataset/_2", seconds=0.1))
    rank = rank_of(steady(data=0.02), stages=stages, loaders=(Loader("Pipeline", wait=4.0),))
    finding = warnings(rank)["input_bound"]
    assert finding.culprit == "RandomWarp.__call__ (data.py:41), stage MapDataset/_1"
    assert "num_parallel_calls=3, and end the pipeline with prefetch(AUTOTUNE)." in finding.advice
    assert finding.action.settings == {"num_parallel_calls": 3, "prefetch": "AUTOTUNE"}
    assert f"The stage {finding.action.target} takes" in finding.evidence


@pytest.mark.parametrize(("cores", "hint"), [(2, True), (8, False)])
def test_more_tf_data_calls_than_cores_need_a_larger_thread_pool(cores, hint):
    stages = (Stage("tf.data::MapDataset/_1", WARP, 8.0, 0.1, 200),)
    loaders, cpu = (Loader("tf.data", wait=8.0),), Cpu(cores)
    rank = rank_of(steady(data=0.04), stages=stages, loaders=loaders, cpu=cpu)
    assert ("private_threadpool_size=" in warnings(rank)["input_bound"].advice) is hint
    assert ("private_threadpool_size" in warnings(rank)["input_bound"].action.settings) is hint


@pytest.mark.parametrize(
    ("busy", "samples", "named"), [(1.9, 0, True), (1.0, 0, False), (1.9, 200, False)]
)
def test_a_stage_that_never_rests_is_named_where_the_wait_is_unseen(busy, samples, named):
    stages = (Stage("tf.data::MapDataset/_1", WARP, busy, elements=200),)
    rank = rank_of([{"compute": 0.01}] * 200, stages=stages, samples=samples)
    assert ("input_bound" in warnings(rank)) is named


@pytest.mark.parametrize(
    ("work", "workers", "other", "named"),
    [(1.9, 0, 0, True), (3.8, 2, 0, True), (1.9, 2, 0, False), (1.9, 0, 0.01, False)],
)
def test_so_is_a_source_that_never_rests(work, workers, other, named):
    source = Loader("Images", {"num_workers": workers}, 0.01, work=Work(work, 0.0, 200))
    rank = rank_of([{"compute": 0.01, "other": other}] * 200, loaders=(source,))
    assert ("input_bound" in warnings(rank)) is named


def test_no_culprit_is_named_when_the_time_is_spread_out():
    functions = tuple(FunctionTime(Code(f"f{n}", "a.py", n), "data", 1.0) for n in range(10))
    assert warnings(rank_of(steady(data=0.01), functions=functions))["input_bound"].culprit is None


@pytest.mark.parametrize(("data", "samples"), [(0.0009, 1), (0.004, 512)])
def test_the_loaders_own_cost_on_a_tiny_step_is_no_warning(data, samples):
    tiny = [{"data": data, "forward": 0.0001, "backward": 0.0002}] * 500
    assert not warnings(rank_of(tiny, samples=500 * samples))


def test_other_processes_on_the_device_hide_no_loss():
    assert "host_overhead" in warnings(rank_of(steady(other=0.02), device=Device(utilization=1)))


@pytest.mark.parametrize("phase", ["data", "other", "checkpoint"])
def test_warmup_and_a_single_spike_are_no_steady_loss(phase):
    slow = [{**MODEL, phase: 5.0}]
    assert not warnings(rank_of(slow + steady()))
    assert not warnings(rank_of(steady(100) + slow + steady(100)))


def test_warmup_and_a_spike_are_still_mentioned():
    slow = [{**MODEL, "data": 5.0}]
    found = findings(rank_of(slow + steady(99) + slow + steady(100), spike_steps={"data": 101}))
    assert found["warmup"].seconds == pytest.approx(5.0)
    assert "Step 101" in found["spike"].evidence


def test_a_loss_that_begins_late_is_judged_by_its_present_share():
    finding = warnings(rank_of(steady(360) + steady(40, data=0.01)))["input_bound"]
    assert finding.severity == "critical"
    assert "rose from 0% to 50% at about step 360" in finding.evidence


@pytest.mark.parametrize("phase", ["data", "other"])
def test_a_late_spike_in_a_long_window_is_no_change(phase):
    def window(steps, spike=0.0):
        phases = {name: seconds * steps for name, seconds in {**MODEL, phase: 0.0005}.items()}
        return Window(0, steps, {**phases, phase: phases[phase] + spike}, {})

    usual = steady(**{phase: 0.0005})
    rank = rank_of(usual[:190] + steady(1, **{phase: 0.6}) + usual[:9])
    windows = (*[window(4)] * 46, window(9, spike=0.6), window(5), window(2))
    assert not warnings(dataclasses.replace(rank, windows=windows))


def test_a_spike_does_not_hide_a_change():
    steps = steady(100) + steady(250, data=0.01) + steady(1, data=9.0) + steady(49, data=0.01)
    assert "from 0% to 50% at about step 100" in warnings(rank_of(steps))["input_bound"].evidence


def test_a_loss_that_has_ended_is_only_told():
    finding = findings(rank_of(steady(100, data=0.05) + steady(300)))["input_bound"]
    assert (finding.severity, finding.speedup) == ("info", None)
    assert "fell" in finding.evidence


def test_a_recurring_spike_is_a_steady_loss():
    steps = (steady(99) + steady(1, other=0.5)) * 4 + steady(99)
    functions = (FunctionTime(LOG, "other", 2.0),)
    finding = warnings(rank_of(steps, functions=functions))["host_overhead"]
    assert finding.culprit == "log_metrics (train.py:7)"
    assert finding.speedup == pytest.approx(7 / 5, rel=0.01)
    assert "about step" not in finding.evidence


def test_the_models_own_arithmetic_between_the_phases_is_no_overhead():
    loss = dataclasses.replace(LOG, callee="torch.nn.functional.cross_entropy")
    assert not warnings(rank_of(steady(other=0.01), functions=(FunctionTime(loss, "other", 2),)))
    assert not warnings(rank_of([{"other": 0.01}] * 200))  # steps marked, phases not
    assert not warnings(rank_of([{"other": 0.005, "backward": 0.008}] * 200))


def test_restarted_workers_are_not_called_a_slow_loader():
    loader = Loader(
        "Images",
        {"num_workers": 2},
        wait=5.0,
        starting_wait={"data": 5.0},
        passes=10,
        starting=Work(10.0, 10.0, 20),
        work=Work(0.9, 0.9, 180),
    )
    functions = (FunctionTime(LOG, "data", 9.0, "Images", "starting", "worker"),)
    steps = (steady(1, data=0.5) + steady(19)) * 10
    ((name, finding),) = warnings(rank_of(steps, loaders=(loader,), functions=functions)).items()
    assert (name, finding.culprit) == ("worker_startup", str(LOG))
    assert finding.seconds == pytest.approx(9 * 0.495)
    assert f"persistent_workers=True on the loader of {finding.action.target}," in finding.advice
    assert finding.action.settings == {"persistent_workers": True}


def test_frequent_checkpoints():
    finding = warnings(rank_of((steady(9) + steady(1, checkpoint=0.1)) * 20))["checkpoint"]
    assert finding.speedup == pytest.approx(4 / 2.2)


@pytest.mark.parametrize(("count", "expected"), [(2, set()), (20, {"recompilation"})])
def test_recompilation_beyond_the_first_few(count, expected):
    again = (Recompilation(LOG, count, 4.0, "the size of the tensor x changed"),)
    found = warnings(rank_of(steady(compile=0.02), recompilations=again))
    assert set(found) == expected
    assert all("tensor x" in f.evidence and "Pad" in f.advice for f in found.values())


def test_waiting_for_a_core_is_told_apart_by_who_holds_it():
    strangers = warnings(rank_of(steady(), cpu=Cpu(2, 1.0, wait=1.0, host_busy=4.0)))
    assert "other programs" in strangers["cpu_saturated"].advice
    own = warnings(rank_of(steady(), cpu=Cpu(2, 4.0, wait=1.0, host_busy=4.0)))
    assert "fewer threads" in own["cpu_saturated"].advice


def test_a_leak_is_named_with_its_rate_and_its_end():
    memory = {"main": lambda step: 900 * MIB, "worker 1": lambda step: step * MIB}
    rank = rank_of(steady(400), memory, memory_available=6000 * MIB)
    finding = warnings(rank)["memory_growth"]
    assert (finding.severity, finding.culprit) == ("critical", "loader worker 1")
    assert "1 MiB per step" in finding.evidence
    assert "60 s, or 6,000 steps" in finding.evidence


@pytest.mark.parametrize(
    "used",
    [
        lambda step: min(step, 250) * MIB,
        lambda step: 1000 * MIB * (1 - 0.985**step),
        lambda step: step % 100 * MIB,
        lambda step: (step > 200) * 500 * MIB,
        lambda step: step * 10_000,
        lambda step: (400 if step < 130 else step) * MIB,
    ],
    ids=["levels-off", "allocator", "sawtooth", "one-jump", "creep", "back-after-a-dip"],
)
def test_memory_that_is_no_leak(used):
    assert not findings(rank_of(steady(400), {"main": used}, memory_available=1 << 30))


@pytest.mark.parametrize(("final", "is_leak"), [(300, True), (230, False), (50, False)])
def test_the_final_reading_tells_whether_a_few_earlier_ones_levelled_off(final, is_leak):
    read = [(60, 120), (15, 150), (18, 186), (19, 224), (22, None), (16, final)]
    windows = tuple(
        Window(time, steps, {}, {"main": used * MIB} if used else {})
        for time, (steps, used) in enumerate(read)
    )
    assert ("memory_growth" in findings(rank_of(steady(150), windows=windows))) == is_leak


def in_step(number, slow_phase=None, transfer=0.001, **fields):
    """One of four ranks whose steps all take as long, because the fast ones wait for rank 2."""
    late = 0.01 if slow_phase else 0.0
    step = {**MODEL, "backward": MODEL["backward"] + transfer}
    waiting = transfer + (0 if number == 2 else late)
    phase = slow_phase if number == 2 and slow_phase else "backward"
    step[phase] = step.get(phase, 0) + late
    functions = (FunctionTime(WARP, phase, 1.0),) if number == 2 else ()
    waited = {"backward": waiting * 197}
    return rank_of([step] * 200, number=number, communication=waited, functions=functions, **fields)


@pytest.mark.parametrize("phase", ["data", "backward", "other"])
def test_a_straggler_in_any_phase(phase):
    ((name, finding),) = warnings(*(in_step(n, phase, host=f"node{n}") for n in range(4))).items()
    assert (name, finding.rank, finding.culprit) == ("straggler", 2, str(WARP))
    assert "rank 2 on node2" in finding.evidence
    assert f"in {phase}," in finding.evidence
    assert finding.speedup == pytest.approx(21 / 11)


def test_even_ranks_give_no_finding_unless_the_transfer_is_slow():
    assert not findings(*(in_step(number) for number in range(4)))
    finding = warnings(*(in_step(number, transfer=0.01) for number in range(4)))["communication"]
    assert finding.seconds == pytest.approx(2.0)


def test_a_stall_comes_first_and_names_the_rank_that_is_not_waiting():
    ranks = [
        rank_of(steady(data=1.0), number=n, stalls=(Stall("backward", LOG, 90, waiting=True),))
        for n in range(3)
    ]
    stuck = dataclasses.replace(ranks[1], stalls=(Stall("data", WARP, 80),))
    first = advise(run_of(ranks[0], stuck, ranks[2]))[0]
    assert (first.id, first.rank, first.culprit) == ("stall", 1, str(WARP))

    assert findings(ranks[0], dataclasses.replace(ranks[1], stalls=()))["stall"].rank == 1
    assert findings(*ranks)["stall"].rank is None


def test_running_out_of_device_memory():
    rank = rank_of(steady(4), state="OutOfMemoryError", device=Device(out_of_memory_step=5))
    assert "in step 5" in warnings(rank)["out_of_memory"].evidence


@pytest.mark.parametrize(("start", "leaks"), [(200 * MIB, True), (800 * MIB, False)])
def test_a_large_processs_heap_may_spread_a_little(start, leaks):
    rank = rank_of(steady(), memory={"main": lambda step: start + step * MIB // 3})
    assert ("memory_growth" in findings(rank)) is leaks
