"""Advice says first what it changes, uses the user's own settings, and is worth its severity."""

import dataclasses

import pytest

from stepscope._run import Code, Cpu, FunctionTime, Loader, Work
from stepscope.advisor._rules import advise
from support.runs import MODEL, rank_of, run_of, steady

READ = Code("read", "data.py", 4)


def waiting(workers=0, on_core=0.0, maker="", code=READ, work="", fields=None, **settings):
    """The finding for 200 steps of 10 ms, each of which waits 90 ms."""
    busy = 20.0 * (settings.get("active_workers") or workers or 0.9)
    settings["num_workers"] = workers
    loader = Loader("Rows", settings, 18.0, work=Work(busy, busy * on_core, 200), maker=maker)
    sampled = FunctionTime(code, "data", 1.0, "Rows", process="worker" * bool(workers), work=work)
    rank = rank_of(steady(data=0.09), loaders=(loader,), functions=(sampled,), **fields or {})
    return next(finding for finding in advise(run_of(rank)) if finding.id == "input_bound")


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("on_core", [0.0, 1.0])
@pytest.mark.parametrize("facts", [{}, {"split": 1}, {"split": 1, "shards": 8}])
def test_a_stream_is_split_before_it_gets_workers(workers, on_core, facts):
    spare = {
        "cpu": Cpu(16, process=2 if workers else 2 + 18 * on_core, host_busy=42, host_idle=278)
    }
    finding = waiting(workers, on_core, fields=spare, stream=1, **facts)
    assert 0 <= finding.advice.index("split it among the workers") < finding.advice.index("num_w")
    assert (finding.action is None) == (not facts)
    if "shards" in facts:
        assert finding.action.settings["num_workers"] <= 8


@pytest.mark.parametrize("workers", [0, 1])
def test_too_few_shards_get_no_more_workers(workers):
    finding = waiting(workers, stream=1, split=1, shards=1)
    assert finding.action is None
    assert "has 1 shard," in finding.evidence
    assert "store the data in at least" in finding.advice


def test_workers_that_get_no_samples_are_not_called_idle():
    finding = waiting(4, stream=1, split=1, active_workers=1)
    assert "Only 1 of the 4 workers does the work" in finding.evidence
    assert (finding.culprit, finding.speedup) == (str(READ), pytest.approx(4))


@pytest.mark.parametrize(
    ("maker", "on_core", "settings"),
    [
        ("transformers", 0, ["dataloader_num_workers", "dataloader_persistent_workers"]),
        ("skorch", 0, ["iterator_train__num_workers", "iterator_train__persistent_workers"]),
        ("keras", 0, ["workers"]),
        ("keras", 1, ["workers", "use_multiprocessing"]),
    ],
)
def test_the_setting_is_the_users_own(maker, on_core, settings):
    finding = waiting(maker=maker, on_core=on_core)
    assert list(finding.action.settings) == settings
    assert f"Set {finding.action} " in finding.advice
    assert "changes the random augmentations" in finding.advice.partition("Set ")[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_tensors_in_memory_want_whole_batches(workers):
    table = Code("TensorDataset.__getitem__", "dataset.py", 1)
    finding = waiting(workers, on_core=1.0, code=table, in_memory=1, batch_size=32)
    assert finding.advice.startswith("Fetch whole batches")
    assert finding.action is None


def test_nobody_is_told_to_edit_a_librarys_collator():
    full = {"cpu": Cpu(1, process=20, host_busy=20)}
    collator = Code("default_data_collator", "data_collator.py", 72)
    finding = waiting(on_core=1.0, code=collator, work="library", fields=full)
    assert finding.advice.startswith("Give default_data_collator rows")


def test_a_dataset_is_one_culprit_and_its_library_calls_are_the_evidence():
    method = Code("Photos.__getitem__", "data.py", 9)
    spent = {"Image.convert": 0.3, "Image.rotate": 0.58, "open": 0.02, "": 0.1}

    def finding(spent):
        sampled = (
            FunctionTime(dataclasses.replace(method, callee=callee), "data", seconds)
            for callee, seconds in spent.items()
        )
        return advise(run_of(rank_of(steady(data=0.09), functions=tuple(sampled))))[0]

    plain, detailed = finding({"": 1.0}), finding(spent)
    assert (detailed.culprit, detailed.speedup) == (str(method), pytest.approx(plain.speedup))
    assert detailed.evidence == (
        f"{plain.evidence} Photos.__getitem__ spends 58% in Image.rotate, 30% in Image.convert."
    )
    transform = finding({"Blur.forward": 0.8, "Image.convert": 0.2})
    assert (transform.culprit, transform.evidence) == (f"{method}, in Blur.forward", plain.evidence)


def test_no_core_is_called_free_on_a_full_machine():
    cpu = Cpu(8, process=18.5, host_busy=38, host_idle=0)
    assert "no core is free" in waiting(on_core=1.0, fields={"cpu": cpu}).evidence


def logging(steps, share=1.0):
    functions = (
        FunctionTime(Code("log", "train.py", 3), "other", share),
        FunctionTime(Code(), "other", 1 - share),
    )
    return advise(run_of(dataclasses.replace(rank_of(steps), functions=functions)))[0]


def test_the_gain_is_that_of_the_steady_loop():
    warmup = [{**MODEL, "forward": 30.0}]
    assert logging(warmup + steady(other=0.03)).speedup == pytest.approx(4)


@pytest.mark.parametrize(
    ("other", "share", "severity"),
    [
        (0.01, 1.0, "critical"),
        (0.01, 0.4, "warning"),
        (0.002, 1.0, "warning"),
        (0.002, 0.3, "info"),
    ],
)
def test_severity_follows_the_gain(other, share, severity):
    assert logging(steady(other=other), share).severity == severity


@pytest.mark.parametrize(("in_environment", "severity"), [(0.8, "critical"), (0.2, "info")])
def test_an_agent_is_blamed_for_its_environment_but_not_for_acting(in_environment, severity):
    step, act = Code("World.step", "world.py", 9), Code("Agent.act", "agent.py", 3)
    functions = (
        FunctionTime(step, "data", in_environment, part="environment"),
        FunctionTime(act, "data", 1 - in_environment, part="rollout", work="Python loop"),
    )
    (finding,) = advise(run_of(rank_of(steady(data=0.03), functions=functions)))
    assert (finding.id, finding.severity) == ("input_bound", severity)
    assert finding.culprit == (str(step) if severity == "critical" else None)


def test_the_time_of_a_row_in_an_evaluation_is_that_of_its_own_loader():
    settings = {"num_workers": 0, "batch_size": 500, "in_memory": 1}
    loader = Loader("Held", settings, work=Work(1, 1, 100), evaluation_wait=1.0)
    findings = advise(run_of(rank_of(steady(evaluation=0.006), loaders=(loader,))))
    assert "in 20 µs each" in next(f.evidence for f in findings if f.id == "input_bound")
