"""Keeps our imports and the job's apart, where a file of the job's has a library's name.

This module runs before anything is kept apart, so it imports next to nothing.
"""

from __future__ import annotations

import _thread
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType

# What the recording side imports, itself or through OpenTelemetry. A framework must never be
# among these: a job may well run on a checkout of one.
_LIBRARIES = sys.stdlib_module_names.difference(sys.builtin_module_names).union(
    ("certifi", "charset_normalizer", "google", "idna", "packaging", "psutil", "requests"),
    ("typing_extensions", "urllib3", "wrapt"),
)

_lock = _thread.allocate_lock()
_our_copies: dict[str, ModuleType] = {}


class isolated:
    """Inside it, a shadowed name means the library. Afterwards it means the job's file again."""

    _thread_id: int | None = None  # of the one that is inside, while names are swapped

    def __init__(self, loaded: ModuleType | None = None) -> None:
        """`loaded` limits it to one library, which looks itself up in `sys.modules` as it runs."""
        is_in_place = loaded and sys.modules.get(loaded.__name__) is loaded
        if is_in_place or isolated._thread_id == _thread.get_ident():
            self._names = set()
        elif loaded:
            self._names, _our_copies[loaded.__name__] = {loaded.__name__}, loaded
        else:
            self._names = shadowed()

    def __enter__(self) -> None:
        if self._names:
            _lock.acquire()
            isolated._thread_id = _thread.get_ident()
            self._jobs = _take(self._names, sys.modules)
            sys.modules.update(_take(self._names, _our_copies))
            sys.meta_path.insert(0, self)

    def __exit__(self, *_: object) -> None:
        if self._names:
            sys.meta_path.remove(self)
            _our_copies.update(_take(self._names, sys.modules))
            sys.modules.update(self._jobs)
            isolated._thread_id = None
            _lock.release()

    def find_spec(self, name: str, _: object, target: object = None) -> ModuleSpec | None:
        if name not in self._names:
            return None
        jobs = _jobs_folders()
        spec = PathFinder.find_spec(name, [path for path in map(str, sys.path) if path not in jobs])
        if not spec and name in sys.stdlib_module_names:  # another platform's
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def shadowed() -> set[str]:
    """The libraries for which an import of the job's gets a file of its own."""
    return {
        name
        for folder, files in _jobs_folders().items()
        for name in _LIBRARIES.intersection(file.partition(".")[0] for file in files)
        if (spec := PathFinder.find_spec(name, [folder])) and spec.origin and not _is_too_late(spec)
    }


def _jobs_folders() -> dict[str, list[str]]:
    """Those ahead of the standard library in which nothing is installed, with their files."""
    folders = {}
    for folder in map(str, sys.path):
        if folder == os.path.dirname(os.__file__):
            break
        if os.path.isdir(folder or ".") and os.access(folder or ".", os.R_OK):
            files = os.listdir(folder or ".")
            if not any(file.endswith(".dist-info") for file in files):
                folders[folder] = files
    return folders


def _is_too_late(jobs: ModuleSpec) -> bool:
    """Whether the job already has the library under that name, and so goes on getting it."""
    loaded = sys.modules.get(jobs.name)
    is_ours = isolated._thread_id is not None
    return bool(loaded) and getattr(loaded, "__file__", None) != jobs.origin and not is_ours


def _take(packages: set[str], modules: dict[str, ModuleType]) -> dict[str, ModuleType]:
    return {name: modules.pop(name) for name in list(modules) if name.partition(".")[0] in packages}
