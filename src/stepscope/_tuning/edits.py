"""The edits that make a variant, in the user's own files."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from stepscope._dry_run import protocol
from stepscope._dry_run.protocol import Settings, Site
from stepscope._tuning import source
from stepscope._tuning.record import Record
from stepscope._tuning.variants import Change, Variant

_BEFORE_LOOP = {
    "num_threads": "torch.set_num_threads({})",
    "gc_freeze": "gc.freeze()",
    "tf32": 'torch.set_float32_matmul_precision("high")',
}
_ONCE = "on the {model} that is called here, once, where it is made."
_IN_WORDS = {
    "detect_anomaly": "Remove the anomaly detection that is turned on here.",
    "autocast": "Put this call of the {model}, and its loss, inside "
    '`with torch.autocast("{device}", dtype=torch.{value}):`.',
    "channels_last": f"Call `.to(memory_format=torch.channels_last)` {_ONCE}",
    "compile": f"Set `model.forward = torch.compile(model.forward{{mode}})` {_ONCE}",
}
# By trainer and setting: the arguments that it has for it.
_TRAINERS: dict[tuple[str, str], Settings] = {
    ("lightning", "detect_anomaly"): {"detect_anomaly": False},
    (protocol.TRANSFORMERS, "fused"): {"optim": "adamw_torch_fused"},
    (protocol.TRANSFORMERS, "autocast"): {"bf16": True},
    (protocol.TRANSFORMERS, "compile"): {"torch_compile": True},
}
_CLASHES = {"fused": {"foreach": None}}
_CALLEES = {"__init__": "super().__init__()", "compile": "the model"}


class Edit(NamedTuple):
    file: str
    line: int
    old: str  # whole lines, from that one on
    new: str  # empty where only the text can say it
    text: str


def edits(variant: Variant, survey: Record, device: str) -> list[Edit]:
    whole: list[Edit] = []
    arguments: dict[Site, Settings] = {}
    for change in variant.changes:
        for site, edit in _edits_for(change, survey.sites, device):
            if isinstance(edit, Edit):
                whole.append(edit)
            else:
                arguments.setdefault(site, {}).update(edit)
    return sorted({*whole, *itertools.starmap(_set_arguments, arguments.items())})


def _edits_for(
    change: Change, sites: dict[str, list[Site]], device: str
) -> Iterator[tuple[Site, Edit | Settings]]:
    """Each is whole, or arguments for the call at its site."""
    setting, trainers = change.setting, sites.get(protocol.TRAINER)
    own = sites.get(setting) or sites.get(change.target) or []
    if not own:
        site = next(iter(sites.get(protocol.LOOP, ())), Site("", 0))
        code = _BEFORE_LOOP.get(setting, f"{change.name}={{}}").format(change.value)
        yield site, _in_words(site, f"Add `{code}`, once, before the training loop here begins.")
    for site in own:
        if trainers and change.target == protocol.TRANSFORMERS:
            yield trainers[-1], {change.name: change.value}
        elif trainers and (site.trainer, setting) in _TRAINERS:
            needed: Settings = {"use_cpu": True} if (setting, device) == ("autocast", "cpu") else {}
            if setting == "compile" and isinstance(change.value, str):
                needed = {"torch_compile_mode": change.value}
            yield trainers[-1], _TRAINERS[site.trainer, setting] | needed
        elif text := _IN_WORDS.get(setting):
            mode = f', mode="{change.value}"' if isinstance(change.value, str) else ""
            words = text.format(model=site.call, device=device, value=change.value, mode=mode)
            yield site, _in_words(site, words)
        elif setting == "num_threads":
            rewrite = source.with_argument(site, str(change.value))
            yield site, Edit(site.file, *rewrite, f"Set the number of threads to {change.value}.")
        else:
            yield site, {change.name: change.value, **_CLASHES.get(setting, {})}


def _in_words(site: Site, text: str) -> Edit:
    return Edit(site.file, *source.as_it_is(site), text)


def _set_arguments(site: Site, arguments: Settings) -> Edit:
    values = {name: f'"{v}"' if isinstance(v, str) else str(v) for name, v in arguments.items()}
    words = " and ".join(f"{name}={value}" for name, value in values.items() if value != "None")
    if not site.call:
        return _in_words(site, f"Have the class that is made here give super().__init__() {words}.")
    callee = _CALLEES.get(site.call, f"the {site.call}")
    text = f"Set {words} on {callee} here."
    for name, now in source.expressions(site, values).items():
        text += f" You may set {name} through `{now}` instead."
    return Edit(site.file, *source.with_keywords(site, values), text)
