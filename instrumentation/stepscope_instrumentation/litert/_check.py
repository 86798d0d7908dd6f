"""Shows that a release's profiler has the layout that `_library` declares, on a known model."""

from pathlib import Path
from time import perf_counter
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from stepscope_instrumentation.litert._library import (
    LAST_EVENT,
    Library,
    Model,
    ProfiledSignature,
    decode,
)

_OPERATOR = 2  # an event's type
_TENSORS = ("input", "first", "second")


def profiles_truly(library: Library, folder: Path) -> bool:
    path = folder / "known.tflite"
    path.write_bytes(_known_model())
    model = Model(library, str(path))
    profiled, start = ProfiledSignature(model, 0), perf_counter()
    events = profiled.run()
    most_us = (perf_counter() - start) * 1e6 + 1
    operators = [event for event in events if event.type == _OPERATOR]
    return (
        model.operator_outputs() == [[[name] for name in _TENSORS[1:]]]
        and [(decode(e.tag), e.node, e.subgraph) for e in operators]
        == [("ZEROS_LIKE", 0, 0), ("ZEROS_LIKE", 1, 0)]
        and 0 < operators[0].start_us <= operators[1].start_us
        and sum(event.elapsed_us for event in operators) <= most_us
        and decode(events[-1].tag) == LAST_EVENT
    )


def _known_model() -> bytes:
    """Two operators in a row, of a kind that no delegate takes over."""
    kind = schema.BuiltinOperator.ZEROS_LIKE
    graph = _table(
        schema.SubGraphT,
        tensors=[_table(schema.TensorT, name=name, shape=[4]) for name in _TENSORS],
        operators=[_table(schema.OperatorT, inputs=[n], outputs=[n + 1]) for n in range(2)],
        inputs=[0],
        outputs=[2],
    )
    model = _table(
        schema.ModelT,
        version=3,
        operatorCodes=[_table(schema.OperatorCodeT, builtinCode=kind, deprecatedBuiltinCode=kind)],
        subgraphs=[graph],
        buffers=[schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _table(kind: Any, **fields: Any) -> Any:
    table = kind()
    vars(table).update(fields)
    return table
