"""Accelerate with gradient accumulation. The fault: the whole state is saved at every step."""

import _common as common
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

LIBRARY = "accelerate"
FAULT = {"id": "checkpoint", "culprit": "save_checkpoint"}
SAVE_EVERY = 1 if common.FAULTY else 80

torch.set_num_threads(1)
accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
rows = TensorDataset(torch.randn(1280, 256), torch.randint(10, (1280,)))
model = common.mlp(256)
model, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), 1e-4, fused=True),
    DataLoader(rows, 16, shuffle=True),
)


def save_checkpoint():
    accelerator.save_state(common.FOLDER / "latest")


steps = 0
with common.timed_loop():
    for _ in range(2):
        for inputs, labels in loader:
            with accelerator.accumulate(model):
                accelerator.backward(torch.nn.functional.cross_entropy(model(inputs), labels))
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                steps += 1
                if steps % SAVE_EVERY == 0:
                    save_checkpoint()
common.finish(steps)
