"""What the jobs share. Import it first: libraries read these variables as they load."""

import contextlib
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    TOKENIZERS_PARALLELISM="false",
    TQDM_DISABLE="1",
)

FAULTY = "--fault" in sys.argv
WORDS = ["river", "stone", "green", "house", "quick", "paper", "light", "music", "table", "cloud"]

_temporary = tempfile.TemporaryDirectory()
FOLDER = Path(_temporary.name)
os.environ["HF_DATASETS_CACHE"] = str(FOLDER / "datasets")

random.seed(0)


def sentence(words):
    return " ".join(random.choices(WORDS, k=words))


def mlp(inputs, width=1024, layers=4, outputs=10):
    from torch import nn  # not at the top, so that the JAX job runs without PyTorch

    hidden = [m for _ in range(layers) for m in (nn.Linear(width, width), nn.ReLU())]
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), *hidden, nn.Linear(width, outputs))


@contextlib.contextmanager
def timed_loop():
    start = time.perf_counter()
    yield
    print(f"loop seconds: {time.perf_counter() - start:.2f}")


def finish(steps):
    print(json.dumps({"steps": int(steps)}))
