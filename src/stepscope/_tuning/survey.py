"""The first run, of the unchanged job, which gives the findings."""

import os
import time

from stepscope._dry_run.protocol import LEAST_STEPS, Plan
from stepscope._errors import InputError
from stepscope._tuning.record import Record
from stepscope._tuning.runner import Runner
from stepscope._wording import count, duration
from stepscope.advisor._rules import thresholds

_SHARE = 1 / 12  # of the budget, for its steps
_LEAST_SECONDS = 2.0
_STRETCH = 4  # times that, for slow steps or a long evaluation
_LEAST_LIMIT = 30.0  # seconds, for the whole run


def survey_job(runner: Runner, budget: float) -> Record:
    """Raises for a job that cannot be tuned."""
    seconds, limit = max(_LEAST_SECONDS, budget * _SHARE), max(budget, _LEAST_LIMIT)
    plan = Plan(
        os.getpid(),
        settings={},
        steps=2 * thresholds.MIN_STEPS,
        least_seconds=seconds,
        most_seconds=seconds * _STRETCH,
        is_checked=True,
        is_survey=True,
        least_steps=thresholds.MIN_STEPS,
    )
    survey = runner.run(plan, limit, time.monotonic() + limit)
    steps = count(len(survey.steps), "step")
    if survey.has_failed:
        raise InputError(f"the job fails as it stands, after {steps}: {survey.error}")
    if not survey.is_instrumented:
        raise InputError("the command started no Python that loads stepscope, as one with -I or -E")
    if len(survey.steps) >= LEAST_STEPS:
        return survey
    if survey.is_cut_off:
        raise InputError(
            f"the job made {steps} in {duration(limit)}. Raise --budget if it is slow."
        )
    if survey.ending:
        raise InputError(
            f"after {steps} the job would {survey.ending}, which tune does not allow, and it needs "
            f"{LEAST_STEPS} to time. Turn that off, or put it later, while you tune."
        )
    raise InputError(
        f"the job made {count(len(survey.steps), 'training step')}, and tune needs at least "
        f"{LEAST_STEPS}. `stepscope run` says what it sees of a loop."
    )
