"""Profiles a model in a process of its own, for `stepscope profile`.

Arguments: the file for the answer, the model, the number of runs, and a signature or nothing.
The answer is JSON lines: `{"outputs": ...}`, an `{"events": ...}` a run, or else `{"error": ...}`.
Its file is made only once LiteRT has been checked, so a crash with no file is not the model's.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from stepscope_instrumentation.litert._library import (
    LAST_EVENT,
    Library,
    LibraryError,
    Model,
    ProfiledSignature,
    decode,
)

OLDEST, NEWEST_TESTED = "2.1.3", "2.4.1"
_INSTALL = f"pip install 'ai-edge-litert>={OLDEST},<={NEWEST_TESTED}'"
_WARMUP_RUNS = 2


class CannotProfile(Exception):
    """Its message names the cause."""


def main(answer: str, path: str, runs: str, signature: str) -> None:
    try:
        library = _checked_library(Path(answer).parent)
        _append(answer, _replay(library, path, int(runs), signature))
    except CannotProfile as error:
        _append(answer, [{"error": str(error)}])


def _append(answer: str, records: Iterable[dict[str, Any]]) -> None:
    with open(answer, "a", encoding="utf-8") as lines:
        for record in records:
            print(json.dumps(record), file=lines)


def _replay(library: Library, path: str, runs: int, signature: str) -> Iterator[dict[str, Any]]:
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
            if events[-1][0] != LAST_EVENT:
                raise CannotProfile(f"a run has more than the profiler's {len(events):,} events")
            yield {"events": events}
    except LibraryError as error:
        raise CannotProfile(
            "LiteRT cannot run it on the CPU with inputs of zeros; it may need a custom operator, "
            f"or have an output whose size depends on the data ({error})"
        ) from None


def _checked_library(folder: Path) -> Library:
    try:
        import ai_edge_litert
    except ImportError:
        raise CannotProfile(f"LiteRT is not installed: {_INSTALL}") from None
    if (version := Version(ai_edge_litert.__version__)) < Version(OLDEST):
        raise CannotProfile(f"LiteRT {version} has no profiler that stepscope can use: {_INSTALL}")
    if sys.platform != "linux":
        raise CannotProfile("LiteRT's profiler has been checked only on Linux")
    unusable = f"the profiler of LiteRT {version} fails stepscope's check"
    try:
        from stepscope_instrumentation.litert._check import profiles_truly

        library = Library(str(Path(ai_edge_litert.__file__).with_name("libLiteRt.so")), version)
        if profiles_truly(library, folder):
            return library
    except (ImportError, OSError, AttributeError, LibraryError) as error:  # a part of it has gone
        unusable += f" ({error})"
    raise CannotProfile(f"{unusable}: {_INSTALL}")


if __name__ == "__main__":
    main(*sys.argv[1:])
