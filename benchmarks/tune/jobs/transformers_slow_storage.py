"""The Trainer waits for each document to come from slow storage, with no workers."""

import time

import torch
import transformers
from _clock import Clock
from _torch import Options

TUNED = {"dataloader_num_workers": 6, "dataloader_persistent_workers": True, "num_threads": 1}


class Documents(torch.utils.data.Dataset):
    def __init__(self):
        self.tokens = torch.randint(1000, (300 * 8, 32))

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        time.sleep(0.003)
        return {"input_ids": self.tokens[index], "labels": index % 2}


class Tick(transformers.TrainerCallback):
    def on_step_end(self, *args, **kwargs):
        clock.tick()


options, clock = Options(loader_prefix="dataloader_"), Clock()
config = transformers.DistilBertConfig(
    vocab_size=1000, dim=128, hidden_dim=256, n_layers=1, n_heads=2
)
arguments = transformers.TrainingArguments(
    "output",
    num_train_epochs=1,
    use_cpu=True,
    report_to="none",
    save_strategy="no",
    **options.loader,
)
model = transformers.DistilBertForSequenceClassification(config)
trainer = transformers.Trainer(model, arguments, train_dataset=Documents(), callbacks=[Tick()])
options.apply_to_process()
trainer.train()
clock.report()
