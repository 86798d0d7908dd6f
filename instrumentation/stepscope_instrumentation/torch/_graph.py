"""Reads an autograd graph."""

import heapq
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from stepscope.instrumentation._internal import has
from stepscope_instrumentation.torch._frames import unobserved

# These only gather results, so a chain of them does not make a loop's turns need each other.
_GATHERING = ("Add", "Sub", "Cat", "Stack", "Copy", "IndexPut", "IndexAdd", "Scatter", "AsStrided")
_PRODUCTS = ("Addm", "Addb", "Addc", "Addr")


class NodeFacts(NamedTuple):
    number: int
    name: str
    inputs: tuple[int, ...]


class Node(NamedTuple):
    facts: NodeFacts
    function: Any


def is_compiled() -> bool:
    """Or may be, so that no hook may be put on its nodes."""
    compiled = sys.modules.get("torch._dynamo.compiled_autograd")
    unknown = "the parts of a backward pass are not measured"
    if compiled and not has(compiled, "compiled_autograd_enabled", otherwise=unknown):
        return True
    return bool(compiled and compiled.compiled_autograd_enabled)


def walk(outputs: Iterable[Any], limit: int, leaves: dict[int, bool]) -> list[Node]:
    """The latest first, as the engine runs them.

    `leaves` is told the parameters' ids, and whether each is only ever looked up.
    """
    with unobserved():
        roots = [output.grad_fn for output in outputs if issubclass(type(output), torch.Tensor)]
    waiting: list[tuple[int, int, Any]] = []
    seen: set[int] = set()

    def reach(functions: Iterable[Any], user: str = "") -> tuple[int, ...]:
        numbers = []
        for function in functions:
            if is_leaf(function):
                key = id(function.variable)
                leaves[key] = leaves.get(key, True) and user.startswith("Embedding")
            elif function is not None:
                numbers.append(number := function._sequence_nr())
                if id(function) not in seen:
                    seen.add(id(function))
                    heapq.heappush(waiting, (-number, len(seen), function))
        return tuple(numbers)

    reach(roots)
    nodes: list[Node] = []
    while waiting and len(nodes) < limit:
        negated, _, function = heapq.heappop(waiting)
        name = type(function).__name__
        inputs = reach([following for following, _ in function.next_functions], name)
        nodes.append(Node(NodeFacts(-negated, name, inputs), function))
    return nodes


def first_use_of_variable(nodes: list[Node], wanted: Iterable[Any]) -> int:
    """Of one that gets a gradient and is no parameter, as an attacked input or a fast weight."""
    with unobserved():
        made_by = [each.grad_fn for each in wanted if issubclass(type(each), torch.Tensor)]
    numbers = [function._sequence_nr() for function in made_by if function] or [
        node.facts.number
        for node in nodes
        for following, _ in node.function.next_functions
        if is_leaf(following) and not issubclass(type(following.variable), torch.nn.Parameter)
    ]
    return min(numbers, default=-1)


def is_leaf(function: Any) -> bool:
    return type(function).__name__ == "AccumulateGrad"


def depth(nodes: Iterable[NodeFacts]) -> int:
    """The length of the longest chain among them."""
    depths: dict[int, int] = {}
    for number, name, inputs in sorted(nodes):
        before = max((depths.get(other, 0) for other in inputs), default=0)
        depths[number] = before + (not name.startswith(_GATHERING) or name.startswith(_PRODUCTS))
    return max(depths.values(), default=0)
