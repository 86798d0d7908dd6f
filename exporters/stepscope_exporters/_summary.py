"""TensorBoard's `Summary`, `HistogramProto` and `Event` messages, without TensorBoard.

Only the fields that we write are declared. The classes live in a pool of their own, so they cannot
clash with TensorFlow's in the same process.
"""

from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import Message

# The oneofs matter: their members are written even when zero.
_SCHEMA = """
name: "stepscope/summary.proto"
package: "stepscope"
syntax: "proto3"
message_type {
  name: "HistogramProto"
  field { name: "min" number: 1 type: TYPE_DOUBLE }
  field { name: "max" number: 2 type: TYPE_DOUBLE }
  field { name: "num" number: 3 type: TYPE_DOUBLE }
  field { name: "sum" number: 4 type: TYPE_DOUBLE }
  field { name: "sum_squares" number: 5 type: TYPE_DOUBLE }
  field { name: "bucket_limit" number: 6 type: TYPE_DOUBLE label: LABEL_REPEATED }
  field { name: "bucket" number: 7 type: TYPE_DOUBLE label: LABEL_REPEATED }
}
message_type {
  name: "Summary"
  field { name: "value" number: 1 type: TYPE_MESSAGE type_name: "Value" label: LABEL_REPEATED }
  nested_type {
    name: "Value"
    field { name: "tag" number: 1 type: TYPE_STRING }
    field { name: "simple_value" number: 2 type: TYPE_FLOAT oneof_index: 0 }
    field { name: "histo" number: 5 type: TYPE_MESSAGE type_name: "HistogramProto" oneof_index: 0 }
    oneof_decl { name: "value" }
  }
}
message_type {
  name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE }
  field { name: "step" number: 2 type: TYPE_INT64 }
  field { name: "file_version" number: 3 type: TYPE_STRING oneof_index: 0 }
  field { name: "summary" number: 5 type: TYPE_MESSAGE type_name: "Summary" oneof_index: 0 }
  oneof_decl { name: "what" }
}
"""

_POOL = descriptor_pool.DescriptorPool()
_POOL.AddSerializedFile(
    text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()).SerializeToString()
)


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"stepscope.{name}"))


Summary = _message_class("Summary")
Event = _message_class("Event")
_Value: Callable[..., Message] = _message_class("Summary.Value")


def scalar_value(tag: str, value: float) -> Message:
    """One entry of `Summary(value=[...])`; the value is stored as a 32-bit float."""
    return _Value(tag=tag, simple_value=value)


def histogram_value(tag: str, **fields: Any) -> Message:
    """One entry of `Summary(value=[...])`, with the fields of a `HistogramProto` as given."""
    return _Value(tag=tag, histo=fields)
