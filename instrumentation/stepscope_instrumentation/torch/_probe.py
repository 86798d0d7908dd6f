"""Logs one step's calls of modules, and the autograd nodes that each of them made."""

import sys
from bisect import bisect_right
from collections.abc import Callable
from functools import partial
from time import perf_counter
from types import ModuleType
from typing import Any

import torch

from stepscope.instrumentation import Patches, guarded
from stepscope.instrumentation._internal import (
    Anatomy,
    Loop,
    fields,
    has,
    listen,
    locations,
    names,
    runtime,
    settings,
    stacks,
)
from stepscope_instrumentation.torch import _graph, _tally
from stepscope_instrumentation.torch._calls import REPEATS, Call, Log, Names
from stepscope_instrumentation.torch._model import ModelFacts

_PART = "the time by module"
_NO_MODEL = "inference and the time by module are not measured"
_FIELDS = 5
_MAX_CALLS = 30_000
_MAX_NODES = 50_000
_SECONDS_PER_ITEM = 2e-5  # that a call or a node costs the probe, all told


def install(torch: ModuleType, patches: Patches) -> None:
    needed = ("autograd._get_sequence_nr", "_C._FunctionBase._sequence_nr")
    shows_models = has(torch.nn.Module(), "_modules", "_parameters", otherwise=_NO_MODEL)
    if shows_models and settings.PROBE.get() and all(patches.find(torch, p, _PART) for p in needed):
        listen(patches, runtime().listeners.probes, Probe)


