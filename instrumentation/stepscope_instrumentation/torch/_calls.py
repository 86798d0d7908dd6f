"""The calls of modules in a probed step, and the names under which like ones are folded."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import nn

from stepscope.instrumentation._internal import Location, fields, locations, names
from stepscope_instrumentation.torch._graph import NodeFacts

REPEATS = 8  # calls of one module by one caller, which show a loop
_MAX_PATH = 400  # characters; deeper modules count as the one around them
_MAX_PART = 80


class Call:
    """Most have no containers of their own, since each one brings a collection nearer."""

    nodes: Sequence[NodeFacts] = ()  # its own, not its children's
    repeats: "dict[int, list[Call]] | None" = None  # its children, by the module's id
    site: Location | None = None  # the line that calls one of them again and again
    inner_turns = 0  # backward passes whose variable an earlier one may have updated
    own_forward = own_backward = forward_seconds = backward_seconds = 0.0
    shown: "Call | None" = None  # itself or the nearest around it that is long enough for a span

    def __init__(self, path: str, parent: "Call | None", kind: type | None) -> None:
        self.path, self.parent, self.kind = path, parent, kind

    @classmethod
    def of_step(cls) -> "Call":
        return cls("", None, None)

    def add(self, part: str, kind: type | None = None) -> "Call":
        path = f"{self.path}{names.MODULE_SEPARATOR}{part}" if self.path else part
        return Call(sys.intern(path) if len(path) <= _MAX_PATH else self.path, self, kind)

    def again(self) -> "Call":
        return Call(self.path, self, self.kind)

    def count(self, module_id: int, child: "Call") -> int:
        self.repeats = self.repeats or {}
        calls = self.repeats.setdefault(module_id, [])
        calls.append(child)
        return len(calls)

    @property
    def has_inner_loop(self) -> bool:
        """As an attack or MAML has. The graph does not show that its turns need each other."""
        return self.inner_turns > 1

    def own(self, node: NodeFacts) -> None:
        self.nodes = self.nodes or []
        self.nodes.append(node)  # type: ignore[attr-defined]

    def forward(self) -> Any:
        owners = self.kind.__mro__ if self.kind else ()
        return next((vars(base)["forward"] for base in owners if "forward" in vars(base)), None)

    def is_users(self) -> bool:
        code = getattr(self.forward(), "__code__", None)
        return code is not None and locations.is_users(code)

    def location(self) -> Location | None:
        """The user's `forward` that it is, or that it was called in."""
        if self.is_users():
            return locations.of_function(self.forward())
        return self.parent.location() if self.parent else None


class Log(NamedTuple):
    """From each time to the next, that call was the innermost."""

    times: list[float]
    calls: list[Call]
    is_backward: list[bool]
    operators: list[str]

    def slices(self) -> Iterator[tuple[float, float, Call, bool, str]]:
        return zip(self.times, self.times[1:], *self[1:], strict=False)


class Names:
    def __init__(self) -> None:
        self._by_parent: dict[int, dict[int, str]] = {}

    def part(self, parent: Any, module: Any) -> str:
        """As `layers.* (Block)`, or only the class where the caller has no name for it."""
        if (known := self._by_parent.get(id(parent))) is None:
            known = self._by_parent[id(parent)] = _children(parent, "")
        return part(known.get(id(module), ""), module)


def part(name: str, module: Any) -> str:
    kind = type(module).__name__[:_MAX_PART]
    return (f"{name[-_MAX_PART:]} ({kind})" if name else kind).replace(names.MODULE_SEPARATOR, "_")


def folded_children(parent: Any) -> list[tuple[str, Any]]:
    """Numbered siblings of one class share the name `*`."""
    children = [(n, m) for n, m in fields(parent).get("_modules", {}).items() if m is not None]
    numbered = Counter(type(module) for name, module in children if name.isdecimal())
    return [("*" if n.isdecimal() and numbered[type(m)] > 1 else n, m) for n, m in children]


def _children(parent: Any, prefix: str) -> dict[int, str]:
    """Also through lists and the like, which are never called themselves."""
    found: dict[int, str] = {}
    for name, child in folded_children(parent):
        found.setdefault(id(child), prefix + name)
        is_container = issubclass(type(child), nn.ModuleList | nn.ModuleDict | nn.Sequential)
        if is_container and len(prefix) < _MAX_PART:
            found = _children(child, f"{prefix}{name}.") | found
    return found
