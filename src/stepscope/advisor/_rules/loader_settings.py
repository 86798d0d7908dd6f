"""A loader's settings in the words of the library that the user sets them in."""

from typing import NamedTuple

from stepscope._run import Loader
from stepscope.advisor._rules.finding import Action

PINNED = "pin_memory"
WORKERS, PERSISTENT, PREFETCH = "num_workers", "persistent_workers", "prefetch_factor"
MULTIPROCESSING = "use_multiprocessing"  # Keras's alone


class _Words(NamedTuple):
    place: str
    prefix: str = ""
    renamed: tuple[tuple[str, str], ...] = ()  # to nothing, where the library has no such setting


_BY_MAKER = {
    "transformers": _Words(
        "in the TrainingArguments, or on a DataLoader of your own", "dataloader_"
    ),
    "skorch": _Words("on the net", "iterator_train__"),
    "fastai": _Words("on the DataLoaders"),
    "keras": _Words(
        "on the PyDataset, through its super().__init__",
        renamed=((WORKERS, "workers"), (PERSISTENT, ""), (PREFETCH, "max_queue_size")),
    ),
}
_PLAIN = _Words("on the DataLoader")


def name(loader: Loader, setting: str) -> str:
    words = _BY_MAKER.get(loader.maker, _PLAIN)
    prefix = words.prefix
    if loader.evaluation_wait > loader.wait:
        prefix = prefix.replace("train", "valid")
    return dict(words.renamed).get(setting, prefix + setting)


def place(loader: Loader) -> str:
    return _BY_MAKER.get(loader.maker, _PLAIN).place


def for_workers(loader: Loader, workers: int, need_processes: bool) -> dict[str, int]:
    """With the settings that go with them. Keras's are threads, which take turns with the GIL."""
    if loader.maker == "keras":
        return {WORKERS: workers, MULTIPROCESSING: True} if need_processes else {WORKERS: workers}
    return {WORKERS: workers} if loader.workers else {WORKERS: workers, PERSISTENT: True}


def action(loader: Loader, settings: dict[str, int]) -> Action:
    own = {name(loader, setting): value for setting, value in settings.items()}
    return Action({setting: value for setting, value in own.items() if setting}, loader.name)
