import atexit
import os
import sys
import threading

from _common import job, main, say, train


def after_main(work):
    threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()


@job(30, protocol="http/protobuf")
def a_thread_starts_training_after_main():
    def work():
        train(30)
        if not (child := os.fork()):
            os._exit(0)
        say(os.waitpid(child, 0)[1])

    after_main(work)


@job(30)
def an_exit_hook_trains_some_more():
    atexit.register(lambda: (train(10), say("done")))
    train(20)


@job(10)
def all_training_is_in_an_exit_hook():
    atexit.register(lambda: (train(10), say("done")))


@job()
def a_daemon_thread_trains_to_the_last():
    threading.Thread(target=train, args=(10**9, 0), daemon=True).start()
    train(20, 0.01)
    say("done")


@job(20, status=4, state="exit status 4", protocol="http/protobuf")
def the_job_skips_its_exit_hooks():
    train(20)
    say("done")
    os._exit(4)


@job(20)
def a_thread_ends_the_process():
    train(20)
    say("done")
    threading.Thread(target=os._exit, args=[0]).start()
    threading.Event().wait()


@job(20)
def the_job_becomes_another_program():
    train(10)
    try:
        os.execv("/no/such/program", ["none"])
    except FileNotFoundError:
        train(10)
    os.execlp("echo", "echo", "replaced")


@job(20)
def no_thread_can_be_started():
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    threading.Thread.start = refuse
    train(20)
    say("done")


class Late:
    def __del__(self, train=train, say=say):
        train(3)
        say("finalized")


@job(20)
def a_finalizer_trains_during_shutdown():
    train(20)
    sys.modules["__main__"].late = Late()


if __name__ == "__main__":
    main()
