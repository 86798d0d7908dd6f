"""Everything that a later release must keep. Lines of `public_surface.txt` are only ever added.

To add what is new: python tests/test_public_surface.py
"""

import dataclasses
import enum
import functools
import hashlib
import importlib.util
import inspect
import json
import pkgutil
import re
import typing
from importlib.metadata import distribution
from pathlib import Path

import click

import stepscope
from stepscope import _cli, _names, _run, _tuning, monitoring, pipeline, testing
from stepscope._readers.store import read_run
from stepscope._reports import data, magic, tuning
from stepscope._runtime import settings
from stepscope._tuning import trial, variants
from stepscope._tuning.edits import Edit
from stepscope.advisor import _rules
from stepscope.runtime_metrics import _catalog

TESTS = Path(__file__).parent
PINNED = TESTS / "public_surface.txt"
PACKAGES = ("stepscope", "stepscope_instrumentation", "stepscope_exporters")
IPYTHON = (stepscope.load_ipython_extension, stepscope.unload_ipython_extension)
PROTOCOLS = ("__call__", "__enter__", "__iter__", "__next__", "_repr_html_")


def public_modules(*names):
    for name in names:
        module = importlib.import_module(name)
        yield module
        for found in pkgutil.iter_modules(getattr(module, "__path__", ())):
            if not found.name.startswith("_"):
                yield from public_modules(f"{name}.{found.name}")


@functools.cache
def public_things():
    modules = list(public_modules(*PACKAGES))
    named = [getattr(module, name) for module in modules for name in getattr(module, "__all__", ())]
    return [*modules, *named, *IPYTHON]


def is_public(thing):
    return any(thing is public for public in public_things())


def is_ours(thing):
    home = thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
    return str(home).startswith("stepscope")


def parameters(function):
    """Each on a line of its own, with its position, so that a new one changes no old line."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return
    for position, given in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if given.kind is given.KEYWORD_ONLY else position
        plain = given.replace(annotation=given.empty)
        if given.name != "self":
            yield f"({place}) {re.sub(' at 0x[0-9a-f]+', '', str(plain))}"


def members(path, thing):
    yield path
    if isinstance(thing, enum.EnumMeta):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in thing)
    elif inspect.isclass(thing):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("stepscope")]
        if any("__init__" in vars(base) for base in ours):
            yield from (f"{path} {line}" for line in parameters(thing.__init__))
        fields = (
            {f.name for f in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else ()
        )
        for name in {name for base in ours for name in vars(base)}.union(fields):
            if not name.startswith("_"):
                yield from members(f"{path}.{name}", getattr(thing, name, None))
            elif name in PROTOCOLS:
                yield f"{path}.{name}"
    elif isinstance(thing, int):
        yield f"{path} = {thing}"
    else:
        yield from (f"{path} {line}" for line in parameters(thing))
        for kind in unnamed_results(thing):
            lines = members(f"{path}()", kind)
            yield from (line for line in lines if line.startswith(f"{path}()."))


def unnamed_results(function):
    """Classes that no public module names, but whose members a caller uses all the same."""
    if inspect.isfunction(function) or inspect.ismethod(function):
        hint = inspect.signature(function).return_annotation
        for kind in (hint, *typing.get_args(hint)):
            if inspect.isclass(kind) and is_ours(kind) and not is_public(kind):
                yield kind


def python_names():
    for module in public_modules(*PACKAGES):
        for name in getattr(module, "__all__", ()):
            yield from members(f"python {module.__name__}.{name}", getattr(module, name))


def objects():
    """Members that no class's name and no annotation lead to."""
    made = {
        "ExplicitBuckets()": monitoring.ExplicitBuckets([1]),
        "ExponentialBuckets()": monitoring.ExponentialBuckets(1, 2, 1),
        "Capture()": testing.Capture(),
        "iter(Pipeline())": iter(pipeline.Pipeline([])),
    }
    for call, thing in made.items():
        own = set(dir(thing)) - set(dir(type(thing)) if is_public(type(thing)) else ())
        yield from (f"object {call}.{name}" for name in own if not name.startswith("_"))


def arguments(path, given):
    yield path
    for position, argument in enumerate(a for a in given if isinstance(a, click.Argument)):
        word = "WORD" if argument.nargs == 1 else "WORDS..."
        yield f"{path} ({position}) {word if argument.required else f'[{word}]'}"
    for option in (option for option in given if isinstance(option, click.Option)):
        for flag in option.opts:
            yield from (f"{path} {flag} {c}".strip() for c in getattr(option.type, "choices", [""]))
        yield f"{path} {max(option.opts, key=len)}: {', '.join(traits(option))}"


def traits(option):
    yield "a switch" if option.is_flag else "many values" if option.multiple else "a value"
    if option.required:
        yield "required"
    if stated := re.search(r"\[default: (.*)]", option.help or ""):
        yield f"default {stated[1]}"
    elif type(option.default) in (str, int, float) and option.default != "":
        yield f"default {option.default}"


