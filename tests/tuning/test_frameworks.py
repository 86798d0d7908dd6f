"""Dry runs and the whole command, on the real frameworks."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from stepscope._dry_run import protocol
from stepscope._run import Loader
from stepscope._tuning import samples
from stepscope._tuning.edits import edits
from stepscope._tuning.variants import Variant
from support import jobs
from support.dry_runs import dry_run, place, runner_for

WORKERS = {"num_workers": 2, "persistent_workers": True}


def told(record):
    """The last line of JSON that the job printed."""
    lines = [line for line in record.log.splitlines() if line.startswith("{")]
    assert lines, record.log
    return json.loads(lines[-1])


def new_lines(variant, record):
    return [edit.new.strip() or edit.old.strip() for edit in edits(variant, record, "cpu")]


def test_a_slow_loader_gets_a_gain_and_its_edit_and_no_checkpoint_is_written(tmp_path):
    source = """
        import time, torch, stepscope
        class Remote(torch.utils.data.Dataset):
            def __len__(self):
                return 1000
            def __getitem__(self, index):
                time.sleep(0.05)
                return torch.randn(4)
        model = torch.nn.Linear(4, 1)
        for step, x in enumerate(torch.utils.data.DataLoader(Remote(), shuffle=True), 1):
            with stepscope.step():
                model(x).sum().backward()
            if step == 34:
                torch.save(model, "last.pt")
    """
    script = jobs.write_script(tmp_path, source).read_text()
    Path("last.pt").write_text("weeks of work")
    done = jobs.cli("tune", "--budget", "45", "--format", "json", "job.py", folder=tmp_path)
    result = json.loads(done.stdout)
    best, (edit,) = result["best"], result["edits"]
    assert best in result["trials"]
    assert 1 < best["low"] < best["speedup"] < best["high"]
    workers = best["settings"]["num_workers"]
    assert f"shuffle=True, num_workers={workers}, persistent_workers=True), 1):" in edit["new"]
    assert f"{edit['file']}:{edit['line']}" == place("DataLoader")
    assert any("random augmentations" in caution for caution in result["cautions"])
    assert Path("last.pt").read_text() == "weeks of work"
    assert Path("job.py").read_text() == script
    assert sorted(os.listdir()) == ["job.py", "last.pt"]


SOURCES = """
    import random, h5py, numpy, torch, stepscope
    from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
    class Augmented(Dataset):
        epoch, own = 0, numpy.random.default_rng(0)
        def __len__(self):
            return 24
        def __getitem__(self, i):
            return {"x": torch.rand(3) + random.random() + numpy.random.rand(), "name": str(i)}
    class OwnGenerator(Augmented):
        def __getitem__(self, i):
            return self.own.random(3) + i
    class ByEpoch(Augmented):
        def __getitem__(self, i):
            return torch.tensor([i, self.epoch])
    class Split(IterableDataset):
        def __iter__(self):
            info = get_worker_info()
            yield from range(info.id, 24, info.num_workers) if info else range(24)
    class Repeated(IterableDataset):
        def __iter__(self):
            info = get_worker_info()
            yield from random.Random(info and info.id + info.num_workers).sample(range(900), 900)
    class Halved(IterableDataset):
        def __iter__(self):
            yield from (torch.rand(1) for _ in range(6 if get_worker_info() else 24))
    loaders = [
        DataLoader(Augmented(), 4, shuffle=True),
        DataLoader(OwnGenerator(), 4, shuffle=True, generator=torch.Generator()),
        DataLoader(ByEpoch(), 4),
        DataLoader(Split(), 4),
        DataLoader(Repeated(), 32),
        DataLoader(Halved(), 4),
    ]
    for epoch in range(9):
        ByEpoch.epoch = epoch
        with stepscope.step():
            for loader in loaders:
                list(zip(range(12), loader))
        if epoch:
            h5py.File("features.hdf5", "w")
