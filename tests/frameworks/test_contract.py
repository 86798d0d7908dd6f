"""What every instrumentor promises, with all the others on beside it."""

import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest

from stepscope import _activation, _deferred
from support import jobs, versions

FOLDER = Path(__file__).parent / "contract"
COUNTS = ("steps", "fetches", "calls")
FRAMEWORKS = ("torch", "tensorflow", "keras", "jax", "lightning", "transformers", "ai_edge_litert")


@pytest.mark.parametrize("path", jobs.cases(FOLDER.glob("[!_]*.py"), "keras_jax", "keras_torch"))
def test_an_instrumentor_keeps_the_contract(path, tmp_path):
    if path.stem == "keras_jax" and versions.is_older(*versions.KERAS_ON_JAX):
        pytest.skip("needs {} {}".format(*versions.KERAS_ON_JAX))
    with mock.patch.dict("os.environ"):
        job = runpy.run_path(str(path))
    if path.stem == "keras_tensorflow" and versions.is_older(*versions.KERAS_FETCHES_IN_PYTHON):
        job["FETCHES"] = 0
    if path.stem == "keras_jax" and versions.is_older("keras", "3.16"):
        job["FETCHES"] += 1  # it looks at one batch even if the model is built
    jobs.run([sys.executable, FOLDER / "_trials.py", path], tmp_path)
    seen = json.loads((tmp_path / "seen.json").read_text())
    losses, disguises = seen.pop("losses"), seen.pop("disguises")
    assert len(disguises) >= len(job["PATCHED"])
    assert {name: probes for name, probes in disguises.items() if probes} == {}

    for name, trial in (seen | losses).items():
        assert trial["same"], name
        assert trial["left"] == [0, []], name
    for trial in (seen["once"], seen["twice"]):
        assert trial["patched"] == len(job["PATCHED"])
        assert trial["counted"] == [job["STEPS"], job["FETCHES"], job.get("CALLS", 0)]
        assert trial["notices"] == []
    assert job.get("SCOPE", "train step") in seen["once"]["spans"]
    assert (seen["undone"]["counted"], seen["undone"]["spans"]) == ([0, 0, 0], [])
    assert (seen["disabled"]["patched"], seen["disabled"]["notices"]) == (0, [])
    assert seen["old"]["patched"] == 0
    (too_old,) = seen["old"]["notices"]
    assert " 0.1 is not measured" in too_old
    assert losses
    for lost, trial in losses.items():
        assert [notice.rpartition("has no ")[2] for notice in trial["notices"]] == [lost]
        for count, without, whole in zip(COUNTS, trial["counted"], trial["whole"], strict=True):
            own_hooks = job.get("RESTS_ON", {}).get(count, "").split()
            assert without == whole or lost.rpartition(".")[2] in own_hooks, (lost, count)
    assert not (tmp_path / ".stepscope").exists()


def test_run_waits_for_each_package_that_an_instrumentor_hooks():
    hooked = {m.partition(".")[0] for i in _activation._instrumentors() for m in i.hooks}
    assert hooked | {"stepscope_instrumentation"} == _deferred.PACKAGES


@pytest.mark.parametrize("launcher", [jobs.STEPSCOPE_RUN, jobs.OTEL_INSTRUMENT])
def test_no_framework_is_imported_or_needed(launcher, tmp_path):
    source = f"""
        import sys

        assert not set({FRAMEWORKS}) & set(sys.modules)
        sys.modules.update(dict.fromkeys({FRAMEWORKS}))  # so that importing one fails

        import stepscope

        stepscope.uninstrument()
        stepscope.instrument()
        for _ in range(3):
            with stepscope.step():
                pass
    """
    result = jobs.run([*launcher, jobs.write_script(tmp_path, source)], tmp_path)
    assert "stepscope: " not in result.stderr
    assert jobs.report(tmp_path)["steps"] == 3
