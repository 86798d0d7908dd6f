"""A loop that tells a dry run of each step at once, and ends it before a checkpoint."""

from typing import TYPE_CHECKING, Any

from stepscope import _names as names
from stepscope._dry_run import protocol
from stepscope._dry_run.run import DryRun
from stepscope._recording.events import ONE_STEP, SERIALIZING, Activity, Authority, Mark
from stepscope._recording.loop import Loop

if TYPE_CHECKING:
    from stepscope._runtime.runtime import Runtime


class DryLoop(Loop):
    """With several optimizers it counts each update, which serves as well for timing."""

    def __init__(self, runtime: "Runtime", run: DryRun) -> None:
        super().__init__(runtime)
        self._run = run
        self._authority = Authority.DETECTION  # the detector learns it late
        self._has_started = False

    def enter(self, activity: Activity, detail: Any = None) -> None:
        if activity.phase == names.CHECKPOINT and activity is not SERIALIZING:
            self._run.end("write a checkpoint")
        super().enter(activity, detail)

    def start(self, is_outside_step: bool = False) -> None:
        if not (self._has_started or self.runtime.outbox):
            self._has_started = True
            self._run.begin_loop()
        super().start(is_outside_step)

    def begin_step(self, authority: Authority = Authority.FRAMEWORK) -> None:
        self._authority = max(self._authority, authority)
        super().begin_step(authority)

    def end_step(self, mark: Mark = ONE_STEP) -> None:
        super().end_step(mark)
        if mark.count:
            self._count(mark.authority)

    def leave_update(self, only_optimizer: bool) -> None:
        super().leave_update(only_optimizer)
        self._count(Authority.DETECTION)

    def _end_unseen_step(self, next_model: int | None = None) -> bool:
        if has_ended := bool(super()._end_unseen_step(next_model)):
            self._count(Authority.DETECTION)
        return has_ended

    def _count(self, told_by: Authority) -> None:
        if told_by >= self._authority and not self.runtime.outbox:
            self._authority = told_by
            if not self._run.steps:
                self._run.tell(protocol.RANK, self.runtime.identity.rank_and_size()[0])
            self._run.end_step()
