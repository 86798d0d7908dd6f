"""A running mean is computed from the whole history, which each step makes longer."""

import statistics

from _common import Rows, Trainer, loader, timed_loop

EXPECTED = {"slowdown": "mean_score"}


def mean_score(history):
    return statistics.mean(history)


trainer, history = Trainer(layers=3), []
with timed_loop():
    for inputs, labels in loader(Rows(250)):
        history += trainer.step(inputs, labels)[:, :4].flatten().tolist()
        mean_score(history)
