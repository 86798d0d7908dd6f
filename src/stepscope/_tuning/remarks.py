"""What the user should know besides the figures."""

from collections import Counter
from collections.abc import Iterator

from stepscope._dry_run import protocol
from stepscope._tuning import samples, timing
from stepscope._tuning.record import Record
from stepscope._tuning.trial import Trial
from stepscope._wording import count, duration, short_paths, small_share
from stepscope.advisor._rules import thresholds
from stepscope.advisor._rules.finding import Finding
from stepscope.advisor._rules.input_remedies import STALE_COPIES
from stepscope.advisor._rules.loader_settings import PERSISTENT

_NOTABLE_START = 2.0  # seconds
_FILES_SHOWN = 4


def on_survey(survey: Record, findings: list[Finding]) -> Iterator[str]:
    steps = count(len(survey.steps), "step")
    if survey.ending and survey.ending.about_to:
        yield f"No run could go past {steps}, after which the job would {survey.ending}."
    if len(survey.steps) < thresholds.MIN_STEPS:
        advice = " Raise --budget." * survey.is_cut_off
        yield f"The job made {steps}, and findings need {thresholds.MIN_STEPS}.{advice}"
    for finding in findings:
        if finding.id == "cpu_saturated":
            yield f"The job was short of cores. {finding.evidence} {finding.advice}"
        elif not finding.action:
            yield f"{finding.title} [{finding.id}]. `stepscope run` has the advice."


def on_files(paths: list[str]) -> Iterator[str]:
    if paths:
        more = f" and {len(paths) - _FILES_SHOWN} more" * (len(paths) > _FILES_SHOWN)
        yield f"The job's runs left {', '.join(map(short_paths, paths[:_FILES_SHOWN]))}{more}."


def on_best(best: Trial, survey: Record) -> Iterator[str]:
    variant, (original, run) = best.variant, best.pairs[0]
    loaders = {change.target for change in variant.changes if change.loader}
    streams = {target for target in loaders if (protocol.STREAM, target) in survey.facts}
    if streams and variant.workers:
        yield "The stream's samples come in another order."
        if not streams <= {target for target, _ in run.epoch_samples}:
            yield "No run read it to its end, so check that it gives each sample to one worker."
    read = Counter(target for target, _ in run.passes)
    if any(read[target] < min(run.loaders[target], 2) for target in loaders):
        yield "The edit also changes a loader that no run came to, such as one for validation."
    if not all(samples.is_repeatable(survey, original, target) for target in loaders - streams):
        yield (
            "The samples differ from run to run, so they were checked only for repeats. Random "
            "augmentations will change, and workers copy any generator that the dataset keeps."
        )
    if (variant.workers or variant.sets(PERSISTENT)) and (protocol.RANDOM, "") in run.facts:
        yield "The dataset draws random numbers, so this changes the random augmentations."
    if variant.sets(PERSISTENT):
        yield STALE_COPIES
    if variant.sets("num_threads"):
        yield "With another number of threads, sums may round differently."
    if best.loss_shift is not None:
        yield f"This changes the results: the loss moved by {small_share(best.loss_shift)}."
        if by_itself := samples.loss_shift(survey, original):
            yield f"Between runs of the unchanged job, the loss moves by {small_share(by_itself)}."
    later = timing.later_start(original, run)
    if later >= _NOTABLE_START and variant.compiles:
        yield f"Compiling made the start {duration(later)} longer, which the gain leaves out."
