import json
import shutil

import pytest

from support import jobs, versions

PRELUDE = """
    import hashlib, pathlib, sys, time, torch, transformers

    transformers.set_seed(0)
    transformers.logging.disable_progress_bar()
    config = transformers.DistilBertConfig(
        vocab_size=32, dim=8, hidden_dim=8, n_layers=1, n_heads=1
    )

    class Model(transformers.DistilBertForSequenceClassification):
        pause = 0.0

        def state_dict(self, *args, **kwargs):
            time.sleep(self.pause)
            return super().state_dict(*args, **kwargs)

    def sentences(count):
        return [{"input_ids": row, "labels": 1} for row in torch.randint(32, (count * 2, 4))]

    def arguments(**options):
        if transformers.__version__ < "5":  # which saves a default that has the time in it
            options["logging_dir"] = "logs"
        return transformers.TrainingArguments(
            "saved", per_device_train_batch_size=2, report_to=[], use_cpu=True, **options
        )
"""

RESUMED = """
    class Slower(transformers.Trainer):
        def compute_loss(self, *args, **kwargs):
            time.sleep(0.01)
            return super().compute_loss(*args, **kwargs)

    def metrics(predictions):
        time.sleep(0.1)
        return {}

    Model.pause = 0.1
    for last, resumed in ((4, None), (5, "saved/checkpoint-2")):
        options = arguments(
            max_steps=last, gradient_accumulation_steps=2, save_steps=2,
            eval_strategy="steps", eval_steps=4, eval_on_start=not resumed,
        )
        trainer = Slower(
            Model(config), options, train_dataset=sentences(7), eval_dataset=sentences(1),
            compute_metrics=metrics,
        )
        trainer.remove_callback(transformers.ProgressCallback)
        trainer.train(resumed)
    print(trainer.state.global_step, trainer.callback_handler.callback_list)
    for path in sorted(pathlib.Path("saved/checkpoint-5").iterdir()):
        timed = path.name in ("trainer_state.json", "rng_state.pth")
        print(path.name, timed or hashlib.sha256(path.read_bytes()).hexdigest())
"""

CALLBACK = """
    class Histograms(transformers.TrainerCallback):
        def on_step_end(self, *args, **kwargs):
            time.sleep(0.04)

    options = arguments(num_train_epochs=1)
    trainer = transformers.Trainer(Model(config), options, train_dataset=sentences(60))
    trainer.add_callback(Histograms)
    trainer.train()
"""

OWN_LOOP = """
    Model.pause = 0.1
    model = Model(config)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.utils.data.DataLoader(sentences(3), batch_size=2):
        model(**batch).loss.backward()
        optimizer.step()
        model.save_pretrained("saved")
    assert "transformers.trainer" not in sys.modules
"""

INPUT = """
    import json, numpy, stepscope

    def seen():
        report = stepscope.report().to_dict()
        print(json.dumps([report["steps"], report["inference"], report["loops"][-1]["findings"]]))

    class Slow(list):
        def __getitem__(self, index):
            time.sleep(0.02)
            return super().__getitem__(index)

    class Tagger(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": super().forward(x).mean()}

    small = transformers.GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1)
    writer = transformers.GPT2LMHeadModel(small).eval()
    for _ in range(12):
        writer.generate(torch.ones(1, 2, dtype=int), min_new_tokens=4, max_new_tokens=4)
    seen()
    options = arguments(num_train_epochs=1, disable_tqdm=True, save_strategy="no")
    trainer = transformers.Trainer(Model(config), options, train_dataset=Slow(sentences(40)))
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.predict(sentences(44))
    seen()
    trainer.train()
    seen()
    rows = [{"x": torch.ones(2), "label_ids": numpy.ones(100_000)}] * 200
    collator = transformers.default_data_collator
    trainer = transformers.Trainer(Tagger(2, 2), options, collator, rows)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    seen()
"""


def run(folder, body, launcher=jobs.STEPSCOPE_RUN):
    script = jobs.write_script(folder, PRELUDE + body)
    variables = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    if versions.is_older("transformers", "5"):  # or PyTorch may refuse the job's own checkpoint
        variables["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"
    return jobs.run([*launcher, script], folder, **variables)


def test_steps_and_phases_follow_the_trainer_and_the_job_is_unchanged(tmp_path):
    plain = run(tmp_path, RESUMED, jobs.PLAIN)
    shutil.rmtree(tmp_path / "saved")
    measured = run(tmp_path, RESUMED)
    assert measured.stdout == plain.stdout
    assert measured.stderr.startswith(plain.stderr + "\nstepscope run")

    spans = sorted(jobs.stored_spans(tmp_path), key=lambda span: int(span["startTimeUnixNano"]))
    steps = [span for span in spans if span["name"] == "train step"]
    assert [step["attributes"]["stepscope.step"] for step in steps] == [1, 2, 3, 4, 3, 4, 5]
    inside = {span["name"] for span in spans if span.get("parentSpanId") == steps[0]["spanId"]}
    assert inside - {"other"} == {"data", "forward", "backward", "optimizer"}
    report = jobs.report(tmp_path)
    assert report["steps"] == 7
    assert report["phases"]["forward"] >= 12 * 0.01
    assert report["phases"]["evaluation"] >= 2 * 0.1
    assert report["phases"]["checkpoint"] >= 4 * 0.1


@pytest.mark.long
def test_a_slow_callback_is_named(tmp_path):
    run(tmp_path, CALLBACK)
    findings = {finding["id"]: finding for finding in jobs.report(tmp_path)["findings"]}
    assert findings["host_overhead"]["culprit"].startswith("Histograms.on_step_end (")
    assert findings["host_overhead"]["severity"] != "info"


def test_save_pretrained_is_a_checkpoint_in_a_loop_without_the_trainer(tmp_path):
    run(tmp_path, OWN_LOOP)
    report = jobs.report(tmp_path)
    assert report["steps"] == 3
    assert report["phases"]["checkpoint"] >= 3 * 0.1


def test_inference_has_steps_and_advice_on_input_is_in_the_trainers_words(tmp_path):
    lines = run(tmp_path, INPUT).stdout.splitlines()
    generating, predicting, reading, collating = map(json.loads, lines)
    assert (generating[:2], predicting[:2], reading[:2]) == ([12, True], [23, True], [40, False])
    waits = [next(f for f in seen[2] if f["id"] == "input_bound") for seen in (reading, collating)]
    assert "dataloader_num_workers" in waits[0]["action"]["settings"]
    assert waits[1]["culprit"].startswith("default_data_collator (")
