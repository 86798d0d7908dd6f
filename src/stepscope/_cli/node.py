"""One `stepscope run`, among the others that may have started ranks of the same job."""

import contextlib
import glob
import shlex
import socket
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import psutil

from stepscope._cli.meeting import Meetings, Roll
from stepscope._runtime import membership, settings
from stepscope._runtime.guard import guarded
from stepscope._runtime.identity import Identity
from stepscope._runtime.launchers import job_id, name_after
from stepscope._runtime.membership import Member
from stepscope_exporters._layout import run_folder

WAIT_SECONDS = 5.0  # for the other nodes, once our own job has ended
_POLL_SECONDS = 0.1


class Node:
    """Only the ranks know what job they are part of, so it listens to them."""

    def __init__(self, root: Path) -> None:
        self._root, self._id, self._meetings = root, uuid.uuid4(), Meetings(root)
        self._own = Identity().member()
        self._is_named = bool(settings.RUN.get() or job_id())
        self._keys: set[str] = set()
        self.run, self.size = self._own.run, 1
        self.shares_terminal = bool(self._own.launch)
        self.pids: dict[int, set[int]] = defaultdict(set)  # of our ranks, in a job with others
        self.has_ended: dict[int, bool] = {}  # each rank that shares the store, when last asked

    @property
    def folder(self) -> Path:
        return run_folder(self._root, self.run)

    @property
    def report_command(self) -> str:
        return f"stepscope report {shlex.quote(self.run)}"

    def recordings(self) -> set[Path]:
        return {self.folder / name for name in glob.glob("metrics-*", root_dir=self.folder)}

    @contextlib.contextmanager
    def listening(self, folder: Path) -> Iterator[dict[str, str]]:
        """Gives the variables that lead the job here."""
        path = str(folder / "node")
        try:
            server = socket.create_server(path, family=socket.AF_UNIX, backlog=socket.SOMAXCONN)
        except (OSError, AttributeError):  # too long a path, or Windows
            server = None
        if not server:
            yield {}
            return
        threading.Thread(target=self._serve, args=[server], daemon=True).start()
        yield {settings.NODE_SOCKET: path}
        membership.ask(path, None)  # answered when all before it have been dealt with

    def is_to_report(self, has_failed: bool) -> bool:
        """The node with the lowest rank in this store is, once the others have had time to end."""
        is_first_of_many = self._own.rank == 0 and self._own.size > 1
        try:
            if not self.pids and is_first_of_many and self._root.exists():
                self._join(self._own)  # rank 0 has recorded nothing, but others may have
                if self._roll(self.run).call(self._own.size):
                    self._enter(self._own)
            if self.pids:
                return self._await_others(has_failed)
        except OSError:
            pass
        finally:
            self._meetings.leave()
        return self._own.rank == 0

    def _await_others(self, has_failed: bool) -> bool:
        roll, deadline = self._roll(self.run), time.monotonic() + WAIT_SECONDS
        for rank in self.pids:
            roll.end(rank)
        while (ended := roll.call(self.size)) and roll.is_ours(min(ended)):
            self.has_ended = ended
            is_over = all(ended.values()) and (has_failed or len(ended) == self.size)
            if is_over or time.monotonic() > deadline:
                return True
            time.sleep(_POLL_SECONDS)
        return False

    @guarded
    def _serve(self, server: socket.socket) -> None:
        with server:
            while True:
                with server.accept()[0] as connection, contextlib.suppress(OSError, ValueError):
                    connection.settimeout(membership.PATIENCE_SECONDS)
                    if not (fields := membership.receive(connection)):
                        return
                    self._answer(connection, Member(*fields))

    def _answer(self, connection: socket.socket, member: Member) -> None:
        if member.run != self._own.run:  # the job has named its run itself
            membership.send(connection, member.run)
        elif member.launch != self._own.launch:  # it calls the launcher, so all ranks are ours
            membership.send(connection, member.run)
            self.size = member.size
        else:
            self._join(member)
            membership.send(connection, self.run)
            self._enter(member)

    def _join(self, member: Member) -> None:
        for key in [member.launch] if member.launch else member.addresses:
            if not self._is_named and key not in self._keys:
                self._keys.add(key)
                self._meet(member, key)

    def _meet(self, member: Member, key: str) -> None:
        # A shell that starts ranks by hand would give its name to all of its jobs.
        keeps_name = self._own.is_elastic or len(self._keys) > 1
        proposal = self.run if keeps_name else name_after(psutil.Process())

        def has_room(run: str) -> bool:
            """A rank that comes twice is of the next job, while a part of the last lingers."""
            return member.is_elastic or member.size == 1 or not self._roll(run).has(member.rank)

        with contextlib.suppress(OSError):  # a store that cannot be written, or has no locks
            self.run = self._meetings.join(key, proposal, has_room)

    def _enter(self, member: Member) -> None:
        if member.size > 1 or member.is_elastic:
            self.size = member.size
            self._roll(self.run).enter(member.rank)
            self.pids[member.rank].add(member.pid)

    def _roll(self, run: str) -> Roll:
        return Roll(self._root, run, self._id)
