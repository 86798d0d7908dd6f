"""Puts one of this folder's jobs through every trial, in one process, and writes what it saw.

A job has `train()`, its `STEPS` and `FETCHES`, and `PATCHED`: some of what its instrumentor wraps.
It may have `DETOURS`, which reach names that `train` does not, and `RESTS_ON`: for a count,
the only names whose loss may change it.
"""

import contextlib
import functools
import importlib
import inspect
import json
import logging
import os
import pickle
import runpy
import sys
import threading
from pathlib import Path
from unittest import mock

import cloudpickle
import dill
from _losses import losing, noting
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import stepscope
from stepscope._runtime import guard
from stepscope._runtime.current import runtime
from stepscope._runtime.replacements import Replacements

sys.path.pop(0)  # the jobs are named after the frameworks, and would hide them
path = Path(sys.argv[1])
job = runpy.run_path(str(path))
framework = path.stem.partition("_")[0]
reader, spans = InMemoryMetricReader(), InMemorySpanExporter()
providers = {"meter_provider": MeterProvider([reader]), "tracer_provider": TracerProvider()}
providers["tracer_provider"].add_span_processor(SimpleSpanProcessor(spans))
totals = dict.fromkeys(["stepscope.steps", "tensorflow.data.elements", "stepscope.scope.calls"], 0)


def hooks():
    for hook in job["PATCHED"]:
        module, _, dotted = hook.partition(":")
        *parents, name = dotted.split(".")
        owner = functools.reduce(getattr, parents, importlib.import_module(module))
        yield inspect.getattr_static(owner, name)


def patched():
    return sum(now is not before for now, before in zip(hooks(), originals, strict=True))


def counted():
    """What has reached the explicit provider since the last call."""
    before, data = dict(totals), reader.get_metrics_data()
    for resource in data.resource_metrics if data else ():
        for scope in resource.scope_metrics:
            for metric in scope.metrics:
                if metric.name in totals:
                    totals[metric.name] = sum(point.value for point in metric.data.data_points)
    return [totals[name] - before[name] for name in totals]


def trial(instruments=1, change=contextlib.nullcontext(), train=job["train"]):  # noqa: B008
    guard._said.clear()
    runtime().forget_loops()
    spans.clear()
    notices = []
    handler = logging.Handler()
    handler.emit = lambda record: notices.append(record.getMessage())
    guard.logger.addHandler(handler)
    with change:
        for _ in range(instruments):
            stepscope.instrument(**providers)
        seen = {"patched": patched()}
        seen["same"] = train() == plain[train]
    stepscope.report()
    seen |= {"counted": counted(), "spans": [span.name for span in spans.get_finished_spans()]}
    stepscope.uninstrument()
    guard.logger.removeHandler(handler)
    threads = [thread.name for thread in threading.enumerate() if "stepscope" in thread.name]
    return seen | {"notices": notices, "left": [patched(), threads]}


def losses():
    """For each name that the instrumentor asks for, a trial without it, and the counts with it."""
    found = {}
    for train in plain:
        asked = {}
        whole = trial(change=noting(asked, framework), train=train)
        assert whole["notices"] == []
        for lost in sorted(asked.keys() - found.keys()):
            found[lost] = trial(change=losing(*asked[lost]), train=train)
            found[lost]["whole"] = whole["counted"]
    return found


def pickled(pickler, function):
    data = pickler.dumps(function)
    return data if pickler.loads(data) is function else "by value"


def looks(owner, name):
    """What the job can find out about a function."""
    function, found = getattr(owner, name), []
    for probe in (
        lambda f: [getattr(f, key) for key in functools.WRAPPER_ASSIGNMENTS if "type" not in key],
        inspect.signature,
        inspect.getfullargspec,
        inspect.getsource,
        lambda f: (inspect.isfunction(f), inspect.isgeneratorfunction(f), {f: 1}[f]),
        *[functools.partial(pickled, pickler) for pickler in (pickle, dill, cloudpickle)],
    ):
        try:
            found.append(probe(function))
        except (pickle.PicklingError, AttributeError, TypeError, OSError):
            found.append("fails")
    return found


def disguises():
    """For each function that is replaced, which of the probes can tell."""
    with mock.patch.object(Replacements, "put", autospec=True, side_effect=Replacements.put) as put:
        stepscope.instrument(**providers)
    places = [call.args[1:3] for call in put.call_args_list if hasattr(call.args[3], "__wrapped__")]
    patched = [looks(*place) for place in places]
    stepscope.uninstrument()
    return {
        f"{owner.__name__}.{name}": [n for n, was in enumerate(looks(owner, name)) if was != now[n]]
        for (owner, name), now in zip(places, patched, strict=True)
    }


plain = {train: train() for train in (job["train"], *job.get("DETOURS", ()))}
originals = list(hooks())
package = sys.modules[job["PATCHED"][0].partition(":")[0].partition(".")[0]]
disabled = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": f"stepscope_{framework}"}
seen = {
    "once": trial(),
    "twice": trial(instruments=2),
    "undone": trial(instruments=0),
    "disabled": trial(change=mock.patch.dict(os.environ, disabled)),
    "old": trial(change=mock.patch.object(package, "__version__", "0.1", create=True)),
    "losses": losses(),
}
seen["disguises"] = disguises()
Path("seen.json").write_text(json.dumps(seen))
