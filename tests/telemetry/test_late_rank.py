from stepscope import monitoring
from stepscope._metrics.registry import REGISTRY, Changes


def test_gauges_are_given_again_under_a_new_rank_but_totals_are_not(stepscope_capture):
    monitoring.Counter("/late_rank/rows", "").get_cell().increase_by(3)
    monitoring.StringGauge("/late_rank/host", "").get_cell().set("node-1")
    changes = Changes()

    def news(rank=0):
        points = changes.of(REGISTRY.collect(), rank)
        return {p.value for p in points if p.stream.name.startswith("late_rank.")}

    assert news() == {3, "node-1"}
    assert news() == set()
    assert news(rank=1) == {"node-1"}
