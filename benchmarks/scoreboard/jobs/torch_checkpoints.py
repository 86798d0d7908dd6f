"""The model and its optimizer are saved every other step."""

import tempfile

import torch
from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"checkpoint": "save_state"}


def save_state(trainer, path):
    torch.save([trainer.model.state_dict(), trainer.optimizer.state_dict()], path)


trainer, batches = Trainer(), loader(Rows(300))
with tempfile.TemporaryDirectory() as folder, timed_loop():
    for step, batch in enumerate(batches, 1):
        trainer.step(*batch)
        if step % 2 == 0:
            save_state(trainer, f"{folder}/state.pt")
