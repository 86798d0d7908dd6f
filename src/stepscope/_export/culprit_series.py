"""A brief rank's function times: what has most of a heavy phase, and all the rest of it as one."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from stepscope import _names as names
from stepscope._metrics.registry import Labels

Values = list[tuple[Labels, float]]

_HEAVY_SHARE = 0.15  # of the loop's time; a lighter phase makes no straggler
_MIN_SAMPLED_SECONDS = 0.2
_CODE = (names.FUNCTION, names.FILE, names.LINE)


class CulpritSeries:
    """A phase's series add up to all its samples, so no function's share is too high."""

    def __init__(self) -> None:
        self._seen: dict[Labels, float] = {}
        # By phase and function. The second has only the exported ones; `()` stands for the rest.
        self._sampled: dict[str, dict[Labels, float]] = defaultdict(lambda: defaultdict(float))
        self._exported: dict[str, dict[Labels, float]] = {}

    def add(self, functions: Values, waits: Values, settings: Values) -> None:
        """Take what is new in the totals of `FUNCTION_TIME`, with the loaders' figures."""
        loader, workers = _awaited_loader(waits, settings)
        for labels, total in functions:
            new = total - self._seen.get(labels, 0.0)
            if new > 0 and (code := _code(named := dict(labels), loader, workers)) is not None:
                phase = str(named.get(names.PHASE, ""))
                self._sampled[phase][code] += new
                if exported := self._exported.get(phase):
                    exported[code if code in exported else ()] += new
            self._seen[labels] = total

    def admit(self, shares: dict[str, float], take_room: Callable[..., bool]) -> None:
        """`shares` are the phases', in the order of their claim."""
        for phase, share in shares.items():
            sampled = self._sampled[phase]
            total, code = sum(sampled.values()), max(sampled, key=sampled.__getitem__, default=())
            # The samples of the backward pass show only the line that starts it.
            is_heavy = share >= _HEAVY_SHARE and phase != names.BACKWARD
            if not (
                is_heavy and code and total >= _MIN_SAMPLED_SECONDS and sampled[code] > total / 2
            ):
                continue
            if take_room(_labels(phase, code), _labels(phase, ())):
                # A counter cannot fall, so a later one's past stays among the rest.
                first = {code: sampled[code], (): total - sampled[code]}
                self._exported.setdefault(phase, first).setdefault(code, 0.0)

    def series(self) -> Iterator[tuple[Labels, float]]:
        for phase, exported in self._exported.items():
            yield from ((_labels(phase, code), seconds) for code, seconds in exported.items())


def _labels(phase: str, code: Labels) -> Labels:
    return ((names.PHASE, phase), *code)


def _awaited_loader(waits: Values, settings: Values) -> tuple[object, float | None]:
    """The one that training waits for most, and its workers where that is known."""
    waited: dict[object, float] = defaultdict(float)
    for labels, seconds in waits:
        if (names.PHASE, names.DATA) in labels:
            waited[dict(labels).get(names.LOADER)] += seconds
    loader = max(waited, key=waited.__getitem__, default=None)
    wanted = {(names.LOADER, loader), (names.SETTING, "num_workers")}
    return loader, next((value for labels, value in settings if wanted <= set(labels)), None)


def _code(labels: dict[str, str | bool], loader: object, workers: float | None) -> Labels | None:
    """Whom those samples count for: `()` for no function, and None for not at all."""
    code = tuple((key, labels[key]) for key in _CODE if labels.get(key))
    is_workers = bool(labels.get(names.PROCESS))
    if labels.get(names.PHASE) != names.DATA:
        return None if is_workers else code
    is_awaited = (labels.get(names.LOADER) or None) == loader
    if is_workers:
        return code if is_awaited and labels.get(names.PART) != names.STARTING else None
    if not is_awaited or (loader and workers is None):
        return ()  # the thread may only be waiting for another
    return code if not workers or labels.get(names.PART) == names.SAMPLER else None
