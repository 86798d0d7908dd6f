from stepscope._recording.events import INFERENCE
from support.recording import TICK, Recording


def test_waking_the_process_is_no_part_of_a_batch():
    recording = Recording()
    loop, clock = recording.loop, recording.clock

    def start_slowly():
        clock.now += 1

    recording.runtime.listeners.loop_start.append(start_slowly)
    for _ in range(20):
        loop.inference.note_pass(1)
        loop.enter(INFERENCE)
        clock.now += TICK
        loop.leave()
        loop.look_back(1)
    loop.end()
    metrics = recording.metrics()
    assert metrics["stepscope.steps inference"] == 20
    seconds = sum(value for name, value in metrics.items() if ".phase.time" in name)
    assert seconds == 20 * TICK
