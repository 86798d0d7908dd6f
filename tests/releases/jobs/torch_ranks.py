"""Two ranks, of which the second is a straggler."""

import time

import torch
import torch.distributed as dist


def write_log():
    time.sleep(0.04)


dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for batch in torch.utils.data.DataLoader(torch.ones(240, 8), 4):
    if dist.get_rank() == 1:
        write_log()
    model(batch).sum().backward()
    optimizer.step()
dist.destroy_process_group()
