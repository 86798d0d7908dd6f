import pytest

from stepscope._readers.parts import with_true_phases
from stepscope._run import Code, FunctionTime, Rank


@pytest.mark.parametrize(("sampled", "moved"), [(0.125, 0), (0.5, 0.5)])
def test_time_is_moved_by_samples_unless_they_are_strays(sampled, moved):
    code = Code("main", "job.py", 1)
    functions = (
        FunctionTime(code, "other", sampled, part="input"),
        FunctionTime(code, "other", 1 - sampled),
    )
    rank = Rank(steps=60, phases={"data": 3.0, "other": 1.0}, functions=functions)
    assert with_true_phases(rank).phases == {"data": 3 + moved, "other": 1 - moved}


def test_a_wait_for_other_ranks_is_not_moved_with_the_rest_of_its_phase():
    functions = (FunctionTime(Code("main", "job.py", 1), "other", 1.0, part="device wait"),)
    rank = Rank(steps=60, phases={"other": 8.0}, communication={"other": 6.0}, functions=functions)
    assert with_true_phases(rank).phases == {"compute": 2, "other": 6}
