"""The job's side of `stepscope tune`: a short run that saves nothing, and tells what it does."""

import functools

from stepscope._dry_run.files import FileGuard
from stepscope._dry_run.run import DryRun


@functools.cache
def join(folder: str) -> DryRun:
    """Make this process part of that run. The user's files are safe from then on."""
    run = DryRun(folder)
    FileGuard(run).install()
    return run
