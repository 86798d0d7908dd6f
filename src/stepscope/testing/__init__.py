"""Lets tests assert on the metrics and spans that their code records."""

import contextlib

from stepscope.testing._capture import Capture, Point, capture

__all__ = ["Capture", "Point", "capture"]

with contextlib.suppress(ImportError):  # of pytest
    from stepscope.testing._fixture import stepscope_capture

    __all__ += ["stepscope_capture"]
