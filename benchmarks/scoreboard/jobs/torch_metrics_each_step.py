"""Scikit-learn computes metrics after every step."""

from _common import Rows, Trainer, loader, timed_loop
from sklearn.metrics import classification_report

EXPECTED = {"host_overhead": "score_batch"}


def score_batch(scores, labels):
    return classification_report(labels, scores.argmax(1), zero_division=0)


trainer, batches = Trainer(), loader(Rows(300))
with timed_loop():
    for inputs, labels in batches:
        scores = trainer.step(inputs, labels)
        score_batch(scores, labels)
