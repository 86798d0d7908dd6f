"""An agent's loop waits for the experience that it learns from."""

from collections.abc import Iterator

from stepscope import _names as names
from stepscope._run import FunctionTime, Rank
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.culprits import blame
from stepscope.advisor._rules.finding import Finding, severity_of
from stepscope.advisor._rules.samples import seconds_of
from stepscope.advisor._rules.steady import Loss, loss_in

_PARTS = (names.ENVIRONMENT, names.ROLLOUT)


def collected_share(rank: Rank) -> float:
    """Of the phase `data`."""
    unnamed = rank.phases.get(names.DATA, 0.0) - sum(loader.wait for loader in rank.loaders)
    sampled = [f for f in rank.functions if f.phase == names.DATA and not f.loader]
    share = seconds_of(_collecting(rank)) / (seconds_of(sampled) or 1.0)
    return share * max(unnamed, 0.0) / (rank.phases.get(names.DATA) or 1.0)


def waits_for_experience(rank: Rank) -> Iterator[Finding]:
    loss = loss_in(rank, names.DATA, part=collected_share(rank))
    if not loss.severity(rank.steps):
        return
    sampled = _collecting(rank)
    suspects = [function for function in sampled if function.part == names.ENVIRONMENT]
    acting = [function for function in sampled if function.part == names.ROLLOUT]
    suspects += filter(_is_foreign if suspects else _is_no_model, acting)
    found, part = blame(suspects), seconds_of(suspects) / seconds_of(sampled)
    if loss.share * part < thresholds.ENVIRONMENT_SHARE:
        yield _usual(loss)
        return
    yield Finding(
        "input_bound",
        severity_of(loss.share * part),
        "Training waits for its environment",
        f"Collecting experience takes {loss}. {part:.0%} of that is the environment and the code "
        "around it, not the policy.",
        f"Make {found.short_name or 'the environment'} cheaper. Or, which changes the experience "
        "that is collected, step several environments side by side, as a vector environment does.",
        seconds=loss.seconds * part,
        speedup=loss.speedup(rank, loss.seconds * part * found.share),
        culprit=found.culprit,
        breakdown=found.breakdown,
    )


def _usual(loss: Loss) -> Finding:
    return Finding(
        "input_bound",
        "info",
        "Collecting experience takes a fair part of the time",
        f"It takes {loss}, and the environment is no large part of the whole.",
        "Nothing, unless other experience will do: with several environments side by side, the "
        "policy acts for them all at once.",
        seconds=loss.seconds,
    )


def _collecting(rank: Rank) -> list[FunctionTime]:
    return [f for f in rank.functions if f.phase == names.DATA and f.part in _PARTS]


def _is_foreign(function: FunctionTime) -> bool:
    """Acting is a Python loop by its nature."""
    return function.work not in (*names.ARITHMETIC, names.PYTHON_LOOP)


def _is_no_model(function: FunctionTime) -> bool:
    code = function.code
    return not (code.callee.startswith(thresholds.MODEL_MODULES) or code.name.endswith("forward"))
