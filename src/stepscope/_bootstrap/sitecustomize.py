"""`stepscope run` puts this folder on PYTHONPATH, so that every Python it starts runs this.

That includes old ones, and those that have no stepscope.
"""

import os
import sys


def _instrument():  # type: () -> None
    from stepscope._imports import isolated

    with isolated():
        import stepscope
        from stepscope._runtime.guard import guarded

        guarded(lambda: stepscope.instrument())()


def _join_dry_run(folder):  # type: (str) -> None
    try:
        from stepscope._dry_run import join
    except (ImportError, SyntaxError):
        # Nothing would end such a job, or keep it from saving. A later process is only its helper.
        if not any(name.startswith("events-") for name in os.listdir(folder)):
            os.write(2, ("ImportError: " + sys.executable + " has no stepscope\n").encode())
            os._exit(1)
    else:
        join(folder)


def _start():  # type: () -> None
    if "STEPSCOPE_DRY_RUN_DIR" in os.environ:
        _join_dry_run(os.environ["STEPSCOPE_DRY_RUN_DIR"])
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    try:
        from stepscope._deferred import start_in_time
    except (ImportError, SyntaxError):
        pass
    else:
        start_in_time(_instrument)
    # This file hides the environment's own `sitecustomize`, if there is one.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


_start()
