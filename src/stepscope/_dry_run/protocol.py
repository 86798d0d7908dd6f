"""What the tuner and a dry run tell each other, through files in the run's folder.

The tuner writes the plan. Each process appends events, as JSON lists: a kind, a time and details.
"""

from typing import Any, NamedTuple

PLAN, EVENTS = "plan.json", "events-"
MADE = "made"  # beside the runs' folders: a file for each path that one of them has created

# Kinds of event
HELLO = "hello"
RANK = "rank"
STEP = "step"
SITE = "site"  # what is set there, and a `Site`
PASS = "pass"  # the loader's target and name, and the steps so far
BATCH = "batch"  # the loader's target, the pass's number, the indices' key, its parts' fingerprints
PASS_END = "pass end"  # the loader's target, the pass's number, its samples
FACT = "fact"  # one of those below, and its target
LOSSES = "losses"
TEMPORARY = "temporary"  # a new path to be removed, and whether with all that is in it
LOADER = "loader"  # the target of one that has been made
END = "end"  # what the job was about to do, if anything, and a `Site`

RANDOM, STREAM, UNSPLIT, SPAWNS = "random", "stream", "unsplit", "spawns"
CONVOLUTIONS, COMPILED = "convolutions", "compiled"

# Targets of settings. A loader's is the place that makes it.
PROCESS, MODEL, OPTIMIZER, TRANSFORMERS = "process", "model", "optimizer", "transformers"
# Sites, besides those of the targets and of single settings
LOOP, TRAINER = "loop", "trainer"

LEAST_STEPS = 5

Settings = dict[str, Any]


class Plan(NamedTuple):
    tuner: int  # its process id
    settings: dict[str, Settings]  # by target
    steps: int  # it ends once it has made these, and has spent `least_seconds` on steps
    least_seconds: float
    most_seconds: float  # or here, if it has made `least_steps`
    is_checked: bool  # random numbers are pinned down, and batches and losses are told
    is_survey: bool = False  # it is stored, for the advisor
    least_steps: int = LEAST_STEPS


class Site(NamedTuple):
    """A line of the user's."""

    file: str
    line: int
    call: str = ""  # the name that is called there, if the setting is one of its arguments
    trainer: str = ""  # the library that it runs, if that chooses the setting

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"
