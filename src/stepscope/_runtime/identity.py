"""Which run, attempt and rank this process belongs to."""

import os
import uuid
from collections.abc import Callable

from stepscope import _names as names
from stepscope._imports import isolated
from stepscope._runtime import launchers, membership, settings
from stepscope._text import exportable


class Identity:
    """A forked child keeps its ancestor's."""

    def __init__(self) -> None:
        self.instances: dict[int, str] = {}  # OpenTelemetry's id of each process, by its pid
        self.is_alone = False  # it trains by itself, though its launcher has started others
        self._first_pid = os.getpid()
        self._told: tuple[int, int] | None = None
        self._derived_run = ""
        self._agreed: dict[str, str] = {}  # the job's name for the run, by this node's
        self._attempt: str | None = None

    def set_rank(self, rank: int, world_size: int) -> None:
        """Take the framework's word, which is all there is under `mp.spawn`."""
        is_news = (rank, world_size) != self.rank_and_size()
        self._told = (rank, world_size)
        if is_news and self._agreed:  # with no address, since it is too late for another name
            _introduce(self.member()._replace(addresses=[]))

    def rank_and_size(self) -> tuple[int, int]:
        return self._told or launchers.rank_and_size()

    def may_be_a_job_of_its_own(self) -> bool:
        """Slurm and mpirun also start tasks that train alone, each under a name of its own."""
        return "RANK" not in os.environ and self._own_run() != launchers.job_id()

    def run(self) -> str:
        if (own := self._own_run()) not in self._agreed:
            self._agreed[own] = _introduce(self.member()) or own
        return self._agreed[own]

    def member(self) -> membership.Member:
        rank, size = self.rank_and_size()
        with isolated():
            launch, addresses = launchers.launch(), launchers.addresses(size)
        return membership.Member(
            self._own_run(), rank, size, os.getpid(), launch, addresses, launchers.is_elastic()
        )

    def _own_run(self) -> str:
        if not (named := exportable(settings.RUN.get()) or self._derived_run):
            with isolated():
                named = launchers.job_id() or launchers.name(self._first_pid)
            self._derived_run = named
        return named

    def attempt(self) -> str:
        """What the ranks of this start of the run have in common, and its other starts lack."""
        if self._attempt is None:
            pid = self._first_pid
            with isolated():
                start = launchers.named_start(pid) or launchers.eldest_rank(pid)
            self._attempt = f"{start}/{launchers.restarts()}"
        return self._attempt

    def agree_on_attempt(self, first_value: Callable[[str, str], str]) -> None:
        """Where no launcher tells. The function gives the first value that any rank gave a key."""
        with isolated():
            is_known = bool(launchers.named_start(self._first_pid))
        if not is_known:
            key = f"stepscope/attempt/{launchers.restarts()}"
            self._attempt = first_value(key, uuid.uuid4().hex)

    def attributes(self) -> dict[str, str | int]:
        return {names.RUN: self.run(), names.RANK: self.rank_and_size()[0]}


def _introduce(member: membership.Member) -> str:
    """Each node's `stepscope run` has a name of its own, until it hears from a rank."""
    path = os.environ.get(settings.NODE_SOCKET)
    return membership.ask(path, member) if path and (member.size > 1 or member.addresses) else ""