class Probe:
    """Autograd numbers its nodes as they are made, so each call owns a range of numbers."""

    def __init__(self, loop: Loop) -> None:
        self.has_passes = False
        self.is_fetching = False  # a loader's transforms may be modules too
        self._is_replicated = self._is_higher_order = False
        self._loop = loop
        self._clock = loop.clock if loop.devices else None
        self._facts, self._names = ModelFacts(loop), Names()
        self._step = self._owner = Call.of_step()
        self._earlier = self._step.add(names.EARLIER_GRAPH)
        self._calls: list[Call] = [self._step, self._earlier]
        self._open: list[tuple[Call, Call, Any] | None] = []  # with what it interrupted
        self._forward_calls: dict[int, Call] = {}  # by the module's id
        self._backward_depth = 0
        self._in_compiled = False
        self._keeper: Call | None = None
        self._numbers = [torch.autograd._get_sequence_nr()]
        self._owners = [self._step]  # from each of those numbers on
        # Mark, time, call, whether backward, operator. Flat, so as not to wake the collector.
        self._log: list[Any] = []
        self._times: list[float] = []  # of the first entries, as the device has reached them
        self._hooked = 0
        self._last_pass_at: int | None = None  # the number of the next node, then
        loop.probe = self

    @property
    def cost(self) -> float:
        return (len(self._calls) + self._hooked + self._facts.modules) * _SECONDS_PER_ITEM

    @guarded
    def enter(self, module: Any, args: tuple[Any, ...] = ()) -> None:
        """Without a module, it is a compiled function, which is never looked into."""
        self._open.append(None)
        if self._in_compiled or self.is_fetching or len(self._calls) >= _MAX_CALLS:
            return
        self.has_passes = True
        outer = next((entry for entry in reversed(self._open) if entry), None)
        if self._backward_depth and not outer:  # a checkpoint computes it again
            call = self._forward_calls.get(id(module), self._owner).again()
        elif module is None:
            call = (outer[0] if outer else self._step).add(names.COMPILED_REGION)
        else:
            parent = outer[0] if outer else self._step
            call = parent.add(self._names.part(outer[2] if outer else None, module), type(module))
            if not self._backward_depth:
                self._forward_calls[id(module)] = call
                self._facts.note_call(module, args, is_outermost=not outer)
            if parent.count(id(module), call) == REPEATS:
                parent.site = locations.of_line(stacks.from_frame(sys._getframe()))
        self._calls.append(call)
        # Replicas run on threads of their own, each of which numbers its nodes from zero.
        if issubclass(type(module), torch.nn.DataParallel):
            self._is_replicated = len(fields(module).get("device_ids", ())) > 1
        self._in_compiled = module is None
        self._open[-1] = call, self._owner, module
        self._switch(call)

    @guarded
    def note_batch(self, batch: Any) -> None:
        self._facts.note_batch(batch)

    @guarded
    def leave(self) -> None:
        if self._open and (entry := self._open.pop()):
            self._in_compiled = False
            self._switch(entry[1])

    @guarded
    def watch_backward(
        self, outputs: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[], None] | None:
        """Takes the engine's arguments, and returns what to call after the pass."""
        creates_graph, inputs = args[2:4] if len(args) >= 4 else (False, ())
        self._is_higher_order |= bool(creates_graph)
        # `grad`, and `backward` with `inputs`, give no gradient to the other parameters.
        accumulates = kwargs.get("accumulate_grad") and not inputs
        self._facts.note_modes()
        if self._in_compiled or self._is_replicated or _graph.is_compiled():
            return None
        self.has_passes, interrupted, was_open = True, self._owner, self._open
        nodes = _graph.walk(
            outputs, _MAX_NODES - self._hooked, self._facts.differentiated if accumulates else {}
        )
        self._hooked += len(nodes)
        if not self._backward_depth:
            self._count_inner_turn(nodes, inputs)
        owned = [(node, self._owner_of(node.facts.number)) for node in nodes]
        for node, owner in owned:
            owner.own(node.facts)
            if owner is not self._earlier and any(n < self._numbers[0] for n in node.facts.inputs):
                self._keeper = owner
        handles = [
            node.function.register_prehook(partial(_enter_node, self, o, node.facts.name))
            for node, o in owned
        ]
        self._backward_depth, self._open = self._backward_depth + 1, []

        @guarded
        def finish() -> None:
            self._backward_depth, self._open = self._backward_depth - 1, was_open
            self._switch(interrupted)
            for handle in handles:
                handle.remove()

        return finish

    @guarded
    def leave_graph(self) -> None:
        """The rest of the backward pass is a wait for other ranks."""
        self._log_entry(self._step, False, "")

    def stop(self) -> None:
        self._loop.probe = None

    def is_ready(self) -> bool:
        unread = self._log[len(self._times) * _FIELDS :]
        for mark, logged_at in zip(unread[::_FIELDS], unread[1::_FIELDS], strict=True):
            at = self._clock.reached(mark) if self._clock and mark else logged_at
            if at is None:
                return False
            self._times.append(at)
        return True

    def anatomy(self) -> Anatomy | None:
        if not self.has_passes:
            return None
        log = Log(self._times, *(self._log[field::_FIELDS] for field in range(2, _FIELDS)))
        anatomy = _tally.anatomy(self._calls, log, self._is_higher_order)
        anatomy.nodes, anatomy.earlier_nodes = self._hooked, len(self._earlier.nodes)
        anatomy.graph_keeper = str((self._keeper and self._keeper.location()) or "")
        self._loop.publisher.model.describe(higher_order=int(self._is_higher_order))
        if any(call.has_inner_loop for call in self._calls):
            self._loop.publisher.model.describe(inner_loop=1)
        anatomy.figures += self._facts.publish(self._loop.publisher.model)
        return anatomy

    def _count_inner_turn(self, nodes: list[_graph.Node], wanted: Any) -> None:
        """Unlike the rows of a Jacobian, each turn starts anew from its variable."""
        before, self._last_pass_at = self._last_pass_at, torch.autograd._get_sequence_nr()
        if before is not None and _graph.first_use_of_variable(nodes, wanted) >= before:
            self._owner.inner_turns += 1

    def _switch(self, owner: Call) -> None:
        self._numbers.append(torch.autograd._get_sequence_nr())
        self._owners.append(owner)
        self._note(owner, "")

    def _note(self, owner: Call, operator: str) -> None:
        self._owner = owner
        self._log_entry(owner, self._backward_depth > 0, operator)

    def _log_entry(self, owner: Call, is_backward: bool, operator: str) -> None:
        mark = self._clock.mark(False) if self._clock else None
        self._log += (mark, perf_counter(), owner, is_backward, operator)

    def _owner_of(self, number: int) -> Call:
        index = bisect_right(self._numbers, number)
        return self._owners[index - 1] if index else self._earlier


@guarded
def _enter_node(probe: Probe, owner: Call, operator: str, gradients: Any) -> None:
    probe._note(owner, operator)
