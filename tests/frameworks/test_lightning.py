import pytest

from support import jobs

PRELUDE = """
    import hashlib, time, torch
    from torch.utils.data import DataLoader
    import {package} as pl

    class Model(pl.LightningModule):
        pause = 0.0

        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch, index):
            time.sleep(self.pause)
            loss = self.layer(batch).square().mean()
            self.log("loss", loss, prog_bar=True)
            return loss

        def validation_step(self, batch, index):
            time.sleep(self.pause * (20 if self.trainer.sanity_checking else 5))

        def on_save_checkpoint(self, checkpoint):
            time.sleep(self.pause * 10)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    def batches(count):
        return DataLoader(torch.randn(count * 2, 4), batch_size=2, shuffle=True)

    def make_trainer(**options):
        # The default logger would import TensorFlow, which takes seconds.
        return pl.Trainer(accelerator="cpu", logger=pl.loggers.CSVLogger("."), **options)

    torch.manual_seed(0)
"""

RESUMED = """
    Model.pause = 0.01
    for epochs, resumed in ((1, None), (2, "saved/last.ckpt")):
        saver = pl.callbacks.ModelCheckpoint("saved", save_last=True, save_on_train_epoch_end=False)
        trainer = make_trainer(
            max_epochs=epochs, accumulate_grad_batches=2, callbacks=saver, enable_progress_bar=False
        )
        trainer.fit(Model(), batches(9), batches(2), ckpt_path=resumed)
    print(trainer.global_step, [type(callback).__name__ for callback in trainer.callbacks])
    print(hashlib.sha256(open("saved/last.ckpt", "rb").read()).hexdigest())
"""

MANUAL = """
    class TwoPlayers(Model):
        def __init__(self, wrapped):
            super().__init__()
            self.automatic_optimization, self.wrapped = False, wrapped

        def training_step(self, batch, index):
            for optimizer in self.optimizers(use_pl_optimizer=self.wrapped):
                self.manual_backward(self.layer(batch).square().mean())
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([weight], lr=0.01) for weight in self.parameters()]

    def generated():
        for _ in range(3):
            time.sleep(0.05)
            yield torch.randn(2, 4)

    make_trainer(max_epochs=1).fit(TwoPlayers(wrapped=True), generated())
    make_trainer(max_epochs=1).fit(TwoPlayers(wrapped=False), batches(2))

    model = Model()
    optimizer = model.configure_optimizers()
    for batch in batches(2):
        model.layer(batch).sum().backward()
        optimizer.step()
"""

CALLBACK = """
    class Histograms(pl.Callback):
        def on_before_optimizer_step(self, trainer, module, optimizer):
            time.sleep(0.04)

    make_trainer(max_epochs=1, callbacks=Histograms()).fit(Model(), batches(60))
"""

HEALTHY = """
    make_trainer(max_epochs=1, log_every_n_steps=1).fit(Model(), batches(1000), batches(2))
"""


def run(folder, body, launcher=jobs.STEPSCOPE_RUN, package="lightning.pytorch", **variables):
    script = jobs.write_script(folder, PRELUDE.format(package=package) + body)
    return jobs.run([*launcher, script], folder, OMP_NUM_THREADS="1", **variables)


def steps(folder):
    spans = [span for span in jobs.stored_spans(folder) if span["name"] == "train step"]
    return sorted(spans, key=lambda span: int(span["startTimeUnixNano"]))


def numbers(folder):
    return [span["attributes"]["stepscope.step"] for span in steps(folder)]


def test_steps_and_phases_follow_lightning_and_the_job_is_unchanged(tmp_path):
    plain = run(tmp_path, RESUMED, jobs.PLAIN)
    for written in ("saved", "lightning_logs"):
        (tmp_path / written).rename(tmp_path / f"plain {written}")
    measured = run(tmp_path, RESUMED)
    assert measured.stdout == plain.stdout
    # The SDK's `get_tracer` adds a warnings filter, after which Python repeats a warning once.
    logged = measured.stderr.partition("\nstepscope run")[0]
    assert set(logged.splitlines()) == set(plain.stderr.splitlines())

    report = jobs.report(tmp_path)
    assert report["steps"] == 10
    assert numbers(tmp_path) == list(range(1, 11))
    assert report["phases"]["forward"] >= 18 * 0.01
    assert report["phases"]["evaluation"] >= 4 * 0.05
    assert report["phases"]["checkpoint"] >= 4 * 0.1
    first = steps(tmp_path)[0]["spanId"]
    inside = {s["name"] for s in jobs.stored_spans(tmp_path) if s.get("parentSpanId") == first}
    assert inside - {"other"} == {"data", "forward", "backward", "optimizer"}


def test_manual_optimization_under_the_other_package_name(tmp_path):
    run(tmp_path, MANUAL, package="pytorch_lightning")
    # Lightning counts each optimizer, and none that it has not wrapped. Then a plain loop.
    assert numbers(tmp_path) == [2, 4, 6, 1, 2, 1, 2]
    report = jobs.report(tmp_path)
    assert [loop["steps"] for loop in report["loops"]] == [3, 2, 2]
    assert report["steps"] == 7
    assert report["phases"]["data"] >= 2 * 0.05


@pytest.mark.long
def test_a_slow_callback_inside_the_optimizer_is_named(tmp_path):
    run(tmp_path, CALLBACK)
    findings = {finding["id"]: finding for finding in jobs.report(tmp_path)["findings"]}
    assert findings["host_overhead"]["culprit"].startswith("Histograms.on_before_optimizer_step (")
    assert findings["host_overhead"]["severity"] != "info"


def test_the_progress_bar_and_the_logger_are_not_blamed(tmp_path):
    run(tmp_path, HEALTHY)
    report = jobs.report(tmp_path)
    assert report["steps"] == 1000
    assert "host_overhead" not in [finding["id"] for finding in report["findings"]]
