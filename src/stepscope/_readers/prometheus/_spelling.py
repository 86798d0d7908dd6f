"""What stores call our metrics and attributes, and how a query names them."""

import json
import re
from collections.abc import Iterator, Mapping

from stepscope import _names as names
from stepscope._names import Definition
from stepscope._text import metric_name
from stepscope.runtime_metrics._catalog import DEFINITIONS as CATALOG

NAME = "__name__"
BOUND = "le"
BUCKET, SUM, COUNT, TOTAL = "_bucket", "_sum", "_count", "_total"

_UNIT_WORDS = {"s": "_seconds", "us": "_microseconds", "By": "_bytes", "1": "_ratio"}
KNOWN = [*names.METRICS, *(each._replace(name=metric_name(each.name)) for each in CATALOG.values())]


def plain(name: str) -> str:
    """As most stores have it. Some keep the dots."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", name)


def _spellings(definition: Definition) -> Iterator[str]:
    for unit in dict.fromkeys(["", _UNIT_WORDS.get(definition.unit, "")]):
        yield plain(definition.name) + unit
        if definition.kind == "counter":
            yield plain(definition.name) + unit + TOTAL


_DEFINITIONS = {spelling: each for each in KNOWN for spelling in _spellings(each)}


def definition_of(name: str) -> Definition | None:
    """For a histogram, give the name without `_bucket`."""
    return _DEFINITIONS.get(plain(name))


def named(*definitions: Definition) -> str:
    pattern = "|".join(spelling for each in definitions for spelling in _spellings(each))
    return matcher(NAME, "=~", pattern.replace("_", "[._]"))


def matcher(label: str, operator: str, value: str) -> str:
    bare = re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label)
    return f"{label if bare else _quoted(label)}{operator}{_quoted(value)}"


def exactly(labels: Mapping[str, str]) -> str:
    return ",".join(matcher(label, "=", value) for label, value in labels.items())


def process_of(state: Mapping[str, str]) -> dict[str, str]:
    """The labels of a process's state, but for the text, are those that all its series share."""
    return {label: value for label, value in state.items() if label not in (NAME, names.TEXT)}


def over(milliseconds: int, *matchers: str) -> str:
    return f"{{{','.join(matchers)}}}[{milliseconds}ms]"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # JSON's escapes are all valid in PromQL
