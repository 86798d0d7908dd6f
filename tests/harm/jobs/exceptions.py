import ctypes
import functools
import logging
import os
import signal
import sys
import threading
import warnings

from _common import IS_MEASURED, job, main, say, step, train

MISTAKE = {"STEPSCOPE_TRACE_EVERY": "sometimes", "STEPSCOPE_STRICT": "0"}


class Deadline:
    has_passed = False

    def __call__(self, *arguments, kind=TimeoutError):
        self.has_passed = True
        raise kind("time is up")


def step_until(condition):
    while not condition():
        with step():
            pass


def count_lost(deadline, start_clock):
    lost = 0
    for _ in range(150):
        deadline.has_passed = False
        try:
            start_clock()
            step_until(lambda: deadline.has_passed)
            lost += 1
        except (TimeoutError, ValueError):
            pass
    return lost


@job(STEPSCOPE_STRICT="0")
def a_handlers_exception_always_arrives():
    def function(number, frame):
        del number, frame
        deadline()

    train(1)
    deadline = Deadline()
    for handler in (deadline, functools.partial(deadline, kind=ValueError), function):
        signal.signal(signal.SIGALRM, handler)
        say(count_lost(deadline, lambda: signal.setitimer(signal.ITIMER_REAL, 0.002)))
    if IS_MEASURED:
        import stepscope

        before = stepscope.report().to_dict()["steps"]
        train(5)
        assert stepscope.report().to_dict()["steps"] == before + 5


@job(STEPSCOPE_STRICT="0")
def another_threads_exception_always_arrives():
    def interrupt():
        while go.acquire():
            threading.Event().wait(0.001)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(target, ctypes.py_object(TimeoutError))

    train(1)
    go, target = threading.Semaphore(0), ctypes.c_ulong(threading.get_ident())
    threading.Thread(target=interrupt, daemon=True).start()
    for _ in range(100):
        try:
            go.release()
            step_until(lambda: False)  # for ever, if it is swallowed
        except TimeoutError:
            pass
    say("all arrived")


@job(20, **MISTAKE)
def stderr_is_closed_under_a_logging_handler():
    logging.basicConfig()
    sys.stderr.close()
    train(20)
    say("done")


@job(20, **MISTAKE)
def there_is_no_stderr():
    sys.stderr = None
    train(20)
    say("done")


@job(20, PYTHONUNBUFFERED="", **MISTAKE)
def nobody_reads_stderr():
    reading, writing = os.pipe()
    os.dup2(writing, 2)
    os.close(reading)
    train(20)
    say("done")


@job(20, **MISTAKE)
def a_file_has_got_the_number_of_stderr():
    os.close(2)
    with open("results", "w") as results:
        train(20)
        say(results.fileno(), os.path.getsize("results"))


@job(20, protocol="http/protobuf")
def warnings_are_errors():
    warnings.simplefilter("error")
    train(20)
    say("done")


if __name__ == "__main__":
    main()
