"""The model was converted to float64, to match NumPy's arrays."""

import torch
from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"slow_mode": "float64"}

trainer = Trainer()
trainer.model.to(torch.float64)
with timed_loop():
    for inputs, labels in loader(Rows(200)):
        trainer.step(inputs.to(torch.float64), labels)
