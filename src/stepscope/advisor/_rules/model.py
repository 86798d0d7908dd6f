"""A part of the model that costs far more to train than to run."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import Module, Rank, Run
from stepscope._wording import count, duration
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Action, Finding, Severity, severity_of
from stepscope.advisor._rules.modes import slows_python
from stepscope.advisor._rules.probed import graph_grows, scale_of
from stepscope.advisor._rules.steady import is_serious, speedup_from, steady_seconds, steady_total

_USUAL_BACKWARD = 2  # times the forward pass
_SLICING = ("Select", "Slice", "Index", "CopySlices", "Gather", "AsStrided")
_EMBEDDING = "Embedding"


def slow_backward(run: Run) -> Iterator[Finding]:
    rank = run.typical
    if slows_python(rank) or graph_grows(rank) or rank.model.higher_order:
        return
    total = steady_total(rank)
    dear = []
    for module in _modules(rank):
        forward, backward = _times(rank, module)
        excess = backward - _USUAL_BACKWARD * forward
        is_large = is_serious(rank, excess, thresholds.BACKWARD_SHARE)
        slicing = sum(s for operator, s in module.operators if operator.startswith(_SLICING))
        slicing *= scale_of(rank).backward
        if is_serious(rank, slicing, thresholds.SLICING_SHARE):
            dear.append((module, forward, backward, slicing))
        elif is_large and backward >= forward * thresholds.BACKWARD_FACTOR:
            dear.append((module, forward, backward, excess))
    if not dear:
        return
    # The modules around it are dear only because of it.
    module, forward, backward, excess = max(dear, key=lambda row: (row[0].path.count("."), row[3]))
    if module.kind == names.EARLIER_GRAPH or _is_dense_update(rank, module):
        return
    evidence = (
        f"Its backward pass takes {duration(backward / rank.steps)} per step, "
        f"{backward / total:.0%} of the time, against {duration(forward / rank.steps)} forward."
    )
    operator, seconds = next(iter(module.operators), ("", 0.0))
    if operator:
        evidence += f" {min(seconds / module.backward, 1):.0%} of that is in {operator}."
    if operator.startswith(_SLICING):
        advice = (
            "Each piece that is read from or written into a large tensor costs a gradient of the "
            "whole. Work on the whole tensor, broadcast rather than repeat, or take the pieces at "
            "once with unbind or split and join them with stack."
        )
    else:
        advice = (
            f"Write {f'the operation behind {operator}' if operator else 'it'} another way, or "
            "detach the inputs that need no gradient."
        )
    yield Finding(
        "slow_backward",
        severity_of(excess / total),
        "One part's backward pass is far dearer than its forward",
        evidence,
        advice,
        seconds=excess,
        speedup=speedup_from(rank, excess),
        culprit=_outside_culprit(operator) if module.kind == names.NO_MODULE else str(module),
    )


def unused_gradients(run: Run) -> Iterator[Finding]:
    rank, model = run.typical, run.typical.model
    part = model.not_updated / (model.trainable or 1)
    # At least the weights' half of their backward pass goes. Ranks may share the optimizer out.
    seconds = steady_seconds(rank, names.BACKWARD) * part / 2
    if len(run.ranks) == 1 and is_serious(rank, seconds, thresholds.PYTHON_SHARE):
        yield Finding(
            "unused_gradients",
            "warning",
            "Gradients are computed that no optimizer uses",
            f"{count(model.not_updated, 'parameter')}, {part:.0%} of the trainable ones, "
            "get a gradient in each step but are in no optimizer.",
            "Freeze them with requires_grad_(False). If they are meant to learn, give them to the "
            "optimizer.",
            seconds=seconds,
            culprit=model.not_updated_in or None,
        )


def slow_optimizer(run: Run) -> Iterator[Finding]:
    rank = run.typical
    model, total = rank.model, steady_total(rank)
    seconds = steady_seconds(rank, names.OPTIMIZER)
    is_known = model.largest and model.trainable
    if not is_known or seconds < rank.steps * thresholds.MIN_MODEL_SECONDS_PER_STEP:
        return
    culprit, size = model.largest[0]
    evidence = (
        f"The optimizer takes {duration(seconds / rank.steps)} per step, {seconds / total:.0%} of "
        f"the time, to update {count(model.trainable, 'parameter')} in "
        f"{count(model.tensors, 'tensor')}."
    )
    severity: Severity = "info"
    saved = action = None
    idle = min(model.not_reached / (model.trainable or 1), 1.0)
    if seconds * idle >= total * thresholds.DENSE_UPDATE_SHARE:
        severity, saved = severity_of(seconds * idle / total), seconds * idle
        evidence += f" {idle:.0%} of them have a gradient that the backward pass did not reach."
        advice = (
            "This changes the results if they have momentum or weight decay. Leave frozen "
            "parameters out of the optimizer, or their gradients None."
        )
    elif (wasted := _wasted_on_embeddings(rank)) >= total * thresholds.DENSE_UPDATE_SHARE:
        severity, saved = severity_of(wasted / total), wasted
        evidence += (
            f" {model.not_looked_up / model.trainable:.0%} of them are rows of embeddings that the "
            "step did not look up."
        )
        advice = (
            "This changes the results: unused rows will get no momentum and no weight decay. Give "
            "the embeddings sparse=True, and an optimizer of their own such as SparseAdam."
        )
    elif seconds >= total * thresholds.OPTIMIZER_NOTABLE_SHARE:
        is_one_part = size >= model.trainable / 2
        share = thresholds.ONE_PART_OPTIMIZER_SHARE if is_one_part else thresholds.OPTIMIZER_SHARE
        if is_serious(rank, seconds, share, thresholds.SLOW_OPTIMIZER_SECONDS):
            severity = "warning"
        advice = (
            "Sums may round differently. Try the optimizer's fused=True or foreach=True. If the "
            "results may change, larger batches or a smaller or frozen culprit save more."
        )
        action = Action({"fused": True}, "optimizer")
    else:
        return
    yield Finding(
        "slow_optimizer",
        severity,
        "The optimizer takes the time",
        evidence,
        advice,
        seconds=saved or seconds,
        speedup=saved and speedup_from(rank, saved),
        culprit=culprit,
        breakdown=tuple((name, size / model.trainable) for name, size in model.largest),
        action=action,
    )


def _modules(rank: Rank) -> list[Module]:
    return [module for outermost in rank.model.modules for module in outermost.walk()]


def _times(rank: Rank, module: Module) -> tuple[float, float]:
    """Forward and backward, over the whole loop."""
    scale = scale_of(rank)
    forward = module.forward * scale.forward
    if module.kind == names.NO_MODULE:  # no call marks its forward pass, so this is the most
        around = sum(steady_seconds(rank, p) for p in (names.FORWARD, names.COMPUTE, names.OTHER))
        forward = around - sum(other.forward for other in rank.model.modules) * scale.forward
    return max(forward, 0.0), module.backward * scale.backward


def _outside_culprit(operator: str) -> str:
    return f"{operator or 'operations'} outside the modules, as in the loss"


def _is_dense_update(rank: Rank, module: Module) -> bool:
    is_found = _wasted_on_embeddings(rank) >= steady_total(rank) * thresholds.DENSE_UPDATE_SHARE
    return is_found and any(_EMBEDDING in inner.kind for inner in module.walk())


def _wasted_on_embeddings(rank: Rank) -> float:
    """A dense gradient is made for the whole table, and the whole table is updated."""
    model = rank.model
    part = model.not_looked_up / (model.trainable or 1)
    tables = [m for m in _modules(rank) if _EMBEDDING in m.kind and not m.children and part]
    gradients = sum(table.backward for table in tables) * scale_of(rank).backward
    return (steady_seconds(rank, names.OPTIMIZER) + gradients) * part
