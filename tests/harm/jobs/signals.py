import asyncio
import ctypes
import faulthandler
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from signal import SIGTERM, getsignal

from _common import job, main, say, train

TERMINATED = {"status": -SIGTERM, "state": "SIGTERM"}


def terminate():
    os.kill(os.getpid(), SIGTERM)
    say("went on")


def deadlock(libc):
    """Stuck in C, where no signal is of any use, when SIGTERM comes."""
    lock = ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(lock)
    subprocess.Popen(["sh", "-c", f"sleep 0.5; kill {os.getpid()}"])
    libc.pthread_mutex_lock(lock)


@job(30, **TERMINATED)
def handlers_are_seen_as_they_were_left():
    train(10)
    say([getsignal(number) for number in sorted(signal.valid_signals())])
    say(signal.signal(SIGTERM, signal.SIG_IGN), signal.signal(SIGTERM, signal.SIG_DFL))
    train(10)
    say(signal.set_wakeup_fd(-1), signal.pthread_sigmask(signal.SIG_BLOCK, []))
    say(faulthandler.unregister(SIGTERM))
    train(10)
    terminate()


@job(20, **TERMINATED)
def a_handler_hands_on_to_the_default():
    def handler(number, frame):
        say("cleaning up, then", before)
        signal.signal(number, before)
        terminate()

    train(20)
    before = signal.signal(SIGTERM, handler)
    terminate()


@job(40, state="SIGTERM")
def a_handler_lets_the_job_finish():
    calls = []
    signal.signal(SIGTERM, lambda *_: calls.append(threading.current_thread().name))
    train(20)
    terminate()
    train(20, 0.05)
    say(calls)


@job(20, status=3, state="SIGTERM")
def a_handler_leaves_at_once():
    train(20)
    signal.signal(SIGTERM, lambda *_: (say("leaving"), os._exit(3)))
    terminate()


@job(20)
def an_ignored_signal_stays_ignored():
    signal.signal(SIGTERM, signal.SIG_IGN)
    train(20)
    terminate()


@job(40)
def a_blocked_signal_waits_for_the_job():
    train(20)
    blocked = [SIGTERM, signal.SIGUSR1]
    signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
    for number in blocked:
        os.kill(os.getpid(), number)
    train(20, 0.02)
    say(sorted(signal.sigpending()), [signal.sigwait(blocked) for _ in blocked])


@job(status=-SIGTERM)
def faulthandler_from_before_the_first_step():
    with open("dump", "w+") as dump:
        faulthandler.register(SIGTERM, dump, all_threads=False)
        train(20)
        terminate()
        dump.seek(0)
        say("in terminate" in dump.read())
        faulthandler.unregister(SIGTERM)
    terminate()


@job(status=-SIGTERM)
def faulthandler_dumps_and_then_dies():
    train(20)
    faulthandler.register(SIGTERM, sys.stdout, all_threads=False, chain=True)
    terminate()


@job(20, state="finished")
def an_event_loop_gets_its_signals():
    async def serve():
        asyncio.get_running_loop().add_signal_handler(SIGTERM, stopped.set)
        train(10)
        terminate()
        await stopped.wait()

    stopped = asyncio.Event()
    train(10)
    asyncio.run(serve())
    say(getsignal(SIGTERM))


@job(20, **TERMINATED)
def a_short_time_out_for_sockets():
    socket.setdefaulttimeout(0.01)
    train(20, 0.01)
    say("trained")
    deadlock(ctypes.CDLL(None))


@job(status=-SIGTERM)
def stuck_in_c_with_the_gil():
    train(20)
    say("trained")
    deadlock(ctypes.PyDLL(None))


@job(20, protocol="grpc")
def no_child_of_ours_is_heard_of():
    signal.signal(signal.SIGCHLD, lambda *_: say("a child ended"))
    train(20, 0.01)
    try:
        os.wait()
    except ChildProcessError:
        say("no children")


@job(20)
def a_forked_child_dies_alone():
    train(10)
    if not (child := os.fork()):
        say(getsignal(SIGTERM), signal.set_wakeup_fd(-1))
        terminate()
    say(os.waitpid(child, 0)[1])
    time.sleep(0.7)
    train(10)


if __name__ == "__main__":
    main()
