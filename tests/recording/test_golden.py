"""Event sequences, with the metrics and the spans that they must give.

To accept a deliberate change: PYTHONPATH=tests python tests/recording/test_golden.py
"""

import json
import random
from pathlib import Path

import pytest

from support.events import events, play
from support.recording import TICK, Recording

GOLDEN = Path(__file__).with_name("golden.json")
SEQUENCES = {
    "plain": "I" + "DFB.U" * 700 + "S",
    "epochs": ("I" + "DFBU." * 90 + "S" + "i" + "df." * 9 + "s" + "C") * 4,
    "accumulation": "I" + "DFBDFBDFBU" * 200,
    "two optimizers": "I" + "DFB1FB2." * 300 + "S",
    "a critic": "I" + ("DFB1" * 3 + "dFB2") * 60,
    "no loader": ("FB1." * 70 + "ee") * 4,
    "closures": "D[FBFB]." * 200,
    "ranks": "DF(.W)U" * 300,
    "marked": "D<FB1FB1>." * 300,
    "framework": ("D{FB1}." * 150 + "$..") * 2,
}


def durations():
    """A few are far longer."""
    draw = random.Random(0).random
    while True:
        yield (1 + int(draw() * 16)) * TICK * (64 if draw() < 0.002 else 1)


def recorded(text):
    recording = Recording()
    play(recording.loop, recording.clock, events(text + "$", durations()))
    return recording.summary()


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_sequence_gives_its_metrics_and_spans(name):
    assert recorded(SEQUENCES[name]) == json.loads(GOLDEN.read_text())[name]


if __name__ == "__main__":
    golden = {name: recorded(text) for name, text in SEQUENCES.items()}
    GOLDEN.write_text(json.dumps(golden, indent=1, sort_keys=True) + "\n")
