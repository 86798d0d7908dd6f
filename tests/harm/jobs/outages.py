import contextlib
import os
import resource
import shutil
from pathlib import Path

from _common import IS_MEASURED, job, main, say, train, wait_until

STORE = Path(".stepscope")
UNWRITABLE = "cannot write the run"


@contextlib.contextmanager
def limit(kind, value):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    yield
    resource.setrlimit(kind, before)


def begin():
    train(10)
    if not IS_MEASURED:
        STORE.mkdir()
    wait_until(lambda: not IS_MEASURED or list(STORE.glob("*/traces-*")))
    return max((path.stat().st_size for path in STORE.glob("*/metrics-*")), default=0)


def has_every_trace(run, folder):
    stored = "".join(path.read_text() for path in folder.glob(".stepscope/*/traces-*"))
    assert stored.count('"train step"') == run.ranks[0].steps


@job(80, warning=UNWRITABLE, check=has_every_trace, STEPSCOPE_TRACE_EVERY="1")
def the_disk_fills_in_the_middle_of_a_line():
    with limit(resource.RLIMIT_FSIZE, begin() + 100):
        train(60, 0.015)
    train(10)
    say("done")


def is_ignored_by_git(run, folder):
    assert (folder / STORE / ".gitignore").read_text() == "*\n"


@job(60, warning=UNWRITABLE, check=is_ignored_by_git)
def the_disk_is_full_at_the_start():
    with limit(resource.RLIMIT_FSIZE, 0):
        train(50, 0.015)
    train(10)
    say("done")


@job(80, warning=UNWRITABLE)
def the_store_is_away_for_a_while():
    begin()
    STORE.rename("away")
    train(60, 0.015)
    os.rename("away", STORE)
    train(10)
    say("done")


@job(40, warning=UNWRITABLE)
def the_store_is_deleted():
    begin()
    STORE.rename("deleted")
    shutil.rmtree("deleted", ignore_errors=True)
    train(30, 0.015)
    say("done")


@job(80, warning="Too many open files", STEPSCOPE_STRICT="0")
def descriptors_run_out():
    begin()
    with limit(resource.RLIMIT_NOFILE, 3):
        train(60, 0.015)
    train(10)
    say("done")


@job(30, warning="Too many open files", STEPSCOPE_STRICT="0")
def descriptors_run_out_at_the_first_step():
    if IS_MEASURED:
        from stepscope import step  # noqa: F401
    with limit(resource.RLIMIT_NOFILE, 3):
        train(20)
    train(10)
    say("done")


if __name__ == "__main__":
    main()
