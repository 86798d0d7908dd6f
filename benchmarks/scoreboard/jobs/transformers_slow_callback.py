"""A Trainer's callback waits for a server after each step."""

import tempfile
import time

import torch
import transformers

EXPECTED = {"host_overhead": "UploadMetrics.on_step_end"}
STEPS = 160


class Stopwatch(transformers.TrainerCallback):
    def on_train_begin(self, *args, **kwargs):
        self.started = time.perf_counter()

    def on_train_end(self, *args, **kwargs):
        self.seconds = time.perf_counter() - self.started


class UploadMetrics(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        time.sleep(0.015)


if __name__ == "__main__":
    torch.set_num_threads(1)
    transformers.set_seed(0)
    config = transformers.DistilBertConfig(
        vocab_size=1000, dim=128, hidden_dim=256, n_layers=1, n_heads=2
    )
    sentences = [{"input_ids": row, "labels": 1} for row in torch.randint(1000, (STEPS * 8, 32))]
    stopwatch = Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        transformers.Trainer(
            transformers.DistilBertForSequenceClassification(config),
            transformers.TrainingArguments(folder, num_train_epochs=1, report_to=[], use_cpu=True),
            train_dataset=sentences,
            callbacks=[stopwatch, UploadMetrics()],
        ).train()
    print(f"loop seconds: {stopwatch.seconds:.3f}")
