"""What is worth trying: the findings' actions, and settings that the same evidence points to."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

from stepscope import _names as names
from stepscope._dry_run import protocol
from stepscope._dry_run.protocol import MODEL, OPTIMIZER, PROCESS
from stepscope._run import Loader, Run
from stepscope._tuning.record import Record
from stepscope._tuning.timing import TURNS, period
from stepscope._tuning.variants import Variant
from stepscope.advisor._rules import advise, loader_settings, thresholds
from stepscope.advisor._rules.finding import Action
from stepscope.advisor._rules.input_remedies import computes, in_memory
from stepscope.advisor._rules.loader_settings import PERSISTENT, PINNED, PREFETCH, WORKERS

_MOST_GUESSED_WORKERS = 8
_BUSY_WORKERS = 0.8  # of the time; a longer queue helps only those that have some to spare
_PREFETCH_FACTOR = 4  # times what it is


class Candidates:
    """`variants` are in the order to try them. `notes` say what is left out, and why."""

    def __init__(self, run: Run, survey: Record, allows_numerics: bool) -> None:
        self.notes: list[str] = []
        self.findings = [finding for finding in advise(run) if finding.severity != "info"]
        self._survey, self._loops = survey, {loop.loop: loop for loop in run.loops or [run]}
        longest = max(self._loops.values(), key=lambda loop: loop.typical.seconds)
        self._rank = longest.typical
        self._cores = max(int(longest.pool.each), 1)  # of each rank
        self.device = self._rank.model.device.partition(":")[0]
        found = [*self._advised(), *self._for_threads(), *self._for_waits(), *self._for_device()]
        numerics = list(self._numerics())
        if allows_numerics and not numerics:
            self.notes.append("What --allow numerics adds is on already, or needs PyTorch.")
        elif allows_numerics:
            found += numerics
        elif numerics:
            others = ", ".join(Variant.together(numerics).settings)
            self.notes.append(f"--allow numerics also tries what changes the results: {others}.")
        self.variants = [variant for variant in dict.fromkeys(found) if variant.changes]

    @property
    def workers(self) -> int:
        """The most that the unchanged job has in a loader."""
        return max((loader.workers for loader in self._rank.loaders), default=0)

    def _advised(self) -> Iterator[Variant]:
        for finding in self.findings:
            if not (action := finding.action) or action.changes_results:
                continue
            if not action.can_be_tried:
                self.notes.append(f"tune cannot set {action}. Try that by hand.")
            elif finding.id in ("input_bound", "worker_startup", "slow_copy"):
                rank = self._loops[finding.loop].typical if finding.loop else self._rank
                loader = next(loader for loader in rank.loaders if loader.name == action.target)
                yield from self._with_fewer_threads(loader, _plain(action, loader))
            else:
                yield Variant.of(action.target, None, **action.settings)

    def _for_threads(self) -> Iterator[Variant]:
        model, cores = self._rank.model, self._cores
        if model.device == "cpu" and model.threads > cores:
            yield Variant.of(PROCESS, num_threads=cores)
            yield Variant.of(PROCESS, num_threads=max(cores // 2, 1))

    def _for_waits(self) -> Iterator[Variant]:
        """Where the advisor sees too little room for a setting to be sure of a gain."""
        if not any(f.id == "input_bound" and not f.action for f in self.findings):
            return
        rank = self._rank
        for loader in rank.loaders:
            is_slow = (
                loader.wait + loader.evaluation_wait >= rank.seconds * thresholds.WARNING_SHARE
            )
            is_advised = any(f.action and f.action.target == loader.name for f in self.findings)
            is_movable = not in_memory(loader) and loader.sampler_share < thresholds.SAMPLER_SHARE
            if is_advised or not (is_slow and is_movable and WORKERS in loader.settings):
                continue
            if 0 < loader.work.seconds < loader.workers * rank.seconds * _BUSY_WORKERS:
                yield self._longer_queue(loader)
            workers = 2 * loader.workers or min(max(self._cores, 2), _MOST_GUESSED_WORKERS)
            more = loader_settings.for_workers(loader, workers, need_processes=True)
            yield from self._with_fewer_threads(loader, more)

    def _for_device(self) -> Iterator[Variant]:
        loader = max(self._rank.loaders, key=lambda loader: loader.wait, default=Loader(""))
        if self.device not in ("", "cpu", "mps") and loader.settings.get(PINNED) == 0:
            yield self._for_loader(loader, {PINNED: True})

    def _numerics(self) -> Iterator[Variant]:
        model, sites, facts = self._rank.model, self._survey.sites, self._survey.facts
        if not sites.get(MODEL) or not model.device:
            return
        # Of the Trainer's own optimizers, only this one can be asked for fused.
        if any(s.trainer != protocol.TRANSFORMERS or s.call == "AdamW" for s in sites[OPTIMIZER]):
            yield Variant.of(OPTIMIZER, fused=True)
        if model.precision == "float32":
            yield Variant.of(MODEL, autocast="bfloat16")
            if self.device == "cuda" or "float32_products" in model.modes:
                yield Variant.of(PROCESS, tf32=True)
        if (protocol.CONVOLUTIONS, MODEL) in facts:
            yield Variant.of(MODEL, channels_last=True)
        if (protocol.COMPILED, MODEL) not in facts and not self._rank.phases.get(names.COMPILE):
            actions = [finding.action for finding in self.findings if finding.action]
            yield from (
                Variant.of(MODEL, None, **a.settings) for a in actions if "compile" in a.settings
            )
            yield Variant.of(MODEL, compile=True)

    def _with_fewer_threads(
        self, loader: Loader, settings: Mapping[str, int | str]
    ) -> Iterator[Variant]:
        """As they are and, if the workers compute, with cores left for them."""
        yield (variant := self._for_loader(loader, settings))
        threads = max(self._cores - variant.workers, 1)
        model = self._rank.model
        competes = variant.workers and computes(loader) and model.device == "cpu"
        if competes and threads < model.threads:
            yield Variant.together([variant, Variant.of(PROCESS, num_threads=threads)])

    def _longer_queue(self, loader: Loader) -> Variant:
        # A queue that the run cannot empty would hide the wait, and not remove it.
        have = int(loader.settings.get(PREFETCH, 0))
        factor = min(have * _PREFETCH_FACTOR, len(self._survey.steps) // (4 * loader.workers))
        return self._for_loader(loader, {PREFETCH: factor}) if factor > have else Variant()

    def _for_loader(self, loader: Loader, settings: Mapping[str, int | str]) -> Variant:
        target = self._survey.targets.get(loader.name)
        if not target or loader.maker in ("skorch", "fastai"):
            self.notes.append(f"tune cannot change the loader of {loader.name}.")
            return Variant()
        if loader.evaluation_wait > loader.wait and not period(self._survey):
            self.notes.append(
                f"The loader of {loader.name} is not tried, because no whole evaluation was seen "
                "between steps. Raise --budget, or turn saving off while you tune."
            )
            return Variant()
        if WORKERS in settings:
            if (protocol.UNSPLIT, target) in self._survey.facts:
                self.notes.append(
                    f"The loader of {loader.name} gets no more workers, since each might read all "
                    "of an IterableDataset. Split it among them with get_worker_info in its class."
                )
                return Variant()
            most = min(loader.settings.get("shards") or math.inf, self._most_workers)
            if (protocol.SPAWNS, "") in self._survey.facts:  # each imports the job again
                most = min(most, max(2 * self._cores, 2 * loader.workers))
            if (workers := int(min(int(settings[WORKERS]), most))) <= loader.workers:
                return Variant()
            settings = {**settings, WORKERS: workers}
        if loader.maker == "transformers" and target != protocol.TRANSFORMERS:
            loader = dataclasses.replace(loader, maker="")  # the user's own, in a Trainer
        return Variant.of(target, loader, **settings)

    @property
    def _most_workers(self) -> float:
        """That can be timed, in a job that ends or saves early."""
        return math.inf if self._survey.could_go_on else max(len(self._survey.steps) // TURNS, 2)


def _plain(action: Action, loader: Loader) -> dict[str, int | str]:
    """Its settings under PyTorch's names."""
    plain = {
        loader_settings.name(loader, setting): setting for setting in (WORKERS, PERSISTENT, PINNED)
    }
    return {plain.get(name, name): value for name, value in action.settings.items()}
