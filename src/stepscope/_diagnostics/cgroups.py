"""The limits of CPU and memory that Linux's control groups, of version 1 or 2, put on a process.

A limit binds all that is below it, so each ancestor that the process can see is read.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from stepscope._runtime.interruptions import tolerate

_UNIFIED = ""  # version 2 names no controller
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
# All but the page cache, which can be given back. Shared memory and tmpfs cannot, and are in these.
_HELD = ("active_anon", "inactive_anon", "unevictable")


class Memory(NamedTuple):
    total: int
    available: int
    group: int = 0  # the id of the cgroup that sets the limit; 0 for the host


class Cgroups:
    """A group's id is its folder's inode, which is the same in every namespace."""

    def __init__(self, process: Path = Path("/proc/self")) -> None:
        self._process = process

    def cpu_quotas(self) -> dict[int, float]:
        """The cores that each group with a quota may use, by its id."""
        quotas = {}
        for group, folder in self._cpu_groups.items():
            quota = _numbers(folder / "cpu.max") or [
                *_numbers(folder / "cpu.cfs_quota_us"),
                *_numbers(folder / "cpu.cfs_period_us"),
            ]
            if len(quota) == 2 and all(quota):  # none is `max` or -1
                quotas[group] = quota[0] / quota[1]
        return quotas

    def tightest_memory(self, host: Memory) -> Memory:
        """The host's or a group's, whichever has the least left; of equals, the outermost."""
        found = [host]
        for group, folder in self._memory_groups.items():
            limits = [limit for name in _MEMORY_LIMITS for limit in _numbers(folder / name)]
            if group == next(reversed(self._memory_groups)):
                # Version 1 tells of the ancestors that a container hides.
                limits.append(_stat(folder).get("hierarchical_memory_limit", host.total))
            # For none, version 1 has a huge number.
            if (limit := min(limits, default=host.total)) < host.total:
                stat = _stat(folder)
                held = sum(stat.get(f"total_{key}", stat.get(key, 0)) for key in _HELD)
                found.append(Memory(limit, max(limit - held, 0), group))
        return min(found, key=lambda memory: memory.available)

    @functools.cached_property
    def _cpu_groups(self) -> dict[int, Path]:
        return self._groups("cpu")

    @functools.cached_property
    def _memory_groups(self) -> dict[int, Path]:
        groups = self._groups("memory")
        own = next(reversed(groups), None)
        return {
            group: folder
            for group, folder in groups.items()
            if group == own or _numbers(folder / "memory.use_hierarchy") != [0]
        }

    def _groups(self, controller: str) -> dict[int, Path]:
        """From the outermost to the process's own."""
        paths: dict[str, PurePosixPath] = {}
        for line in _lines(self._process / "cgroup"):
            _, controllers, path = line.split(":", 2)
            paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
        hierarchy = controller if controller in paths else _UNIFIED
        groups = {}
        for root, folder in self._mounts(hierarchy) if hierarchy in paths else ():
            own = paths[hierarchy]
            if own.is_relative_to(root) and ".." not in (below := own.relative_to(root)).parts:
                for level in (*reversed(below.parents), below):
                    with tolerate(OSError):
                        groups[(folder / level).stat().st_ino] = folder / level
        return groups

    def _mounts(self, hierarchy: str) -> Iterator[tuple[PurePosixPath, Path]]:
        """The group at the top of each, and where it is mounted; the widest first."""
        roots = {}  # a later mount hides an earlier one in the same place
        for line in _lines(self._process / "mountinfo"):
            mount, _, system = line.partition(" - ")
            kind, options = system.partition(" ")[0], system.rpartition(" ")[2].split(",")
            if (kind == "cgroup" and hierarchy in options) if hierarchy else kind == "cgroup2":
                root, place = map(_unescaped, mount.split(" ")[3:5])
                roots[place] = root
        for place in sorted(roots, key=lambda place: len(roots[place])):
            yield PurePosixPath(roots[place]), Path(place)


def allowed_cores(native_thread_id: int = 0) -> set[int]:
    """Each thread has a mask of its own, which a cpuset narrows too. By default, the caller's."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(native_thread_id)
    return set(range(os.cpu_count() or 1))


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _stat(folder: Path) -> dict[str, int]:
    rows = (line.partition(" ") for line in _lines(folder / "memory.stat"))
    return {key: int(value) for key, _, value in rows if value.isdecimal()}


def _numbers(path: Path) -> list[int]:
    return [int(word) for line in _lines(path) for word in line.split() if word.isdecimal()]


def _lines(path: Path) -> list[str]:
    with tolerate(OSError):
        return [os.fsdecode(line) for line in path.read_bytes().split(b"\n") if line]
    return []
