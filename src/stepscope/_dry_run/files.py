"""Keeps a dry run from changing a file that was there before, or from leaving one half made."""

import builtins
import glob
import hashlib
import io
import os
import re
import shutil
import sys
from typing import Any

from stepscope._dry_run import protocol
from stepscope._dry_run.run import DryRun

_CHECKPOINT = re.compile(
    r"checkpoint|ckpt|\.(pth?|bin|safetensors|keras|h5|msgpack|tar|pkl|pickle|joblib|np[yz])$"
)
_COMPILERS = ("/__pycache__", "/torchinductor_", "/.triton/")
_SYSTEM = ("/dev/", "/proc/", "/sys/")
_MAX_COPIED = 64 << 20  # bytes; a larger file that is opened to be updated is a mapped dataset


class FileGuard:
    """What `open` would write to such a file goes to a copy. Any other change ends the run."""

    def __init__(self, run: DryRun) -> None:
        self._run = run
        self._scratch = os.path.dirname(run.folder)
        cache = os.path.realpath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        self._unguarded = (self._scratch, *([] if os.getcwd().startswith(cache) else [f"{cache}/"]))
        self._copies: dict[str, str] = {}
        self._routine: set[tuple[str, str]] = set()  # folders and endings, written from the start
        self._open = builtins.open

    def install(self) -> None:
        builtins.open = io.open = self.open
        handlers: dict[str, Any] = {
            "open": self._before_opening,
            "os.mkdir": lambda folder, *_: self._before_making(folder, is_temporary=True),
            "os.remove": self._before_removing_file,
            "os.rename": self._before_renaming,
            "os.truncate": self._before_removing,
            "shutil.rmtree": self._before_removing,
            "os.system": self._before_command,
            "subprocess.Popen": lambda _, words, *__: self._before_command(*words),
            "tempfile.mkdtemp": self._before_temporary_folder,
        }

        def audit(event: str, details: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*details)

        sys.addaudithook(audit)

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        writes = not set(mode).isdisjoint("wax+")
        if (writes or self._copies) and (path := self._guarded(file)):
            if writes and path not in self._copies and not os.path.isdir(path):
                self._before_writing(path, mode)
            file = self._copies.get(path, file)
        return self._open(file, mode, *args, **kwargs)

    def _before_writing(self, path: str, mode: str) -> None:
        folder, name = os.path.split(path)
        if "r" not in mode and _CHECKPOINT.search(name.lower()):
            kind = folder, os.path.splitext(name)[1]
            if self._run.steps < 2:
                self._routine.add(kind)
            elif kind not in self._routine:
                self._run.end(f"write {path}")
        if not self._is_users(path):
            is_log = "b" not in mode and "cache" not in name.lower() and not self._is_made(folder)
            self._before_making(path, is_temporary=not is_log)
            return
        copy = os.path.join(self._run.folder, _key(path))
        if "w" not in mode and os.path.getsize(path) <= _MAX_COPIED:
            shutil.copyfile(path, copy)
        elif "r" in mode:
            return
        self._copies[path] = copy

    def _before_opening(self, file: Any, mode: str | None, flags: int) -> None:
        # `tempfile` opens its files under their folder's name.
        if flags & (os.O_CREAT | os.O_TRUNC) and not os.path.isdir(path := self._guarded(file)):
            if flags & os.O_TRUNC and self._is_users(path):
                self._run.end(f"overwrite {path}")
            self._before_making(path, is_temporary=False)

    def _before_making(self, file: Any, is_temporary: bool) -> None:
        if (path := self._guarded(file)) and not (os.path.isdir(path) or self._is_users(path)):
            if is_temporary and not os.path.lexists(path):
                self._run.tell(protocol.TEMPORARY, path, False)
            with self._open(self._marker(path), "wb") as marker:
                marker.write(os.fsencode(path))

    def _before_temporary_folder(self, path: str) -> None:
        if not os.path.lexists(path):
            self._run.tell(protocol.TEMPORARY, os.path.abspath(os.fsdecode(path)), True)

    def _before_removing_file(self, file: Any, folder: int) -> None:
        if folder < 0:  # else it is `rmtree`, whose root has been let through
            self._before_removing(file)

    def _before_removing(self, file: Any, *_: Any) -> None:
        if self._is_users(path := self._guarded(file)):
            self._run.end(f"remove {path}")

    def _before_renaming(self, source: Any, target: Any, *_: Any) -> None:
        self._before_removing(source)
        if self._is_users(path := self._guarded(target)):
            self._run.end(f"overwrite {path}")
        self._before_making(target, is_temporary=True)

    def _before_command(self, *parts: Any) -> None:
        """Another program cannot be watched, but scripts often clear their output this way."""
        text = " ".join(map(os.fsdecode, parts))
        for arguments in re.findall(r"(?:^|[\s/;&|(])(?:rm|mv)\s([^;&|\n]*)", text):
            for word in arguments.split():
                for path in glob.glob(os.path.expanduser(word.strip("'\""))):
                    self._before_removing(path)

    def _guarded(self, file: Any) -> str:
        """Its real path, or nothing if it is nobody's work."""
        if not isinstance(file, str | bytes | os.PathLike) or not (name := os.fsdecode(file)):
            return ""
        path = name if name.startswith(_SYSTEM) else os.path.realpath(name)
        is_free = path.startswith((*_SYSTEM, *self._unguarded)) or any(
            c in path for c in _COMPILERS
        )
        return "" if is_free else path

    def _is_users(self, path: str) -> bool:
        """Whether something is there to lose that no dry run has made."""
        has_content = os.path.isdir(path) or (os.path.isfile(path) and os.path.getsize(path) > 0)
        return has_content and not self._is_made(path)

    def _is_made(self, path: str) -> bool:
        parent = os.path.dirname(path)
        return parent != path and (os.path.exists(self._marker(path)) or self._is_made(parent))

    def _marker(self, path: str) -> str:
        return os.path.join(self._scratch, protocol.MADE, _key(path))


def _key(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()
