"""A mapped Hugging Face dataset. The fault: the collate function counts words one at a time."""

import _common as common
import torch
from datasets import Dataset
from torch.utils.data import DataLoader

LIBRARY = "datasets"
FAULT = {"id": "input_bound", "culprit": "collate_word_by_word"}
ROWS, BATCH, EPOCHS, VOCABULARY = 2560, 64, 3, 256


def tokenize(rows):
    return {"ids": [[common.WORDS.index(word) for word in text.split()] for text in rows["text"]]}


def collate(rows):
    ids = torch.tensor([row["ids"] for row in rows])
    counts = torch.zeros(len(rows), VOCABULARY).scatter_add_(1, ids, torch.ones(ids.shape))
    return counts, torch.tensor([row["label"] for row in rows])


def collate_word_by_word(rows):
    counts = torch.zeros(len(rows), VOCABULARY)
    for position, row in enumerate(rows):
        for word in row["ids"]:
            counts[position] += torch.nn.functional.one_hot(torch.tensor(word), VOCABULARY)
    return counts, torch.tensor([row["label"] for row in rows])


torch.set_num_threads(1)
texts = Dataset.from_list([{"text": common.sentence(48), "label": i % 10} for i in range(ROWS)])
loader = DataLoader(
    texts.map(tokenize, batched=True, remove_columns="text"),
    BATCH,
    shuffle=True,
    collate_fn=collate_word_by_word if common.FAULTY else collate,
)
model = common.mlp(VOCABULARY, layers=6)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

with common.timed_loop():
    for _ in range(EPOCHS):
        for counts, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(counts), labels).backward()
            optimizer.step()
common.finish(EPOCHS * ROWS // BATCH)
