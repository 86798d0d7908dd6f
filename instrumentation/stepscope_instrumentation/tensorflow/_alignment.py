"""Matches the pipeline that runs, which TensorFlow has rewritten, to the one that was declared."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from stepscope.instrumentation._internal import Location
from stepscope_instrumentation.tensorflow._declared import Declared, kind_of

_SAME = {"FromTensor": "Tensor"}
# What the optimizer drops when it does nothing, as `take(-1)` does.
_REMOVABLE = ("Take", "Skip", "Repeat", "Prefetch", "Shard", "Map")
READS_INNER_DATASETS = ("FlatMap", "Interleave")


def align(
    nodes: Mapping[int, Any], node: Any, declared: Declared | None
) -> Iterator[tuple[int, Declared]]:
    """Node ids, with their stages. A node that matches none is left out, not guessed at."""
    kinds = [_SAME.get(kind, kind) for kind in kind_of(node.name).split("And")]
    inputs = inputs_of(nodes, node)
    stage, rest = None, declared
    for kind in reversed(kinds):  # `MapAndBatch` stands for a batch, and the map before it
        found = _find(rest, kind)
        if not found:
            break
        if kind == "Map":
            found = _among_maps(found, 1 + _maps_from(nodes, inputs))
        stage, rest = found, found.inputs[0] if found.inputs else None
    if stage:
        yield node.id, stage
    if kinds[0] in READS_INNER_DATASETS:
        inputs = inputs[:1]
    if not stage:  # TensorFlow added it
        sources = [declared] if len(inputs) == 1 else []
    elif len(inputs) == len(stage.inputs):
        sources = list(stage.inputs)
    else:  # some inputs have ended, and nothing tells which
        sources = []
    for child, source in zip(inputs, sources, strict=False):
        yield from align(nodes, child, source)


def inputs_of(nodes: Mapping[int, Any], node: Any) -> list[Any]:
    return [nodes[key] for key in node.inputs if key in nodes]


def _find(stage: Declared | None, kind: str) -> Declared | None:
    while stage and stage.kind != kind:
        removed = stage.kind in _REMOVABLE and (stage.kind != "Map" or stage.is_identity)
        stage = stage.inputs[0] if removed and stage.inputs else None
    return stage


def _maps_from(nodes: Mapping[int, Any], inputs: list[Any]) -> int:
    if not inputs or kind_of(inputs[0].name) != "Map":
        return 0
    return 1 + _maps_from(nodes, inputs_of(nodes, inputs[0]))


def _among_maps(last: Declared, running: int) -> Declared:
    """With fewer maps running in a row than were declared, some were removed or fused."""
    row = [last]
    while row[-1].inputs and row[-1].inputs[0].kind == "Map":
        row.append(row[-1].inputs[0])
    if len(row) <= running:
        return last
    working = [stage for stage in row if not stage.is_identity]
    if len(working) <= running:
        return (working or row)[0]
    # Any of them may be in any node, so each node is named after them all.
    known = [stage.function for stage in reversed(working) if stage.function]
    names = " + ".join(place.function for place in known)
    fused = Location(names, known[0].file, known[0].line) if known else None
    earlier = row[-1].inputs
    for stage in reversed(row[:running]):
        earlier = [replace(stage, function=fused, inputs=earlier, is_identity=False)]
    return earlier[0]
