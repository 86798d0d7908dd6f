"""The one module that needs pytest."""

from collections.abc import Iterator

import pytest

from stepscope.testing._capture import Capture, capture


@pytest.fixture
def stepscope_capture() -> Iterator[Capture]:
    """A `capture()` around the test. Import it in `conftest.py`."""
    with capture() as captured:
        yield captured