def commands():
    context = click.Context(_cli.stepscope, **_cli.stepscope.context_settings)
    yield from arguments("command stepscope", _cli.stepscope.get_params(context))
    for name in _cli.stepscope.list_commands(context):
        yield from arguments(f"command {name}", _cli.stepscope.get_command(context, name).params)
    if importlib.util.find_spec("stepscope.__main__"):
        yield "command python -m stepscope"
    yield from (f"ipython {function.__name__}" for function in IPYTHON)
    yield f"ipython %%{magic._MAGIC}"


def variables():
    for variable, setting in settings.ALL.items():
        yield f"setting {variable}"
        if variable.startswith("STEPSCOPE_") and (setting.default or setting.default is False):
            yield f"setting {variable} default {setting.default:g}"
    yield f"variable {settings.DRY_RUN_DIR}"


def telemetry():
    for metric in [*_names.METRICS, *_catalog.DEFINITIONS.values()]:
        yield f"metric {metric.name} {metric.kind} {metric.unit}".strip()
        yield from (f"metric {metric.name} by {label}" for label in metric.labels)
        if metric.bounds:
            yield f"metric {metric.name} buckets {' '.join(f'{b:g}' for b in metric.bounds)}"
    for constant, value in vars(_names).items():
        if constant.endswith("_SPAN"):
            yield f"span {value}"
        elif (
            constant.isupper() and isinstance(value, str) and "." in value and constant != "TF_DATA"
        ):
            yield f"attribute {value}"
    yield f"attribute {_names.TEXT}"
    yield from (f"span {name}" for name in (_names.STARTUP, _names.ENDING))
    yield from (f"phase {phase}" for phase in _names.PHASES)
    yield from (f"severity {name} = {level}" for level, name in enumerate(_names.SEVERITIES))
    states = (_names.RUNNING, _names.FINISHED, _run.KILLED, _run.SILENT, _run.UNTOLD)
    yield from (f"state {state}" for state in states)


def keys(path, value):
    """With `*` for those that are the job's own words, or are pinned as phases."""
    is_mapping = path.endswith((".phases", ".functions", ".labels", ".settings"))
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield (below := f"{path}.{'*' if is_mapping else key}")
            yield from keys(below, inner)


def report():
    timed = (_run.Timed("", 0, 0),)
    rank = _run.Rank(
        phases={"forward": 1},
        functions=(_run.FunctionTime(_run.Code("f"), "forward", 1),),
        outside={"startup": 1},
        model=_run.Model(modules=(_run.Module("", "", children=(_run.Module("", ""),)),)),
    )
    run = _run.Run(
        ranks=(rank,),
        scopes=timed,
        operators=timed,
        metrics=(_run.UserMetric("", (), "", _run.Histogram()),),
        dropped=(_run.Dropped("", "", 0),),
    )
    action = _rules.finding.Action({}, "")
    finding = _rules.Finding("", "info", "", "", "", breakdown=(("", 0),), action=action)
    yield from keys("json report", data.as_dict(run, [finding]))
    yield from keys("json report", data.as_dict(read_run(TESTS / "fixtures" / "format-1"), []))
    yield from (f"finding {r.__name__}" for r in _rules.FOR_ANY_RUN + _rules.FOR_ENOUGH_STEPS)


def tune():
    tried = trial.Trial(variants.Variant())
    result = _tuning.Result([tried], tried, [Edit("", 0, "", "", "")], [], [], [], 0)
    yield from keys("json tune", json.loads(tuning.as_json(result)))
    for constant, value in vars(trial).items():
        if constant.isupper() and isinstance(value, str):
            yield f"outcome {value}"


def surface():
    installed = distribution("stepscope")
    return {
        *python_names(),
        *objects(),
        *commands(),
        *telemetry(),
        *report(),
        *tune(),
        *variables(),
        *(f"entry point {point.group} {point.name}" for point in installed.entry_points),
        *(f"extra {extra}" for extra in installed.metadata.get_all("Provides-Extra")),
    }


def pinned():
    return set(PINNED.read_text().splitlines())


def test_nothing_that_was_public_has_gone():
    assert sorted(pinned() - surface()) == []


def test_nothing_becomes_public_unnoticed():
    assert sorted(surface() - pinned()) == []


def test_no_line_of_the_first_release_was_taken_out_of_the_pin():
    first = (TESTS / "fixtures" / "first-release" / "public_surface.txt").read_text()
    assert hashlib.sha256(first.encode()).hexdigest().startswith("f8ff2a7ebc88bd9a")
    assert sorted(set(first.splitlines()) - pinned()) == []


def test_a_public_module_shows_nothing_of_ours_that_is_not_pinned():
    assert [
        f"{module.__name__}.{name}"
        for module in public_modules(*PACKAGES)
        for name, thing in vars(module).items()
        if not name.startswith("_") and is_ours(thing) and not is_public(thing)
    ] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())))
