"""Overrides the settings of the loaders that are made at one place, as an edit there would."""

import multiprocessing
import sys
from types import FrameType, ModuleType
from typing import Any

from stepscope.instrumentation import Patches
from stepscope.instrumentation._internal import DryRun, Function, Notes, fields, locations, protocol
from stepscope_instrumentation.torch import _datasets

_DEFAULT_PREFETCH = 2


def install(torch: ModuleType, patches: Patches, run: DryRun) -> Notes[str]:
    """Returns each loader's target."""
    targets: Notes[str] = Notes()

    # Not `__init__`, which some subclasses never call.
    def assign(original: Function) -> Function:
        def call(self: Any, name: str, value: Any) -> None:
            if name == "dataset" and not targets.get(self):
                target = _inherited(value, targets) or _new_target(run, self)
                targets.set(self, target)
                _describe(run, target, value)
            settings = run.settings(targets.get(self) or "")
            if name == "prefetch_factor" and settings.get("num_workers"):
                value = value or _DEFAULT_PREFETCH
            original(self, name, settings.get(name, value))

        return call

    patches.wrap(torch, "utils.data.DataLoader.__setattr__", assign, "a loader's settings")
    return targets


def _inherited(dataset: Any, targets: Notes[str]) -> str | None:
    """Accelerate and Lightning make a loader of their own from the user's."""
    frame: FrameType | None = sys._getframe()
    layers = {id(layer) for layer in _datasets.layers(dataset)}
    while frame:
        if not frame.f_globals.get("__name__", "").startswith("stepscope"):
            if locations.is_users(frame.f_code):
                break
            for value in list(frame.f_locals.values()):
                if (target := targets.get(value)) and id(fields(value).get("dataset")) in layers:
                    return target
        frame = frame.f_back
    return None


def _new_target(run: DryRun, loader: Any) -> str:
    site = run.site(type(loader).__name__)
    target = protocol.TRANSFORMERS if site.trainer == protocol.TRANSFORMERS else site.place
    run.tell_once(protocol.SITE, target, site)
    run.tell(protocol.LOADER, target)
    method = multiprocessing.get_start_method(allow_none=True)
    if (method or multiprocessing.get_all_start_methods()[0]) != "fork":
        run.tell_once(protocol.FACT, protocol.SPAWNS, "")
    return target


def _describe(run: DryRun, target: str, dataset: Any) -> None:
    facts = _datasets.facts(dataset)
    if facts["stream"]:
        run.tell_once(protocol.FACT, protocol.STREAM, target)
        if not facts["split"]:
            run.tell_once(protocol.FACT, protocol.UNSPLIT, target)
