"""An Optuna study with a new model in each trial. The fault: a blocking log call at every step."""

import time

import _common as common
import optuna
import torch
from torch.utils.data import DataLoader, TensorDataset

LIBRARY = "optuna"
FAULT = {"id": "host_overhead", "culprit": "log_to_tracker"}
ROWS, BATCH, EPOCHS, TRIALS = 1280, 64, 2, 4

torch.set_num_threads(1)
rows = TensorDataset(torch.randn(ROWS, 256), torch.randint(10, (ROWS,)))


def log_to_tracker(trial, loss):
    time.sleep(0.04)  # stands for a request to a tracking server


def objective(trial):
    model = common.mlp(256, layers=trial.suggest_int("layers", 3, 5))
    rate = trial.suggest_float("rate", 1e-3, 1e-1, log=True)
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9)
    for epoch in range(EPOCHS):
        for inputs, labels in DataLoader(rows, BATCH, shuffle=True):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(inputs), labels)
            loss.backward()
            optimizer.step()
            if common.FAULTY:
                log_to_tracker(trial, loss.item())
        trial.report(loss.item(), epoch)
    log_to_tracker(trial, loss.item())
    return loss.item()


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
with common.timed_loop():
    study.optimize(objective, TRIALS)
common.finish(sum(len(trial.intermediate_values) for trial in study.trials) * ROWS // BATCH)
