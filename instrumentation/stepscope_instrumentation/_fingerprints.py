"""What a checked dry run needs to tell whether two runs get the same samples."""

import random
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from stepscope.instrumentation._internal import DryRun, fields, protocol

_MAX_BATCHES = 2000  # that are told, of each loader
_MAX_PARTS = 8
_MAX_ROWS = 64
_MAX_COLUMNS = 256
_MAX_DEPTH = 5


class BatchTeller:
    """Tells the tuner the fingerprints of each loader's first batches."""

    def __init__(self, run: DryRun) -> None:
        self._run, self._told = run, Counter[str]()

    def tell(self, target: str, epoch: int, key: int | None, batch: Any) -> None:
        """Batches with the same epoch and key should be the same in each run."""
        self._told[target] += 1
        if self._told[target] <= _MAX_BATCHES:
            self._run.tell(protocol.BATCH, target, epoch, key, fingerprint(batch))


def fingerprint(batch: Any) -> list[list[float]]:
    """A number for each row of each part. It is no hash, since sums round by the threads used."""
    return list(islice(filter(None, map(_rows, _parts(batch))), _MAX_PARTS))


def length(batch: Any) -> int:
    shapes: Iterator[Any] = (getattr(part, "shape", ()) for part in _parts(batch))
    return next((int(shape[0]) for shape in shapes if len(shape)), 0)


def _parts(batch: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(batch, str | int | float) or hasattr(type(batch), "__array__"):
        yield batch
    elif depth < _MAX_DEPTH:
        named = batch if isinstance(batch, Mapping) else fields(batch)
        for part in batch if isinstance(batch, list | tuple) else named.values():
            yield from _parts(part, depth + 1)


def _rows(part: Any) -> list[float]:
    if isinstance(part, str):
        return [zlib.crc32(part.encode(errors="replace"))]
    if not (numpy := sys.modules.get("numpy")):
        return []
    if (torch := sys.modules.get("torch")) and isinstance(part, torch.Tensor):
        if part.layout is not torch.strided or part.is_nested:
            return []
        part = torch.atleast_1d(part.detach())[:_MAX_ROWS].cpu()
        part = part.float() if part.dtype is torch.bfloat16 else part
    array = numpy.atleast_1d(numpy.asarray(part))[:_MAX_ROWS]
    if array.dtype.kind not in "biufc" or not array.size:
        return []
    table = array.reshape(len(array), -1)
    # An odd stride, so as not to land in one column of each line of an image.
    table = numpy.abs(table[:, :: table.shape[1] // _MAX_COLUMNS | 1]).astype(float)
    weights = numpy.sqrt(numpy.arange(1, table.shape[1] + 1))
    return (numpy.nan_to_num(table, posinf=0.0) * weights).sum(1).tolist()  # type: ignore[no-any-return]


def seed(number: int) -> None:
    """The global generators of Python, NumPy and PyTorch on the CPU."""
    random.seed(number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(number)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(number)


class RandomState:
    """Of those generators, now."""

    def __init__(self) -> None:
        numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
        self._python = random.getstate()
        self._numpy = numpy.random.get_state() if numpy else None
        self._torch = torch.get_rng_state() if torch else None

    def has_moved(self) -> bool:
        now = RandomState()
        if self._numpy and now._numpy:
            (_, key, *position), (_, key_now, *position_now) = self._numpy, now._numpy
            if position != position_now or (key != key_now).any():
                return True
        is_torchs = self._torch is not None and not self._torch.equal(now._torch)
        return is_torchs or self._python != now._python

    def restore(self) -> None:
        random.setstate(self._python)
        if self._numpy:
            sys.modules["numpy"].random.set_state(self._numpy)
        if self._torch is not None:
            sys.modules["torch"].set_rng_state(self._torch)
