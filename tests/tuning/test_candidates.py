"""What is tried, for constructed runs."""

import shlex
from dataclasses import replace

import pytest

from stepscope._dry_run import protocol
from stepscope._dry_run.protocol import Site
from stepscope._reports import summary, text
from stepscope._run import Code, Cpu, Device, FunctionTime, Loader, Model, Rank, Run, Work
from stepscope._tuning import remarks
from stepscope._tuning.candidates import Candidates
from stepscope._tuning.record import Record
from stepscope.advisor._rules import advise

CPU = Model(device="cpu", precision="float32", threads=2)


def waiting(on_core=0.0, model=CPU, maker="", **settings):
    """30 ms for each batch, and 10 ms for each step."""
    work = Work(30, 30 * on_core, 1000)
    loader = Loader("Images", {"num_workers": 0, **settings}, wait=30, work=work, maker=maker)
    used = 20 + work.on_core
    cpu = Cpu(cores=2, process=used, host_busy=used, host_idle=80 - used)
    phases = {"data": 30, "forward": 10}
    return Run(ranks=(Rank(steps=1000, phases=phases, loaders=(loader,), cpu=cpu, model=model),))


def candidates(run, numerics=False, facts=(), target="job.py:1"):
    survey = Record(steps=[0.0] * 200, targets={"Images": target}, facts=set(facts))
    survey.sites |= {protocol.MODEL: [Site("job.py", 2)], protocol.OPTIMIZER: [Site("job.py", 3)]}
    return Candidates(run, survey, numerics)


def tried(*args, **kwargs):
    return [variant.settings for variant in candidates(*args, **kwargs).variants]


def test_a_devices_findings_are_tried_and_numerics_only_on_request():
    model = replace(CPU, device="xpu:0", nodes=500)
    loader = Loader("Images", {"num_workers": 2, "pin_memory": 0}, wait=0.1)
    copying = FunctionTime(
        Code("train", "job.py", 9), "compute", 1, part="device wait", work="copy"
    )
    rank = Rank(
        steps=1000,
        samples=8000,
        phases={"forward": 10, "backward": 20, "compute": 10},
        loaders=(loader,),
        functions=(copying,),
        model=model,
        device=Device(clock="device", starved={"forward": 10, "backward": 20}),
    )
    run = Run(ranks=(rank,))
    assert {finding.id for finding in advise(run)} == {"host_sync", "slow_copy", "small_kernels"}
    assert tried(run) == [{"pin_memory": True}]
    assert {"compile": "reduce-overhead"} in tried(run, numerics=True)


def test_a_findings_action_is_tried_and_its_report_ends_with_the_command():
    findings = advise(run := waiting())
    assert tried(run) == [findings[0].action.settings]
    assert summary.gain(findings[0]).startswith("about")
    last = text.render(run, findings, job=["my job.py", "--lr=1"]).plain.splitlines()[-1]
    assert last.endswith("stepscope tune -- 'my job.py' --lr=1")
    long = [f"--note=number {n}" for n in range(20)]
    shown = text.render(run, findings, job=long).plain.partition("Try it")[2]
    assert shlex.split(shown.replace("\\\n", "")) == ["stepscope", "tune", "--", *long]
    assert max(map(len, shown.splitlines())) <= text.WIDTH


def test_workers_that_compute_are_tried_with_fewer_threads_too():
    findings = advise(run := waiting(on_core=1))
    assert not findings[0].action
    assert "`stepscope tune` measures that" in findings[0].advice
    workers = {"num_workers": 2, "persistent_workers": True}
    assert tried(run) == [workers, {**workers, "num_threads": 1}]


@pytest.mark.parametrize("own", [{"stream": 1}, {}], ids=["itself", "made by the same line"])
def test_a_stream_that_is_not_split_gets_no_workers(own):
    found = candidates(waiting(**own), facts=[(protocol.UNSPLIT, "job.py:1")])
    assert not found.variants
    assert "Split it" in found.notes[0]


def test_a_stream_gets_no_more_workers_than_shards():
    assert tried(waiting(stream=1, split=1, shards=3))[0]["num_workers"] == 3


def test_settings_have_the_names_under_which_they_are_set():
    run = waiting(maker="transformers")
    assert "dataloader_num_workers" in tried(run, target=protocol.TRANSFORMERS)[0]
    assert "num_workers" in tried(run)[0]
    assert list(tried(waiting(maker="keras"))[0]) == ["workers"]


def test_numerics_are_tried_only_when_allowed_and_pinning_only_on_a_gpu():
    def names(*args, **kwargs):
        return {name for settings in tried(*args, **kwargs)[1:] for name in settings}

    on_gpu = waiting(model=replace(CPU, device="cuda:0"), pin_memory=0)
    assert names(waiting(pin_memory=0)) == set()
    assert names(on_gpu) == {"pin_memory"}
    assert names(waiting(), numerics=True) == {"fused", "autocast", "compile"}
    facts = [(protocol.CONVOLUTIONS, protocol.MODEL), (protocol.COMPILED, protocol.MODEL)]
    assert names(on_gpu, True, facts) == {
        "pin_memory",
        "fused",
        "autocast",
        "tf32",
        "channels_last",
    }


def test_a_queue_is_lengthened_only_for_workers_with_time_to_spare():
    assert {"prefetch_factor": 8} in tried(waiting(num_workers=4, prefetch_factor=2))
    busy = waiting(on_core=1, num_workers=1, prefetch_factor=2)
    loader = replace(busy.typical.loaders[0], work=Work(40, 40, 1000))
    assert {"prefetch_factor": 8} not in tried(
        Run(ranks=(replace(busy.typical, loaders=(loader,)),))
    )


def test_what_is_left_to_allow_numerics_is_named():
    assert candidates(waiting()).notes[0].endswith("results: fused, autocast, compile.")
    assert not candidates(waiting(), numerics=True).notes


def test_a_busy_host_is_told_and_hides_no_other_finding():
    rank = waiting(on_core=1).typical
    cpu = Cpu(cores=2, process=10, wait=32, host_busy=80)
    findings = advise(Run(ranks=(replace(rank, cpu=cpu),)))
    crowded, other = remarks.on_survey(Record(steps=[0.0] * 200), findings)
    assert "Stop the other programs" in crowded
    assert "[input_bound]" in other
