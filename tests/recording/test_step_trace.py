from types import SimpleNamespace

import pytest

from stepscope._export.record import SpanRecord
from stepscope._recording import traces
from stepscope._recording.events import MARKED


@pytest.mark.parametrize(("overhang", "under_forward"), [(0.0, True), (2e-6, True), (2e-5, False)])
def test_only_clock_skew_lets_a_span_outlast_its_phase(overhang, under_forward):
    edges = [(0.0, MARKED["forward"]), (1.0, MARKED["backward"]), (2.0, None)]
    step = SimpleNamespace(start=0.0, end=2.0, outline=[edges])
    operator = SpanRecord("aten::linear", 0.5, 1.0 + overhang)

    root = traces.build(step, {}, [operator])
    assert operator in (root.children[0] if under_forward else root).children
