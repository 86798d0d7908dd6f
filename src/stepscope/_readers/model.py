"""Reads what probed steps showed of a loop's model."""

from collections import defaultdict
from collections.abc import Iterator

from stepscope import _names as names
from stepscope._readers.totals import Totals, code_of
from stepscope._run import Code, GraphLoop, Model, Module

_SIZES = (
    "threads",
    "parameters",
    "trainable",
    "tensors",
    "not_updated",
    "not_reached",
    "not_looked_up",
)
_BATCH_SIZES = ("width", "longest", "mean_length")
_GRAPH_SIZES = (
    "first_nodes",
    "nodes",
    "earlier_nodes",
    "higher_order",
    "inner_loop",
    "unrolled",
    "unrolled_gradients",
)
_MAX_DEPTH = 32


def build_model(totals: Totals) -> Model:
    sizes = totals.by(names.MODEL_SIZE, names.ITEM)
    info = {labels.get(names.ITEM): text for labels, text in totals.of(names.MODEL_INFO)}
    largest = totals.by(names.MODULE_PARAMETERS, names.MODULE)
    return Model(
        device=info.get("device", ""),
        precision=info.get("precision", ""),
        graph_keeper=info.get("graph_keeper", ""),
        unrolled_in=info.get("unrolled_in", ""),
        not_updated_in=info.get("not_updated_in", ""),
        largest=tuple((name, round(size)) for name, size in _dearest_first(largest)),
        modes=frozenset(m for m, on in totals.by(names.MODE_ON, names.MODE).items() if on),
        modules=_modules(totals),
        loops=tuple(_loops(totals)),
        **{item: round(sizes.get(item, 0)) for item in _SIZES + _BATCH_SIZES + _GRAPH_SIZES},
    )


def _modules(totals: Totals) -> tuple[Module, ...]:
    forward, backward = (
        totals.by(names.MODULE_COST, names.MODULE, (names.PHASE, phase))
        for phase in (names.FORWARD, names.BACKWARD)
    )
    calls = totals.by(names.MODULE_CALLS, names.MODULE)
    operators: dict[str, dict[str, float]] = defaultdict(dict)
    for labels, seconds in totals.of(names.MODULE_OPERATOR_COST):
        operators[labels.get(names.MODULE, "")][labels.get(names.OPERATOR, "")] = seconds
    inside = defaultdict(list)
    for label in sorted(forward.keys() | backward.keys()):
        if label and label.count(names.MODULE_SEPARATOR) < _MAX_DEPTH:
            inside[label.rpartition(names.MODULE_SEPARATOR)[0]].append(label)

    def module(label: str, parents_path: str) -> Module:
        name, _, kind = label.rpartition(names.MODULE_SEPARATOR)[2].rpartition(" (")
        kind = kind.removesuffix(")") if name else kind
        path = ".".join(filter(None, [parents_path, name or kind]))
        return Module(
            name,
            kind,
            forward.get(label, 0.0),
            backward.get(label, 0.0),
            round(calls.get(label) or 1),
            children(label, path),
            path,
            tuple(_dearest_first(operators[label])),
        )

    def children(label: str, path: str) -> tuple[Module, ...]:
        found = [module(child, path) for child in inside[label]]
        return tuple(sorted((m for m in found if m.seconds > 0), key=lambda m: -m.seconds))

    return children("", "")


def _loops(totals: Totals) -> Iterator[GraphLoop]:
    figures: dict[tuple[str, Code], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for metric, key in (names.MODULE_LOOP_COST, names.PHASE), (names.MODULE_LOOP_SIZE, names.ITEM):
        for labels, value in totals.of(metric):
            figures[labels.get(names.MODULE, ""), code_of(labels)][labels.get(key, "")] = value
    for (_, code), of in figures.items():
        if nodes := round(of["nodes"]):
            yield GraphLoop(code, nodes, round(of["depth"]), of[names.FORWARD], of[names.BACKWARD])


def _dearest_first(amounts: dict[str, float]) -> list[tuple[str, float]]:
    return sorted((row for row in amounts.items() if row[1] > 0), key=lambda row: (-row[1], row[0]))
