"""For tests that also run on releases which lack what they use, as under `make floors`."""

from importlib.metadata import version

import pytest
from packaging.version import Version

KERAS_ON_JAX = "keras", "3.10"  # before that, Keras itself fails on JAX 0.6
KERAS_FETCHES_IN_PYTHON = "keras", "3.16"  # on TensorFlow


def is_older(distribution, first):
    return Version(version(distribution)) < Version(first)


def since(distribution, first):
    return pytest.mark.skipif(is_older(distribution, first), reason=f"needs {distribution} {first}")
