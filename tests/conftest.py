import gc
import os
import signal

import pytest

from stepscope.testing import stepscope_capture  # noqa: F401

# No test may reach an endpoint that it did not open itself.
for variable in [name for name in os.environ if name.startswith(("OTEL_", "STEPSCOPE_"))]:
    del os.environ[variable]
os.environ["STEPSCOPE_STRICT"] = "1"
# Two jobs share the cores, and OpenMP's idle threads would spin on them.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# A shell ignores SIGINT in what it starts in the background, and our jobs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def receiver():
    """An OTLP receiver on free loopback ports."""
    from support.receiver import Receiver

    with Receiver() as opened:
        yield opened


@pytest.fixture
def no_collection():
    """At the recursion limit there is no room to call the callbacks that other tests have left."""
    gc.disable()
    yield
    gc.enable()
