"""The run store on disk: a folder a run, with a manifest and a file a process and signal."""

import contextlib
import json
import logging
import os
import socket
import threading
import time
import uuid
import zlib
from pathlib import Path
from urllib.parse import quote

FORMAT_VERSION = 1
MANIFEST = "run.json"
DEFAULT_ROOT = ".stepscope"

_MAX_FOLDER_NAME = 160


def run_folder(root: Path, run: str) -> Path:
    """Any name gives one folder of its own, directly under the root."""
    name = quote(run, safe=" +=,@", errors="backslashreplace")
    if name.startswith("."):
        name = f"%2E{name[1:]}"
    if len(name) > _MAX_FOLDER_NAME:
        name = f"{name[:_MAX_FOLDER_NAME]}-{zlib.crc32(name.encode()):08x}"
    return root / name


def signal_files(folder: Path, signal: str) -> list[Path]:
    return sorted(folder.glob(f"{signal}-*.jsonl"))


def tail_file(path: Path) -> Path:
    """Holds what is not yet in that file, after a line that says where and when it was taken."""
    return path.with_suffix(".tail")


class RunWriter:
    """One process's files in a run. Nothing is created before the first line."""

    def __init__(self, root: Path, run: str) -> None:
        self.root = root
        self.run = run
        self.pid = os.getpid()
        self._folder = run_folder(root, run)
        self._process = f"{quote(socket.gethostname(), safe='')}-{self.pid}-{uuid.uuid4().hex[:6]}"
        self._created = self._made_root = self._warned = False
        self._lock = threading.Lock()
        self._sizes: dict[Path, int] = {}  # of the whole lines in each file

    def append(self, signal: str, line: str) -> bool:
        """The line is stored whole or not at all, so one that failed can be given again."""
        try:
            if not self._created:
                self._create()
            with self._lock:
                self._append(self._path(signal), line.encode())
        except OSError as error:
            self._warn_once(error)
            return False
        return True

    def replace_tail(self, signal: str, line: str | None) -> None:
        """A kill leaves the old one or the new. None removes it. Only `append` tells of faults."""
        path = self._path(signal)
        draft = path.with_suffix(".draft")
        with contextlib.suppress(OSError):
            if line is None:
                tail_file(path).unlink()
            else:
                head = json.dumps({"follows": self._sizes.get(path, 0), "time": time.time()})
                draft.write_bytes(f"{head}\n{line}".encode())
                draft.replace(tail_file(path))

    def recreate_deleted(self, signal: str) -> bool:
        """Begin anew the files that have gone. Returns whether this signal's is among them."""
        gone = [path for path in list(self._sizes) if _is_gone(path)]
        if not gone or _is_gone(self.root.parent):  # such as a job's own temporary folder
            return False
        for path in gone:
            del self._sizes[path]
        self._created = False
        return self._path(signal) in gone

    def _warn_once(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            with contextlib.suppress(OSError, ValueError):  # from a stream that the job has closed
                logging.getLogger("stepscope").warning(
                    "stepscope: cannot write the run to %s (%s), and will keep trying; "
                    "the job is not affected",
                    self._folder,
                    error.strerror,
                )

    def _path(self, signal: str) -> Path:
        return self._folder / f"{signal}-{self._process}.jsonl"

    def _append(self, path: Path, line: bytes) -> None:
        size = self._sizes.get(path, 0)
        # Opened anew each time, so that a forked child inherits no half-written buffer.
        try:
            with open(path, "r+b" if size else "wb") as file:
                file.seek(size)
                file.write(line)
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(path, size)
            raise
        self._sizes[path] = size + len(line)

    def _create(self) -> None:
        with contextlib.suppress(FileExistsError):
            self.root.mkdir(parents=True)
            self._made_root = True
        # A folder that was there before may hold the user's own files, which git must still see.
        if self._made_root:
            (self.root / ".gitignore").write_text("*\n")
        self._folder.mkdir(exist_ok=True)
        if not (self._folder / MANIFEST).exists():
            draft = self._folder / f".{self._process}"
            draft.write_text(json.dumps({"format": FORMAT_VERSION, "run": self.run}) + "\n")
            draft.replace(self._folder / MANIFEST)
        self._created = True


def _is_gone(path: Path) -> bool:
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
