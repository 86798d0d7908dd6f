"""A streamed Hugging Face dataset. The fault: it has one shard, so three of four workers idle."""

import time

import _common as common
import torch
from datasets import Dataset, IterableDataset
from torch.utils.data import DataLoader

LIBRARY = "datasets"
FAULT = {"id": "input_bound", "culprit": "fetch_features", "advice": "shard"}
ROWS, BATCH, WORKERS = 4096, 32, 4
SHARDS = 1 if common.FAULTY else WORKERS


def fetch_features(row):
    time.sleep(0.003)  # a remote store: four workers hide this wait, one cannot
    return {"features": torch.randn(256)}


torch.set_num_threads(1)
table = Dataset.from_dict({"label": [index % 10 for index in range(ROWS)]})
files = [str(common.FOLDER / f"{index}.parquet") for index in range(SHARDS)]
for index, file in enumerate(files):
    table.shard(SHARDS, index).to_parquet(file)
stream = IterableDataset.from_parquet(files).map(fetch_features)
loader = DataLoader(stream, BATCH, num_workers=WORKERS)
model = common.mlp(256, layers=6)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

with common.timed_loop():
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["features"]), batch["label"]).backward()
        optimizer.step()
common.finish(ROWS // BATCH)
