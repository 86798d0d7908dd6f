"""Sentence Transformers' trainer. The fault: passages come from a network disk, with no workers."""

import time

import _common as common
import torch
from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

LIBRARY = "sentence-transformers"
FAULT = {"id": "input_bound", "culprit": "read_passage", "advice": "dataloader_num_workers"}
PASSAGES = {f"passage-{index}": common.sentence(14) for index in range(128)}


def read_passage(key):
    if common.FAULTY:
        time.sleep(0.09)
    return PASSAGES[key]


def with_passages(rows):
    return {"query": rows["query"], "passage": [read_passage(key) for key in rows["passage"]]}


torch.set_num_threads(1)
pairs = Dataset.from_list([{"query": common.sentence(6), "passage": key} for key in PASSAGES])
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
trainer = SentenceTransformerTrainer(
    model,
    SentenceTransformerTrainingArguments(
        str(common.FOLDER / "output"),
        per_device_train_batch_size=4,
        num_train_epochs=1,
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    ),
    train_dataset=pairs.with_transform(with_passages),
    loss=MultipleNegativesRankingLoss(model),
)
with common.timed_loop():
    trainer.train()
common.finish(trainer.state.global_step)
