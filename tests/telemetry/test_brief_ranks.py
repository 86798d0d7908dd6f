"""Ranks beyond the first export few series, and the findings stay right."""

from collections import Counter

import pytest

from stepscope import _names as names
from stepscope._cli import main
from stepscope._export.brief import MAX_SERIES, Brief, Row
from stepscope._readers.builder import RunBuilder
from stepscope._run import Histogram
from stepscope.advisor._rules.failures import stall
from stepscope.advisor._rules.memory import memory_growth
from stepscope.advisor._rules.ranks import communication, straggler
from support import jobs
from support.receiver import attributes
from support.recording import Recording

DDP = """
    import os, time
    import torch
    import torch.distributed as dist
    from stepscope import monitoring

    def decode(seconds):
        time.sleep(seconds)
        return torch.ones(4)

    class Images(torch.utils.data.Dataset):
        def __len__(self):
            return 40
        def __getitem__(self, index):
            return decode(0.03 * dist.get_rank())

    def train(rank):
        monitoring.Counter("mine", "").get_cell().increase_by(1)  # before it knows its rank
        dist.init_process_group("gloo", f"file://{os.getcwd()}/meeting", rank=rank, world_size=2)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for epoch in range(2):
            for inputs in torch.utils.data.DataLoader(Images(), num_workers=2):
                optimizer.zero_grad()
                loss = model(inputs).sum()
                loss.backward()
                optimizer.step()
                dist.all_reduce(loss.detach())
            model.eval()
            with torch.no_grad():
                for inputs in torch.utils.data.DataLoader(torch.ones(8, 4)):
                    dist.all_reduce(model(inputs))
            model.train()
            torch.save(model.state_dict(), f"{rank}.pt")
            dist.barrier()

    torch.optim.SGD([torch.ones(1)])  # its imports are slow, so they are made once
    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""


def by_labels(receiver, metric, rank):
    return {
        tuple(v for k, v in sorted(labels.items()) if k not in (names.RUN, names.RANK)): p.as_double
        + p.as_int
        for p in receiver.points(metric.name)
        if (labels := attributes(p))[names.RANK] == rank
    }


def test_a_real_rank_exports_few_series_live_and_from_the_store(tmp_path, receiver, monkeypatch):
    variables = {"STEPSCOPE_DETAIL_RANKS": "1", **receiver.variables("http/protobuf")}
    often = {"OTEL_METRIC_EXPORT_INTERVAL": "200", "GLOO_SOCKET_IFNAME": "lo"}
    command = [*jobs.OTEL_INSTRUMENT, jobs.write_script(tmp_path, DDP)]
    jobs.run(command, tmp_path, STEPSCOPE_DIR=".stepscope", **variables, **often)
    stored = jobs.stored_run(tmp_path).ranks[1]
    assert stored.durations.total == 80

    def check():
        assert len(receiver.series(1)) <= MAX_SERIES < len(receiver.series(0))
        assert by_labels(receiver, names.STEPS, 1) == {(): 80}
        phases = by_labels(receiver, names.PHASE_TIME, 1)
        assert sum(phases.values()) == pytest.approx(stored.seconds)
        assert {("evaluation",), ("checkpoint",)} <= set(phases)
        assert ("finished",) in by_labels(receiver, names.STATE, 1)
        assert set(by_labels(receiver, names.PROCESS_MEMORY, 1)) == {("main",), ("workers",)}
        assert any("decode" in key for key in by_labels(receiver, names.FUNCTION_TIME, 1))
        assert receiver.points("mine")

    check()
    receiver.requests.clear()
    monkeypatch.chdir(tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert main(["export", "--to", "otlp"]) == 0
    check()


@pytest.mark.parametrize(
    ("rank", "setting", "is_full"),
    [(3, "", True), (4, "", False), (4, "5", True), (999, "ALL", True)],
)
def test_anothers_provider_gets_the_same_choice(monkeypatch, rank, setting, is_full):
    monkeypatch.setenv("STEPSCOPE_DETAIL_RANKS", setting)
    recording = Recording()
    runtime = recording.runtime
    runtime.start()
    runtime.identity.set_rank(rank, 1000)
    runtime.metrics.counter(names.STEPS).increase_by(1)
    runtime.metrics.sampler(names.STEP_DURATION).add_traced([0.1], None)
    for name in ("/tensorflow/core/graph_runs", "stepscope.mine"):
        runtime.registry.declare(names.Definition("counter", name, "", "")).add((), 1)

    detail = {names.STEP_DURATION.name, names.WORLD_SIZE.name, "tensorflow.core.graph_runs"}
    assert set(recording.metrics()) == {names.STEPS.name, "stepscope.mine"} | (
        detail if is_full else set()
    )


def row(metric, value, *labels):
    return Row(
        metric.name, tuple(p for p in zip(metric.labels, labels, strict=False) if p[1]), value
    )


def test_the_limit_holds_over_an_eventful_life_and_no_counter_falls():
    brief, totals, seen = Brief(), Counter(), {}
    phases = [phase for phase in names.PHASES if phase not in (names.COMPUTE, names.COMPILE)]
    for age in range(1, 30):
        heavy = phases[age // 2 % len(phases)]
        for phase in phases[: 4 + age]:
            totals[names.PHASE_TIME, phase] += 3.0**age if phase == heavy else 1
        totals[names.FUNCTION_TIME, heavy, f"function{age}"] += 3.0**age
        totals.update((names.WARMUP_TIME, p) for p in phases if age == 1 and p not in names.PAUSES)
        totals.update((names.COMMUNICATION_TIME, p) for p in phases[2 : 2 + age // 4])
        rows = [row(metric, value, *labels) for (metric, *labels), value in totals.items()]
        rows += [row(names.SPIKE_TIME, 3.0**age, phase) for phase in phases[: age // 3]]
        rows += [row(names.PROCESS_MEMORY, 1, name) for name in ("main", "worker 0", "worker 1")]
        rows += [
            row(m, 1) for m in (names.STEPS, names.SAMPLES, names.WARMUP_STEPS, names.START_TIME)
        ]
        rows += [row(names.MEMORY_AVAILABLE, 1), row(names.HOST, "node")]
        rows += [row(names.OUTSIDE_TIME, 1, part) for part in (names.STARTUP, names.ENDING)]
        rows += [row(names.STATE, names.RUNNING if age < 29 else "SIGTERM")]
        if age > 25:
            rows += [row(names.STALL_TIME, 1, "data", place) for place in ("read", "lock")]
            rows += [row(names.STALL_AGE, 1), row(names.OUT_OF_MEMORY_STEP, 1)]
            found = ("input_bound", "memory_growth", "spike")
            rows += [row(names.FINDING_SEVERITY, 2, finding) for finding in found]
        for name, labels, value in brief.choose(rows):
            key = (name, labels, isinstance(value, str) and value)
            assert value >= seen.get(key, value)
            seen[key] = value

    kinds = Counter(name for name, *_ in seen)
    assert kinds.total() + 1 == MAX_SERIES  # with `target_info`
    assert (kinds[names.STALL_TIME.name], kinds[names.FINDING_SEVERITY.name]) == (2, 2)


def run_of(change, ranks=8, detail=4, exports=12):
    """Ten steps an export. `change` adds to a rank's figures, and the others wait for that."""
    builder, briefs, sent = RunBuilder("run"), [Brief() for _ in range(ranks)], {}
    totals = [Counter() for _ in range(ranks)]
    for time in range(1, exports + 1):
        added = [change(rank, time) for rank in range(ranks)]
        delays = [sum(v for k, v in new.items() if k[0] is names.PHASE_TIME) for new in added]
        for rank, total in enumerate(totals):
            wait = max(delays) - delays[rank]
            total.update(added[rank])
            total.update({(names.STEPS,): 10, (names.PHASE_TIME, "forward"): 0.4})
            total[names.PHASE_TIME, "backward"] += 0.6 + wait
            total[names.COMMUNICATION_TIME, "backward"] += wait
            rows = [row(metric, value, *labels) for (metric, *labels), value in total.items()]
            if rank < detail:
                durations = Histogram((1.0,), (10, 0), 1.0)
                builder.add_histogram(rank, time, names.STEP_DURATION.name, (), durations)
            for name, labels, value in rows if rank < detail else briefs[rank].choose(rows):
                if name in {metric.name for metric in names.METRICS if metric.kind == "gauge"}:
                    builder.set_gauge(rank, time, name, labels, value)
                else:
                    builder.add_delta(
                        rank, time, name, labels, value - sent.get((rank, name, labels), 0)
                    )
                    sent[rank, name, labels] = value
    return builder.build()


