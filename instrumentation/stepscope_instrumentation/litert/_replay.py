"""Profiles a model in a process of its own, for `stepscope profile`.

Arguments: the file for the answer, the model, the number of runs, and a signature or nothing.
The answer is JSON lines: `{"outputs": ...}`, an `{"events": ...}` a run, or else `{"error": ...}`.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepscope_instrumentation.litert._library import (
    Library,
    LibraryError,
    Model,
    ProfiledSignature,
    decode,
)

CHECKED_VERSION = "2.4.1"
_INSTALL = f"pip install ai-edge-litert=={CHECKED_VERSION}"
_WARMUP_RUNS = 2
_LAST_EVENT = "LiteRT::Run[Buffer sync]"  # a full profiler drops the later events


class CannotProfile(Exception):
    """Its message names the cause."""


def main(answer: str, path: str, runs: str, signature: str) -> None:
    with open(answer, "w", encoding="utf-8") as lines:
        try:
            for record in _replay(path, int(runs), signature):
                print(json.dumps(record), file=lines)
        except CannotProfile as error:
            print(json.dumps({"error": str(error)}), file=lines)


def _replay(path: str, runs: int, signature: str) -> Iterator[dict[str, Any]]:
    library = _checked_library()
    try:
        model = Model(library, path)
    except LibraryError as error:
        raise CannotProfile(f"LiteRT cannot load it, so it is probably damaged ({error})") from None
    keys = model.signature_keys()
    if signature and signature not in keys:
        raise CannotProfile(f"it has no signature {signature!r}, only {', '.join(keys)}")
    index = keys.index(signature) if signature else 0
    try:
        yield {"outputs": model.operator_outputs(), "signatures": keys, "signature": keys[index]}
        profiled = ProfiledSignature(model, index)
        for _ in range(_WARMUP_RUNS):
            profiled.run()
        for _ in range(runs):
            events = [
                [decode(e.tag), e.type, e.start_us, e.elapsed_us, e.node, e.subgraph]
                for e in profiled.run()
            ]
            if events[-1][0] != _LAST_EVENT:
                raise CannotProfile(f"a run has more than the profiler's {len(events):,} events")
            yield {"events": events}
    except LibraryError as error:
        raise CannotProfile(
            "LiteRT cannot run it on the CPU with inputs of zeros; it may need a custom operator, "
            f"or have an output whose size depends on the data ({error})"
        ) from None


def _checked_library() -> Library:
    try:
        import ai_edge_litert
    except ImportError:
        raise CannotProfile(f"LiteRT is not installed: {_INSTALL}") from None
    if (version := getattr(ai_edge_litert, "__version__", "")) != CHECKED_VERSION:
        raise CannotProfile(f"the profiler of LiteRT {version} has not been checked: {_INSTALL}")
    if sys.platform != "linux":
        raise CannotProfile("LiteRT's profiler has been checked only on Linux")
    return Library(str(Path(ai_edge_litert.__file__).with_name("libLiteRt.so")))


if __name__ == "__main__":
    main(*sys.argv[1:])
