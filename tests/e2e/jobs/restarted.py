"""Two gloo ranks that read from a database, save after each epoch and resume from there."""

import logging
import os
import sqlite3
import sys
import time

import torch
import torch.distributed as dist
from opentelemetry import trace

EPOCHS, STEPS = 3, 20
tracer, database = trace.get_tracer("job"), sqlite3.connect(":memory:")


class Rows(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        with tracer.start_as_current_span("read row"):
            database.cursor().execute("SELECT 1")
            time.sleep(0.002)
        return torch.ones(8)


class Slow(torch.nn.Linear):
    def forward(self, batch):
        time.sleep(0.03)
        return super().forward(batch)


def wait_for_storage():
    time.sleep(4)


rank, attempt = map(int, sys.argv[1:])
rendezvous = f"file://{os.getcwd()}/restarted-{attempt}"
dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(Slow(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
done = torch.load("restarted.pt")["epochs"] if attempt > 1 else 0
training, validation = (torch.utils.data.DataLoader(Rows(count)) for count in (STEPS, 5))
for epoch in range(done + 1, EPOCHS + 1):
    for step, batch in enumerate(training, 1):
        if (attempt, rank, epoch, step) == (1, 1, 2, 11):
            sys.stdin.read()  # until it is killed
        if (attempt, rank, epoch, step) == (2, 1, 3, 11):
            wait_for_storage()
        logging.warning("epoch %d, step %d", epoch, step)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    with torch.no_grad():
        for batch in validation:
            model.module(batch)
    if rank == 0:
        torch.save({"epochs": epoch, "model": model.state_dict()}, "restarted.pt")
dist.destroy_process_group()
