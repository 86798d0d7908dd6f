"""Tells the part that a sampled stack plays for the step, where no hook can."""

import re
import threading
from collections.abc import Mapping
from types import CodeType

from stepscope import _names as names
from stepscope._diagnostics import bytecode, call_sites, dataflow, locations, stacks
from stepscope._diagnostics.call_sites import Chain, Sites
from stepscope._diagnostics.dataflow import Indices
from stepscope._diagnostics.locations import Location
from stepscope._diagnostics.stacks import Frame, Stack

_EVALUATING = re.compile(r"(^|_)(eval|evaluate|evaluation|val|valid|validate|validation|test)(_|$)")
_WAITING = ("threading", "queue", "concurrent.", "selectors", "multiprocessing.")
_MAX_HELPERS = 64

Calls = Mapping[CodeType, Indices]


def chain_of(stack: Stack) -> Chain:
    """`stack` is that of a call of a model."""
    return tuple((frame.code, _index(frame)) for frame in _named(stack))


def refine(
    location: Location, stack: Stack, chains: frozenset[Chain], updates_by_hand: bool
) -> Location:
    """With its part, and with a better name where that shows one."""
    if location.part:
        return location
    part = _part(frames := _named(stack), call_sites.of_chains(chains), updates_by_hand)
    if part == names.ENVIRONMENT:
        location = locations.of_environment(frames[::-1]) or location
    elif part == names.INPUT and stack[0].module.startswith(_WAITING):
        part, location = names.PREFETCHED, _helper_of(stack) or location
    return location._replace(part=part) if part else location


def _part(frames: Stack, sites: Sites, updates_by_hand: bool) -> str:
    calls = {code: dataflow.calls_of(own) for code, own in sites.items()}
    # Up to this frame, the thread stands where it does when it calls the model.
    depth = next((n for n, f in enumerate(frames) if _index(f) not in calls.get(f.code, ())), None)
    if depth is None or frames[depth].code not in calls:
        return ""
    parting, *called = frames[depth:]
    if any(_EVALUATING.search(frame.code.co_name) for frame in called):
        return ""
    if part := _collecting(frames[depth:], calls):
        return part
    own = calls[parting.code]
    if updates_by_hand and (
        _index(parting) in dataflow.descending(parting.code, own) or any(map(_updates, called))
    ):
        return names.UPDATE
    is_in_model = any(frame.code.co_name == "forward" for frame in frames[: depth + 1])
    feeds = not is_in_model and _index(parting) in dataflow.feeding(
        parting.code, sites[parting.code]
    )
    return names.INPUT if feeds else ""


def _collecting(frames: Stack, calls: Calls) -> str:
    part, step_is_models = "", any(code.co_name == "step" for code in calls)
    for frame in frames:
        if "step" in " ".join(frame.code.co_names + frame.code.co_varnames):
            own = calls.get(frame.code, frozenset())
            steps, loops = dataflow.stepping_environment(frame.code, own, step_is_models)
            if _index(frame) in steps:
                return names.ENVIRONMENT
            part = names.ROLLOUT if _index(frame) in loops else part
    return part


def _updates(frame: Frame) -> bool:
    is_optimizer = "optim" in frame.module.rpartition(".")[2]
    return is_optimizer or _index(frame) in dataflow.descending(frame.code, frozenset())


def _helper_of(waiting: Stack) -> Location | None:
    """Where another thread works for the package in which this one waits."""
    package = next((_package(f) for f in waiting if not locations.is_standard_library(f.code)), "")
    others = [
        t.ident for t in threading.enumerate() if t.ident and t is not threading.main_thread()
    ]
    for stack in stacks.of_threads(others[:_MAX_HELPERS]).values():
        is_working = stack and not stack[0].module.startswith(_WAITING)
        if is_working and package in map(_package, stack):
            return locations.of_stack(stack)
    return None


def _package(frame: Frame) -> str:
    return frame.module.partition(".")[0]


def _named(stack: Stack) -> Stack:
    """Outermost first, from the script or the cell."""
    return list(filter(locations.is_worth_naming, stacks.from_top_level(stack)))


def _index(frame: Frame) -> int:
    return bytecode.index_at(frame.code, frame.offset)
