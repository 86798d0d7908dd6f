"""LiteRT's C profiler, through ctypes. The wheel has no headers, so its layouts are declared here.

A wrong layout or a damaged model can crash the process: import this only in `_replay`'s.
"""

import ctypes
import os
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from packaging.version import Version

_CPU = 1
_WRITE = 1
_LOADS_IN_ENVIRONMENT = Version("2.1.6")
_Layout = c_int * 17  # the rank, 8 dimensions and 8 strides
_PROFILING = ctypes.create_string_buffer(b"enable_profiling = true\n")
LAST_EVENT = "LiteRT::Run[Buffer sync]"  # a full profiler drops the later events
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda payload: None)


class LibraryError(Exception):
    pass


class Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("type", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("node", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class _TensorType(ctypes.Structure):
    _fields_ = (("element", c_int), ("layout", _Layout))


class Library:
    def __init__(self, path: str, version: Version) -> None:
        self._functions = ctypes.CDLL(path)
        self.version = version

    def call(self, name: str, *arguments: Any) -> None:
        words = [c_size_t(value) if isinstance(value, int) else value for value in arguments]
        if status := self._functions[f"LiteRt{name}"](*words):
            raise LibraryError(f"LiteRt{name} gave status {status}")

    def get(self, name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """Call a function whose last argument receives its result."""
        result = kind()
        self.call(name, *arguments, byref(result))
        return result

    def count(self, name: str, *arguments: Any) -> int:
        return int(self.get(name, *arguments, kind=c_size_t).value)

    def text(self, name: str, *arguments: Any) -> str:
        return decode(self.get(name, *arguments, kind=c_char_p).value)


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")


class Model:
    """Nothing is ever freed, because the process ends with it."""

    def __init__(self, library: Library, path: str) -> None:
        self.library = library
        self.environment = library.get("CreateEnvironment", 0, None)
        where = [self.environment] if library.version >= _LOADS_IN_ENVIRONMENT else []
        self.handle = library.get("CreateModelFromFile", *where, os.fsencode(path))
        self.signatures = [
            library.get("GetModelSignature", self.handle, index)
            for index in range(library.count("GetNumModelSignatures", self.handle))
        ]

    def signature_keys(self) -> list[str]:
        return [self.library.text("GetSignatureKey", signature) for signature in self.signatures]

    def operator_outputs(self) -> list[list[list[str]]]:
        """For each subgraph, for each of its operators, the names of the outputs."""
        return [
            [
                [
                    self.library.text("GetTensorName", tensor)
                    for tensor in self._parts(operator, "Op", "Output")
                ]
                for operator in self._parts(subgraph, "Subgraph", "Op")
            ]
            for subgraph in self._parts(self.handle, "Model", "Subgraph")
        ]

    def _parts(self, whole: c_void_p, kind: str, part: str) -> list[c_void_p]:
        count = self.library.count(f"GetNum{kind}{part}s", whole)
        return [self.library.get(f"Get{kind}{part}", whole, index) for index in range(count)]


class ProfiledSignature:
    """One signature, compiled for the CPU with the profiler on, with inputs of zeros."""

    def __init__(self, model: Model, index: int) -> None:
        library = self._library = model.library
        self._model, self._index = model, index
        options = library.get("CreateOptions")
        library.call("SetOptionsHardwareAccelerators", options, _CPU)
        runtime = library.get("CreateOpaqueOptions", b"runtime_options_string", _PROFILING, _KEEP)
        library.call("AddOpaqueOptions", options, runtime)
        self._compiled = library.get(
            "CreateCompiledModel", model.environment, model.handle, options
        )
        self._profiler = library.get("CompiledModelGetProfiler", self._compiled)
        # These layouts have a size for each dimension that the file leaves open.
        signature = model.signatures[index]
        inputs = [
            library.get("GetCompiledModelInputTensorLayout", self._compiled, index, n, kind=_Layout)
            for n in range(library.count("GetNumSignatureInputs", signature))
        ]
        outputs = (_Layout * library.count("GetNumSignatureOutputs", signature))()
        library.call(
            "GetCompiledModelOutputTensorLayouts", self._compiled, index, len(outputs), outputs, 1
        )
        self._inputs = self._buffers("Input", inputs)
        self._outputs = self._buffers("Output", list(outputs))

    def run(self) -> list[Event]:
        """The events of one run. Their tags last until the next."""
        library, inputs, outputs = self._library, self._inputs, self._outputs
        library.call("ResetProfiler", self._profiler)
        library.call("StartProfiler", self._profiler)
        buffers = (len(inputs), inputs, len(outputs), outputs)
        library.call("RunCompiledModel", self._compiled, self._index, *buffers)
        library.call("StopProfiler", self._profiler)
        count = library.get("GetNumProfilerEvents", self._profiler, kind=c_int).value
        events = (Event * count)()
        library.call("GetProfilerEvents", self._profiler, count, events)
        return list(events)

    def _buffers(self, side: str, layouts: list[Any]) -> "ctypes.Array[c_void_p]":
        library, signature = self._library, self._model.signatures[self._index]
        buffers = (c_void_p * len(layouts))()
        for at, layout in enumerate(layouts):
            tensor = library.get(f"GetSignature{side}TensorByIndex", signature, at)
            kind = library.get("GetRankedTensorType", tensor, kind=_TensorType)
            kind.layout = layout
            needs = library.get(
                f"GetCompiledModel{side}BufferRequirements", self._compiled, self._index, at
            )
            buffers[at] = buffer = library.get(
                "CreateManagedTensorBufferFromRequirements",
                self._model.environment,
                byref(kind),
                needs,
            )
            self._clear(buffer)
        return buffers

    def _clear(self, buffer: c_void_p) -> None:
        """`ClearTensorBuffer` refuses the CPU's buffers before 2.2."""
        size, address = self._library.count("GetTensorBufferPackedSize", buffer), c_void_p()
        self._library.call("LockTensorBuffer", buffer, byref(address), _WRITE)
        ctypes.memset(address, 0, size)
        self._library.call("UnlockTensorBuffer", buffer)
