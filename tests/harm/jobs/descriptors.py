import contextlib
import os
import signal
import time

from _common import job, main, say, train, wait_until

OFTEN = {"OTEL_METRIC_EXPORT_INTERVAL": "100", "OTEL_BSP_SCHEDULE_DELAY": "100"}


def open_now():
    return [int(name) for name in os.listdir("/proc/self/fd") if int(name) > 2]


def is_empty(number):
    return os.fstat(number).st_size == os.lseek(number, 0, os.SEEK_CUR) == 0


def reuse_all(close):
    """Gives each number that was in use to a file of the job's."""
    signal.signal(signal.SIGUSR1, lambda *_: None)
    train(20, 0.01)
    time.sleep(0.13)  # between two writes of the store, whose file is open for an instant
    numbers = open_now()
    close(numbers)
    mine = [os.open(f"shard{index}", os.O_RDWR | os.O_CREAT) for index in range(32)]
    signal.raise_signal(signal.SIGUSR1)
    train(60, 0.01)
    if not (child := os.fork()):
        os._exit(not all(map(is_empty, mine)))
    say(all(map(is_empty, mine)), os.waitpid(child, 0)[1])


def close_each(numbers):
    for number in numbers:
        with contextlib.suppress(OSError):
            os.close(number)
    time.sleep(0.5)


@job(80)
def all_are_closed_at_once():
    reuse_all(lambda _: os.closerange(3, os.sysconf("SC_OPEN_MAX")))


@job(80, protocol="grpc")
def the_line_to_the_exporter_is_closed():
    reuse_all(close_each)


@job(20, protocol="http/protobuf", **OFTEN)
def new_files_get_the_lowest_numbers():
    before = set(open_now())
    train(20, 0.03)
    wait_until(lambda: {number for number in open_now() if number < 256} == before)
    say("nothing is in the way")


if __name__ == "__main__":
    main()
