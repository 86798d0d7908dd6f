"""torchdata's StatefulDataLoader. The fault: its workers start and connect anew in every epoch."""

import time

import _common as common
import torch
from torch.utils.data import TensorDataset
from torchdata.stateful_dataloader import StatefulDataLoader

LIBRARY = "torchdata"
FAULT = {"id": "worker_startup", "culprit": "connect", "advice": "persistent_workers"}
ROWS, BATCH, EPOCHS = 512, 64, 24


def connect(worker):
    time.sleep(0.25)  # stands for opening a database


torch.set_num_threads(1)
loader = StatefulDataLoader(
    TensorDataset(torch.randn(ROWS, 256), torch.randint(10, (ROWS,))),
    BATCH,
    shuffle=True,
    num_workers=2,
    worker_init_fn=connect,
    persistent_workers=not common.FAULTY,
)
model = common.mlp(256)
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

with common.timed_loop():
    for _ in range(EPOCHS):
        for inputs, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, common.FOLDER / "last.pt")
common.finish(EPOCHS * ROWS // BATCH)
