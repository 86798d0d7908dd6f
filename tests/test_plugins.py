"""Instrumentors from other distributions."""

import re
import sys

import pytest

from support import jobs

MANUAL = (jobs.ROOT / "docs" / "instrumentors.md").read_text()
TINYNN = """
    import time

    __version__ = "1.2"

    class Loader:
        def __init__(self, delay):
            self.left, self.delay = 25, delay
        def __iter__(self):
            return self
        def __next__(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            time.sleep(self.delay)
            return [0] * 4

    class Model:
        def forward(self, batch): time.sleep(0.001)
        def backward(self): time.sleep(0.001)

    class Optimizer:
        def step(self): time.sleep(0.001)

    def save(model): pass

    def fit(loader):
        model, optimizer = Model(), Optimizer()
        for batch in loader:
            model.forward(batch)
            model.backward()
            optimizer.step()
"""
PLAIN = """
    from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

    class Plain(BaseInstrumentor):
        def instrumentation_dependencies(self):
            return ()
        def _instrument(self, **kwargs):
            import stepscope, tinynn
            self.original = tinynn.save
            tinynn.save = stepscope.step()(tinynn.save)
        def _uninstrument(self, **kwargs):
            import tinynn
            tinynn.save = self.original
"""


def install(folder, module, source, points):
    """Lays a distribution out as an installer does; returns the variables that find it."""
    about = folder / "site" / f"{module}-1.0.dist-info"
    about.mkdir(parents=True)
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    lines = [
        "[opentelemetry_instrumentor]",
        *(f"{name} = {value}" for name, value in points.items()),
    ]
    (about / "entry_points.txt").write_text("\n".join(lines))
    jobs.write_script(about.parent, source, f"{module}.py")
    jobs.write_script(folder, TINYNN, "tinynn.py")
    return {"PYTHONPATH": str(about.parent)}


@pytest.mark.parametrize(
    ("launcher", "first_line"),
    [
        (jobs.STEPSCOPE_RUN, ""),
        (jobs.OTEL_INSTRUMENT, ""),
        (jobs.PLAIN, "import stepscope; stepscope.instrument()"),
    ],
    ids=["run", "opentelemetry-instrument", "instrument"],
)
def test_the_manuals_instrumentor_measures_its_framework(tmp_path, launcher, first_line):
    source, project = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
    assert project.startswith("[project.entry-points.opentelemetry_instrumentor]")
    points = dict(re.findall(r'(\w+) = "(.*)"', project))
    variables = install(tmp_path, "stepscope_tinynn", source, points)
    job = f"{first_line}\nfrom tinynn import *\nfit(Loader(0.1))\nfit(Loader(0))"
    jobs.run([*launcher, jobs.write_script(tmp_path, job)], tmp_path, **variables)

    report = jobs.report(tmp_path)
    assert [(loop["steps"], loop["samples"]) for loop in report["loops"]] == [(25, 100)] * 2
    assert set(report["phases"]) >= {"data", "forward", "backward", "optimizer"}
    assert report["loops"][0]["findings"][0]["id"] == "input_bound"


def test_a_plain_instrumentor_is_loaded_by_its_name_and_a_broken_one_costs_only_itself(tmp_path):
    points = {"stepscope_broken": "missing:Gone", "stepscope_plain": "plain:Plain", "other": "x:Y"}
    points["stepscope_odd"] = "builtins:object"
    variables = install(tmp_path, "plain", PLAIN, points)
    jobs.write_script(tmp_path, "OURS = True", "statistics.py")
    job = """
        import statistics, sys, tinynn
        assert statistics.OURS and sys.path.count(sys.path[0]) == 1
        for _ in range(3):
            tinynn.save(None)
        import stepscope
        stepscope.uninstrument()
        tinynn.save(None)
    """
    command = [*jobs.STEPSCOPE_RUN, jobs.write_script(tmp_path, job)]
    result = jobs.run(command, tmp_path, **variables)

    assert jobs.report(tmp_path)["steps"] == 3
    assert result.stderr.count("stepscope: ") == 2
    assert "stepscope_odd" in result.stderr
    assert "stepscope_broken" in result.stderr
    assert "No module named 'missing'" in result.stderr


def test_importing_registers_nothing_and_starts_nothing(tmp_path):
    job = """
        import atexit, importlib, os, pkgutil, signal, sys, threading
        import stepscope

        def watch(module, name):
            original = getattr(module, name)
            def call(*args, **kwargs):
                assert not sys._getframe(1).f_globals["__name__"].startswith("stepscope"), name
                return original(*args, **kwargs)
            setattr(module, name, call)

        watch(os, "register_at_fork"), watch(atexit, "register"), watch(signal, "signal")
        for found in pkgutil.walk_packages(stepscope.__path__, "stepscope."):
            if not found.name.endswith("__main__"):
                importlib.import_module(found.name)
        assert "stepscope._runtime.runtime" in sys.modules
        assert not stepscope._runtime.current._made and threading.active_count() == 1
    """
    jobs.run([sys.executable, jobs.write_script(tmp_path, job)], tmp_path)
