"""Says what a job did, when none of it made a step."""

import os
from collections import Counter
from typing import TYPE_CHECKING

from stepscope import _names as names
from stepscope._recording.events import Activity, Role
from stepscope._recording.inference import LEAST_BATCHES
from stepscope._runtime import settings
from stepscope._runtime.guard import guarded
from stepscope._wording import count

if TYPE_CHECKING:
    from stepscope._recording.loop import Loop


def what_was_seen(loop: "Loop") -> str:
    """Empty if it has done nothing that a hook sees."""
    loop.aggregate()
    seen = Counter[str]()
    for activity, times in loop.detector.seen.items():
        seen[_kind(activity)] += times
    seen.pop("", None)
    if not seen or (loop.detector.has_trained and not loop.inference):
        return ""
    if loop.inference and loop.inference.batches:
        return f"The job ran a model on too few batches: a loop takes {LEAST_BATCHES} or more."
    listed = ", ".join(count(times, kind) for kind, times in seen.most_common())
    return f"The job made {listed}, but no update of the weights was seen."


@guarded
def leave_word(loop: "Loop") -> None:
    path = os.environ.get(settings.SEEN_FILE)
    if path and os.path.exists(path) and (seen := what_was_seen(loop)):
        with open(path, "w", encoding="utf-8") as file:
            file.write(seen)


def _kind(activity: Activity) -> str:
    if activity.phase == names.BACKWARD:
        return "gradient"
    kinds = {Role.FETCH: "loader read", Role.TRAIN: "model call", Role.INFER: "inference call"}
    return kinds.get(activity.role, "evaluation" * (activity.phase == names.EVALUATION))
