"""Writes the reference pages from the metrics' declarations: python docs/reference/generate.py"""

from pathlib import Path

from stepscope import _names as names
from stepscope._text import metric_name
from stepscope.runtime_metrics._catalog import DEFINITIONS

NOTICE = "<!-- Written by generate.py in this folder. Edit that or the declarations. -->"
COLUMNS = ("Metric", "Kind", "Unit", "Attributes", "Description")

METRICS = """\
# Metrics and spans

Every point also carries `stepscope.run` and `stepscope.rank`. A counter is an OpenTelemetry
monotonic sum. A `text` is a gauge of 1 with the text in the attribute `value`. An attribute that
does not apply to a point is left out. Past a metric's limit on series, new attribute values share
one series, which has `otel.metric.overflow=true`. The metrics under `tensorflow.` have
[their own page](runtime-metrics.md).
"""

SPANS = f"""\
## Spans

| Span | Parent | Attributes | Covers |
| --- | --- | --- | --- |
| `{names.STEP_SPAN}` | none | `{names.RUN}`, `{names.RANK}`, `{names.STEP}`, `{names.SLOW}`, \
`{names.PROBED}` if its modules were timed, and \
`{names.STEP_COUNT}` if it stands for several steps | One sampled step |
| {", ".join(f"`{phase}`" for phase in names.PHASES)} | `{names.STEP_SPAN}` | | \
A stretch of the step in that phase |
| A module's class | The module or phase around it | `{names.MODULE}` | \
A call, or its backward pass, in a probed step |
| A scope's name | The scope or phase around it, else the step | | A scope or named timer |
| `{names.BETWEEN_STEPS_SPAN}` | none | `{names.RUN}`, `{names.RANK}` | \
What followed a step, where spans of yours began but no other step did |
| `{names.RUN_SPAN}` | `TRACEPARENT`, if it is set | `{names.RUN}` and `{names.RANK}`, which its \
children have too; `{names.ENDED_BY}`, `{names.LEFT_OUT}` | The process |
| `{names.STARTUP}` | `{names.RUN_SPAN}` | | Until the first step |
| `{names.EPOCH_SPAN}` | `{names.RUN_SPAN}` | `{names.EPOCH}`, counted in the process; \
`{names.STEP_COUNT}`, `{names.LOADER}` | The steps of one pass over a loader |
| `{names.EVALUATION}`, `{names.CHECKPOINT}` | `{names.RUN_SPAN}` | `{names.STEP}`, the last before \
it | That phase's time between two steps |
| `{names.STALL_SPAN}` | `{names.RUN_SPAN}` | `{names.STEP}`, `{names.PHASE}`, \
`{names.FUNCTION}`, `{names.STACKS}` | From the loop's last progress until the stall was noticed |
| `{names.RECOVERED_SPAN}` | `{names.RUN_SPAN}` | The same, without the stacks | \
The whole of a stall that is over |
| `{names.ENDING}` | `{names.RUN_SPAN}` | `{names.ENDED_BY}`, and `{names.ERROR_TYPE}` unless it \
finished | From the last work to the exit |
"""

RUNTIME_METRICS = """\
# Runtime metric catalog

These are the metrics of [`stepscope.runtime_metrics`](../runtime-metrics.md), by exported name:
TensorFlow's `/tensorflow/data/bytes_read` is `tensorflow.data.bytes_read`. The unit `us` is
microseconds, and `By` is bytes. A bucket includes its upper bound.
"""

GROUPS = {
    "Input pipelines": "/tensorflow/data",
    "Data service": "/tensorflow/data/service",
    "Graphs and compilers": "/tensorflow/core",
    "TPUs": "/tensorflow/tpu",
}


def table(columns, rows):
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def metrics_table(definitions):
    return table(COLUMNS, map(row, definitions))


def row(definition):
    limited = definition.limit < names.MAX_SERIES
    return (
        f"`{metric_name(definition.name)}`",
        definition.kind,
        definition.unit and f"`{definition.unit}`",
        ", ".join(f"`{label}`" for label in definition.labels),
        definition.description + limited * f" (at most {definition.limit} series)",
    )


def buckets(definitions):
    rows = [
        (f"`{metric_name(d.name)}`", ", ".join(map(number, d.bounds)))
        for d in definitions
        if d.bounds
    ]
    return "## Buckets\n\n" + table(("Histogram", "Bounds"), rows)


def number(bound):
    return str(int(bound)) if bound.is_integer() else f"{bound:g}"


def group_of(definition):
    return max((start for start in GROUPS.values() if definition.name.startswith(start)), key=len)


def pages():
    catalog = DEFINITIONS.values()
    groups = [
        f"## {title}\n\n" + metrics_table(d for d in catalog if group_of(d) == start)
        for title, start in GROUPS.items()
    ]
    own = "## Metrics\n\n" + metrics_table(names.METRICS)
    return {
        "metrics.md": "\n".join([NOTICE, METRICS, own, buckets(names.METRICS), SPANS]),
        "runtime-metrics.md": "\n".join([NOTICE, RUNTIME_METRICS, *groups, buckets(catalog)]),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
