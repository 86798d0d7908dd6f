"""How the `stepscope run` commands of one job find each other, through the run store.

Nothing here waits for a lock.
"""

import contextlib
import hashlib
import itertools
import os
import secrets
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import IO

from stepscope_exporters._layout import run_folder

_ENDED = ".ended"


class Meetings:
    """The first to come with a key names the run, in a file that all who join keep a lock on.

    A lock ends with its process, so the file of a job that was killed misleads no later one.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._locked = contextlib.ExitStack()

    def join(self, key: str, proposal: str, has_room: Callable[[str], bool]) -> str:
        """The name of the live run with this key if it has room, and else the proposal."""
        digest = hashlib.sha256(os.fsencode(key)).hexdigest()[:16]
        folder = _make_folder(self._root, self._root / f".jobs-{os.getuid()}" / digest)
        latest = max((int(name) for name in os.listdir(folder) if name.isdecimal()), default=0)
        for path in (folder / str(number) for number in itertools.count(latest)):
            with contextlib.suppress(FileExistsError):
                self._found(path, proposal)
                break
            with contextlib.ExitStack() as opened:
                file = opened.enter_context(open(path, "r+b", buffering=0))
                if _is_locked(file) and has_room(name := os.fsdecode(file.read())):
                    _lock(file)
                    self._locked.push(opened.pop_all())
                    return name
        return proposal

    def leave(self) -> None:
        self._locked.close()

    def _found(self, path: Path, name: str) -> None:
        """Nobody sees the file before it is whole and locked."""
        handle, draft = tempfile.mkstemp(prefix="draft-", dir=path.parent)
        with contextlib.ExitStack() as opened:
            file = opened.enter_context(open(handle, "r+b", buffering=0))
            try:
                file.write(os.fsencode(name))
                os.fsync(handle)  # for other hosts
                _lock(file)
                os.link(draft, path)
            finally:
                os.unlink(draft)
            self._locked.push(opened.pop_all())


class Roll:
    """A file for each rank of a run, which says whose it is and whether its job has ended."""

    def __init__(self, root: Path, run: str, owner: uuid.UUID) -> None:
        self._root, self._owner = root, owner.bytes
        self._folder = run_folder(root, run) / ".ranks"

    def enter(self, rank: int) -> None:
        path = _make_folder(self._root, self._folder) / str(rank)
        path.write_bytes(self._owner)
        path.with_suffix(_ENDED).unlink(missing_ok=True)

    def end(self, rank: int) -> None:
        if self.is_ours(rank):
            (self._folder / f"{rank}{_ENDED}").touch()

    def has(self, rank: int) -> bool:
        return (self._folder / str(rank)).exists()

    def is_ours(self, rank: int) -> bool:
        return (self._folder / str(rank)).read_bytes() == self._owner

    def call(self, size: int) -> dict[int, bool]:
        """Whether each rank that has entered has ended."""
        files = set(os.listdir(self._folder))
        return {rank: f"{rank}{_ENDED}" in files for rank in range(size) if str(rank) in files}


def _make_folder(root: Path, folder: Path) -> Path:
    with contextlib.suppress(FileExistsError):
        root.mkdir(parents=True)
        (root / ".gitignore").write_text("*\n")  # as the store does, when it is the first
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _lock(file: IO[bytes]) -> None:
    """A byte of our own, since `F_TEST` need not see shared locks."""
    file.seek(secrets.randbits(30))
    os.lockf(file.fileno(), os.F_TLOCK, 1)


def _is_locked(file: IO[bytes]) -> bool:
    try:
        os.lockf(file.fileno(), os.F_TEST, 0)
    except (PermissionError, BlockingIOError):
        return True
    return False