@pytest.mark.parametrize(("ranks", "late"), [(5, 4), (8, 6), (8, 1)])
def test_a_straggler_has_the_same_finding_among_brief_ranks(ranks, late):
    def change(rank, _):
        functions = {(names.FUNCTION_TIME, "other", n): s for n, s in [("log", 0.7), ("save", 0.3)]}
        return {(names.PHASE_TIME, "other"): 1.0, **functions} if rank == late else {}

    (full,), (found,) = (straggler(run_of(change, ranks, detail)) for detail in (ranks, 4))
    assert (found.rank, found.culprit, found.evidence) == (late, "log", full.evidence)
    assert found.breakdown[0][1] == pytest.approx(0.7)
    assert not list(communication(run_of(change, ranks)))


def test_a_function_that_has_been_overtaken_is_no_culprit():
    def change(rank, time):
        function = "early" if time <= 4 else "late" if time <= 9 else f"small{time}"
        new = {(names.PHASE_TIME, "other"): 1.0, (names.FUNCTION_TIME, "other", function): 1.0}
        return new if rank == 6 else {}

    (found,) = straggler(run_of(change))
    assert (found.rank, found.culprit) == (6, None)


def test_a_loader_is_blamed_by_its_workers_samples():
    def sampled(function, loader, process):
        return names.FUNCTION_TIME, "data", function, *[""] * 5, loader, "", process

    new = {(names.PHASE_TIME, "data"): 1, (names.LOADER_WAIT, "Train", "data"): 1}
    new |= {(names.LOADER_SETTING, "Train", "num_workers"): 2, sampled("train", "Train", ""): 1}
    new |= {sampled("decode", "Train", "worker 0"): 0.5, sampled("resize", "Test", "worker 0"): 3}
    (found,) = straggler(run_of(lambda rank, _: new if rank == 6 else {}))
    assert (found.rank, found.culprit) == (6, "decode")


