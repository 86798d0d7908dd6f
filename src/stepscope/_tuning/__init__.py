"""`stepscope tune`: measures what settings gain, in dry runs of the job."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from stepscope._readers.store import read_run
from stepscope._tuning import remarks
from stepscope._tuning.candidates import Candidates
from stepscope._tuning.edits import Edit, edits
from stepscope._tuning.rounds import Rounds
from stepscope._tuning.runner import SURVEY, Runner
from stepscope._tuning.survey import survey_job
from stepscope._tuning.trial import Trial
from stepscope.advisor._rules.course import has_verdict
from stepscope_exporters._layout import run_folder


@dataclass(frozen=True)
class Result:
    trials: list[Trial]
    best: Trial | None
    edits: list[Edit]  # that make the best
    cautions: list[str]  # about the best
    untried: list[Trial]  # for want of time
    notes: list[str]
    seconds: float
    is_diagnosed: bool = True  # the unchanged job made steps enough for findings


def tune(
    runner: Runner, budget: float, allows_numerics: bool, say: Callable[[str], object]
) -> Result:
    began = time.monotonic()

    def progress(message: str) -> None:
        say(f"{time.monotonic() - began:.0f} of {budget:g} s: {message}")

    progress("looking at the unchanged job")
    survey = survey_job(runner, budget)
    run = read_run(run_folder(runner.store, SURVEY))
    candidates = Candidates(run, survey, allows_numerics)
    rounds = Rounds(runner, survey, candidates, budget, progress)
    rounds.play()
    untried = [trial for trial in rounds.trials if not (trial.is_measured or trial.failure)]
    winners = [trial for trial in rounds.trials if trial.has_won]
    best = max(winners, key=lambda trial: trial.gain.speedup, default=None)
    notes = [*dict.fromkeys(candidates.notes), *remarks.on_survey(survey, candidates.findings)]
    if untried:
        enough = f"stepscope tune --budget {rounds.needed_budget} ..."
        notes.append(f"The budget has no room for more runs. `{enough}` should be enough.")
    return Result(
        trials=[trial for trial in rounds.trials if trial not in untried],
        best=best,
        edits=edits(best.variant, survey, candidates.device) if best else [],
        cautions=list(remarks.on_best(best, survey)) if best else [],
        untried=untried,
        notes=[*notes, *remarks.on_files(runner.files_left())],
        seconds=time.monotonic() - began,
        is_diagnosed=has_verdict(run),
    )
