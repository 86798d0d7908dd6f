"""A fastai Learner and its optimizer. The fault: a callback makes histograms at every step."""

import _common as common
import numpy as np
import torch
from fastai.basics import Adam, Callback, CrossEntropyLossFlat, DataLoaders, Learner, accuracy

LIBRARY = "fastai"
FAULT = {"id": "host_overhead", "culprit": "make_histograms"}
ROWS, BATCH, EPOCHS = 2560, 64, 2


def make_histograms(model):
    tensors = [tensor for weights in model.parameters() for tensor in (weights.data, weights.grad)]
    return [np.histogram(tensor.numpy(), 64) for tensor in tensors]


class Histograms(Callback):
    def before_fit(self):
        self.history = []

    def after_step(self):
        if common.FAULTY or self.iter == 0:
            self.history.append(make_histograms(self.model))


def rows(count):
    return [(torch.randn(256), index % 10) for index in range(count)]


torch.set_num_threads(1)
learner = Learner(
    DataLoaders.from_dsets(rows(ROWS), rows(BATCH), bs=BATCH, num_workers=0),
    common.mlp(256),
    loss_func=CrossEntropyLossFlat(),
    opt_func=Adam,
    metrics=accuracy,
    cbs=Histograms(),
    path=common.FOLDER,
)
with learner.no_logging(), common.timed_loop():
    learner.fit(EPOCHS, 1e-4)
common.finish(EPOCHS * ROWS // BATCH)