"""


def test_other_samples_are_told_from_other_augmentations_and_another_order():
    kinds = ("Augmented", "OwnGenerator", "ByEpoch", "Split", "Repeated", "Halved")
    with runner_for(SOURCES) as runner:
        targets = {kind: place(f"DataLoader({kind}(") for kind in kinds}
        original = dry_run(runner)
        variant = dry_run(runner, dict.fromkeys(targets.values(), WORKERS))

    def only(target, record):
        counts = {key: n for key, n in record.epoch_samples.items() if key[0] == target}
        return replace(record, batches={target: record.batches[target]}, epoch_samples=counts)

    found = {
        kind: samples.difference(*(only(target, run) for run in (original, original, variant)))[:20]
        for kind, target in targets.items()
    }
    assert found == {
        "Augmented": "",
        "OwnGenerator": "The same indices giv",
        "ByEpoch": "The same indices giv",
        "Split": "",
        "Repeated": "Samples are repeated",
        "Halved": "An epoch has 12 samp",
    }
    assert (len(variant.steps), os.listdir()) == (2, ["job.py"])
    assert samples.is_repeatable(original, variant, targets["Augmented"])
    assert (protocol.RANDOM, "") in variant.facts
    assert {t for fact, t in original.facts if fact == protocol.UNSPLIT} == {targets["Halved"]}


def test_the_process_the_model_and_the_optimizer_are_overridden():
    source = """
        import copy, gc, io, json, pickle, torch
        torch.set_num_threads(8)
        torch.autograd.set_detect_anomaly(True)
        graphs, compile = [], torch.compile
        def backend(graph, _):  # Inductor would take half a minute
            graphs.append(graph)
            return graph
        torch.compile = lambda function: compile(function, backend=backend)
        model = torch.nn.Conv2d(3, 4, 3)
        model.register_forward_hook(lambda _, __, output: seen.update(dtype=str(output.dtype)))
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        for step in range(1, 99):
            seen = {}
            (output := model(torch.rand(2, 3, 8, 8))).square().mean().backward()
            optimizer.step()
            torch.save(pickle.dumps(model.weight), io.BytesIO())
            seen["on"] = [
                torch.get_num_threads() == 1, not torch.is_anomaly_enabled(),
                gc.get_freeze_count() > 10_000, torch.get_float32_matmul_precision() == "high",
                bool(optimizer.defaults["fused"]), not model.weight.is_contiguous(),
                bool(graphs),
            ]
            print(json.dumps(seen), flush=True)
            if step == 6:
                with open("model.tmp", "wb") as file:
                    torch.save(model.state_dict(), file)
    """
    variant = Variant.together(
        [
            Variant.of("process", num_threads=1, detect_anomaly=False, gc_freeze=True, tf32=True),
            Variant.of("optimizer", fused=True),
            Variant.of("model", autocast="bfloat16", channels_last=True, compile=True),
        ]
    )
    with runner_for(source) as runner:
        survey, changed = dry_run(runner, is_survey=True), dry_run(runner, variant.overrides)
    assert told(survey) == {"dtype": "torch.float32", "on": [False] * 7}
    assert told(changed) == {"dtype": "torch.bfloat16", "on": [True] * 7}
    assert (len(changed.steps), os.listdir()) == (6, ["job.py"])
    assert 0 < samples.loss_shift(survey, changed) < 0.05
    assert new_lines(variant, survey) == [
        "torch.set_num_threads(1)",
        "torch.autograd.set_detect_anomaly(True)",
        "optimizer = torch.optim.AdamW(model.parameters(), foreach=None, fused=True)",
        *["(output := model(torch.rand(2, 3, 8, 8))).square().mean().backward()"] * 5,
    ]


@pytest.mark.long
def test_lightning_under_torchrun(monkeypatch):
    source = """
        import json, os, lightning, torch
        class Module(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(4, 1)
            def train_dataloader(self):
                return torch.utils.data.DataLoader(torch.rand(64, 4), 4, num_workers=0)
            def training_step(self, x):
                loader = self.trainer.train_dataloader
                sampler = type(loader.sampler).__name__
                seen = [sampler, loader.num_workers, torch.is_anomaly_enabled()]
                os.write(1, (json.dumps({"seen": seen}) + "\\n").encode())
                return self.layer(x).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        options = dict(accelerator="cpu", devices=2, logger=False, enable_progress_bar=False)
        trainer = lightning.Trainer(detect_anomaly=True, **options)
        trainer.fit(Module())
    """
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    with runner_for(source, jobs.torchrun()) as runner:
        loader = Variant.of(place("DataLoader"), Loader("Tensor"), **WORKERS)
        variant = Variant.together([loader, Variant.of("process", detect_anomaly=False)])
        record = dry_run(runner, variant.overrides, is_survey=True)
    assert told(record) == {"seen": ["DistributedSampler", 2, False]}
    assert (len(record.steps), record.ending.about_to) == (8, "write a checkpoint")
    assert os.listdir() == ["job.py"]
    assert record.targets == {"Tensor": place("DataLoader")}
    first, second = edits(variant, record, "cpu")
    assert first.new.endswith("4, num_workers=2, persistent_workers=True)")
    assert f"{second.file}:{second.line}" == place("lightning.Trainer(")
    assert second.text == "Set detect_anomaly=False on the Trainer here."


def test_the_trainer():
    source = """
        import json, torch
        from transformers import Trainer, TrainingArguments
        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 800
            def __getitem__(self, index):
                return {"x": torch.tensor([float(torch.utils.data.get_worker_info().num_workers)])}
        class Model(torch.nn.Linear):
            def forward(self, x):
                print("\\n" + json.dumps({"workers": x.max().item()}), flush=True)
                return {"loss": super().forward(x).sum()}
        arguments = TrainingArguments("out", use_cpu=True, report_to="none", save_steps=7)
        Trainer(Model(1, 1), arguments, train_dataset=Rows()).train()
    """
    variant = Variant.of("transformers", Loader("Rows", maker="transformers"), **WORKERS)
    with runner_for(source) as runner:
        record = dry_run(runner, variant.overrides, is_survey=True)
    assert told(record) == {"workers": 2}
    assert (len(record.steps), record.ending.about_to) == (7, "write a checkpoint")
    assert os.listdir() == ["job.py"]
    assert record.targets == {"Rows": "transformers"}
    (line,) = new_lines(variant, record)
    assert line.endswith("=7, dataloader_num_workers=2, dataloader_persistent_workers=True)")


def test_keras(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    source = """
        import json, keras, numpy
        class Rows(keras.utils.PyDataset):
            def __init__(self, **kwargs):
                super().__init__(workers=1, **kwargs)
            def __len__(self):
                return 6
            def __getitem__(self, index):
                return numpy.full((2, 3), index, "float32"), numpy.ones((2, 1), "float32")
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse", run_eagerly=True)
        def tell(*_):
            seen = [rows.workers, model.run_eagerly, model.jit_compile]
            print(json.dumps({"seen": seen}), flush=True)
        saving = keras.callbacks.ModelCheckpoint("m.keras")
        callbacks = [keras.callbacks.LambdaCallback(tell), saving]
        model.fit(rows := Rows(), epochs=9, verbose=0, callbacks=callbacks)
    """
    with runner_for(source) as runner:
        loader = Variant.of(place("super()"), Loader("Rows", maker="keras"), num_workers=3)
        variant = Variant.together([loader, Variant.of("model", run_eagerly=False)])
        record = dry_run(runner, variant.overrides)
        assert "Traceback" not in record.log
    assert told(record) == {"seen": [3, False, True]}
    assert (len(record.steps), os.listdir()) == (6, ["job.py"])
    assert {batch.key for batch in record.batches[place("super()")]} == set(range(6))
    assert new_lines(variant, record) == [
        "super().__init__(workers=3, **kwargs)",
        'model.compile("sgd", "mse", run_eagerly=False)',
    ]
