"""A job's own measure of its steady loop."""

import time

WARM_UP_SHARE = 0.1


class Clock:
    """Tick after each step, or after each epoch where epochs are short."""

    def __init__(self):
        self.ticks = []

    def tick(self):
        self.ticks.append(time.perf_counter())

    def report(self):
        steady = self.ticks[int(len(self.ticks) * WARM_UP_SHARE) :]
        print(f"steady seconds: {steady[-1] - steady[0]:.4f}")
