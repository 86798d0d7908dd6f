"""Starts a dry run, watches it, and leaves nothing of it running."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from stepscope._diagnostics.cgroups import Cgroups
from stepscope._diagnostics.resources import host_memory
from stepscope._dry_run import protocol
from stepscope._dry_run.protocol import Plan
from stepscope._runtime import settings
from stepscope._tuning.record import EventReader, Record

SURVEY = "survey"  # the stored run's name

_POLL_SECONDS = 0.2  # no oftener, since each look takes a core from the job
_POLLS_PER_CENSUS = 5
_HELLO_SECONDS = 20.0
_RANKS_SECONDS = 1.5  # for the others to store a survey, once one has ended
_LEAST_FREE_MEMORY = 0.03
_LOG_TAIL = 1 << 16
# They remove the shared memory that the rest leave, and then end by themselves.
_CLEANERS = ("resource_tracker", "torch_shm_manager")
_SILENCE = {settings.SDK_DISABLED.variable: "true", "WANDB_MODE": "disabled"}


class Runner:
    def __init__(self, command: list[str], environment: dict[str, str], scratch: Path) -> None:
        self.store = scratch / "store"
        self._command, self._scratch, self._count = command, scratch, 0
        self._environment = {
            **environment,
            **_SILENCE,
            settings.DISABLED_INSTRUMENTORS.variable: "",  # they see the checkpoints coming
            settings.DIR.variable: str(self.store),
        }
        (scratch / protocol.MADE).mkdir()

    @classmethod
    @contextlib.contextmanager
    def open(cls, command: list[str], environment: dict[str, str]) -> Iterator["Runner"]:
        with tempfile.TemporaryDirectory(prefix="stepscope-tune-") as scratch:
            yield cls(command, environment, Path(scratch).resolve())

    def run(self, plan: Plan, patience: float, deadline: float) -> Record:
        """It is given up after `patience` seconds with no step, or at the deadline."""
        self._count += 1
        folder = self._scratch / str(self._count)
        folder.mkdir()
        (folder / protocol.PLAN).write_text(json.dumps(plan), encoding="utf-8")
        environment = {**self._environment, settings.DRY_RUN_DIR: str(folder)}
        environment[settings.RUN.variable] = SURVEY if plan.is_survey else folder.name
        if not plan.is_survey:
            environment |= {settings.SAMPLE_STACKS.variable: "0", settings.PROBE.variable: "0"}
        events = EventReader(folder)
        with open(folder / "log", "w+b") as log:
            job = _Job(self._command, environment, log.fileno())
            try:
                _watch(job, events, plan, patience, deadline)
            finally:
                job.kill()
                record = events.finish()
                for path, is_whole in reversed(record.temporary):
                    _remove(path, is_whole)
            log.seek(max(os.fstat(log.fileno()).st_size - _LOG_TAIL, 0))
            record.log = log.read().decode(errors="replace")
        shutil.rmtree(folder)
        return record

    def files_left(self) -> list[str]:
        """What the runs have created, without what lies inside a new folder."""
        markers = (self._scratch / protocol.MADE).iterdir()
        made = {Path(os.fsdecode(marker.read_bytes())) for marker in markers} - {Path()}
        return sorted(str(p) for p in made if os.path.lexists(p) and made.isdisjoint(p.parents))


def _remove(path: str, is_whole: bool) -> None:
    """A folder stays if it holds what the run is not known to have made."""
    with contextlib.suppress(OSError):
        (shutil.rmtree if is_whole else os.rmdir if os.path.isdir(path) else os.remove)(path)


def _watch(job: "_Job", events: EventReader, plan: Plan, patience: float, deadline: float) -> None:
    record, polls, cgroups = events.record, 0, Cgroups()
    while True:
        time.sleep(_POLL_SECONDS)
        status, now, polls = job.process.poll(), time.monotonic(), polls + 1
        events.read()
        if record.ending:
            is_stored = events.have_all_ended() or now > events.ended_at + _RANKS_SECONDS
            if is_stored or not plan.is_survey:
                return
        elif status is not None:
            record.status = status
            return
        record.silence = now - (events.steps[-1] if events.steps else record.began)
        # A run ends itself only after a step, and an evaluation may take hours.
        is_overdue = plan.is_survey and events.is_past(plan.least_steps, plan.most_seconds + 1)
        is_late = is_overdue or now > deadline
        if not record.ending and (is_late or record.silence > patience):
            record.is_cut_off = True
            return
        if not record.is_instrumented and record.silence > _HELLO_SECONDS:
            return
        if not polls % _POLLS_PER_CENSUS:
            job.note_descendants()
            memory = cgroups.tightest_memory(host_memory())
            if (
                memory.available < memory.total * _LEAST_FREE_MEMORY
                and job.memory() > memory.available
            ):
                record.status = -signal.SIGKILL  # before the kernel chooses another program
                return


class _Job:
    def __init__(self, command: list[str], environment: dict[str, str], log: int) -> None:
        self._mark = environment[settings.DRY_RUN_DIR]
        self._known: set[psutil.Process] = set()
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        self._root = psutil.Process(self.process.pid)

    def note_descendants(self) -> None:
        with contextlib.suppress(psutil.Error):
            self._known.update([self._root, *self._root.children(recursive=True)])

    def memory(self) -> int:
        return sum(info.rss for p in self._known if (info := _ask(p, "memory_info")))

    def kill(self) -> None:
        """With SIGKILL, since a handler of any other signal may save. It cannot be interrupted."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            spared_until, given_up_at = time.monotonic() + 1, time.monotonic() + 30
            while (alive := self._alive()) and time.monotonic() < given_up_at:
                for process in alive:
                    words = " ".join(_ask(process, "cmdline") or ())
                    if time.monotonic() > spared_until or not any(c in words for c in _CLEANERS):
                        _ask(process, "kill")
                time.sleep(0.01)
            self.process.poll()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _alive(self) -> list[psutil.Process]:
        """A launcher's ranks have sessions of their own, and a daemon has left the family."""
        self.note_descendants()
        for process in psutil.process_iter():
            if (_ask(process, "environ") or {}).get(settings.DRY_RUN_DIR) == self._mark:
                self._known.add(process)
        return [p for p in self._known if p.is_running() and _holds_resources(p)]


def _holds_resources(process: psutil.Process) -> bool:
    """A process counts as a zombie while its other threads still hold its ports and its GPU."""
    return (
        _ask(process, "status") != psutil.STATUS_ZOMBIE or (_ask(process, "num_threads") or 0) > 1
    )


def _ask(process: psutil.Process, method: str) -> Any:
    """None if it has gone, or is someone else's."""
    with contextlib.suppress(psutil.Error):
        return getattr(process, method)()
    return None