@pytest.mark.parametrize("exports", [2, 12])
@pytest.mark.parametrize("detail", [4, 8])
def test_one_stall_is_a_stall_and_no_straggler(detail, exports):
    def change(rank, time):
        if time != 2:
            return {}
        if rank != 6:
            waiting = (names.STALL_TIME, "backward", "train", *[""] * 4, "true")
            return {(names.SPIKE_TIME, "backward"): 70, waiting: 70}
        stuck = {(names.STALL_TIME, "other", "upload"): 70, (names.SPIKE_TIME, "other"): 70}
        return {(names.PHASE_TIME, "other"): 70, **stuck}

    run = run_of(change, detail=detail, exports=exports)
    assert [(found.rank, found.culprit) for found in stall(run)] == [(6, "upload")]
    assert not list(straggler(run))


def test_a_spike_that_was_not_exported_makes_no_straggler():
    hiccup = {(names.PHASE_TIME, "other"): 20}
    assert not list(straggler(run_of(lambda rank, time: hiccup if (rank, time) == (6, 7) else {})))


def test_collecting_garbage_in_turn_makes_no_straggler_of_a_brief_rank():
    pause = {(names.PHASE_TIME, "forward"): 2, (names.GC_TIME, "forward"): 2}
    assert not list(
        straggler(run_of(lambda rank, time: pause if (time + rank) % 2 else {}, ranks=5))
    )


@pytest.mark.parametrize(
    ("leaking", "culprit"),
    [(["main"], "the training process"), (["worker 0", "worker 1"], "loader workers")],
)
def test_memory_growth_is_found_on_a_brief_rank(leaking, culprit):
    def change(rank, time):
        processes = ("main", "worker 0", "worker 1")
        grown = {name: 1e8 * (rank == 6 and name in leaking) for name in processes}
        first = {(names.MEMORY_AVAILABLE,): 1e10} if time == 1 else {}
        return first | {(names.PROCESS_MEMORY, n): b + 1e9 * (time == 1) for n, b in grown.items()}

    (full,), (found,) = (memory_growth(run_of(change, detail=detail)) for detail in (8, 4))
    assert (found.rank, found.culprit, found.severity) == (6, culprit, full.severity)
    assert (
        found.evidence.partition("At this rate")[2]
        == full.evidence.partition("At this rate")[2]
        != ""
    )
