"""Simulated time. A thread is a generator that yields how long its next step takes."""

import heapq
import itertools


class Process:
    def __init__(self):
        self.alive = True
        self.frozen_until = 0.0


class Signal:
    """`yield signal.wait(timeout)` sleeps until `set` is called, or was called since the last wait."""

    def __init__(self):
        self.raised = False
        self.waiter = None

    def wait(self, timeout):
        return self, timeout

    def set(self):
        self.raised = True
        if self.waiter is not None:
            self.waiter()


class Clock:
    def __init__(self, random):
        self.random = random
        self.now = 0.0
        self.hiccups = 0.0  # the chance that any one request is held up for seconds
        self._queue = []
        self._order = itertools.count()

    def latency(self):
        if self.random.random() < self.hiccups:
            return self.random.uniform(0.3, 6)
        return self.random.uniform(0.001, 0.03)

    def later(self, delay, callback):
        heapq.heappush(self._queue, (self.now + delay, next(self._order), callback))

    def spawn(self, process, thread):
        def resume():
            if not process.alive:
                return
            if process.frozen_until > self.now:
                self.later(process.frozen_until - self.now + self.random.uniform(0, 0.05), resume)
                return
            step = next(thread, None)
            if isinstance(step, tuple):
                self._wait(*step, resume)
            elif step is not None:
                self.later(step, resume)

        self.later(0, resume)

    def _wait(self, signal, timeout, resume):
        def wake():
            if signal.waiter is wake:
                signal.waiter, signal.raised = None, False
                self.later(0.001, resume)

        signal.waiter = wake
        self.later(0 if signal.raised else timeout, wake)

    def run(self, seconds):
        end, queue = self.now + seconds, self._queue
        while queue and queue[0][0] <= end:
            self.now, _, callback = heapq.heappop(queue)
            callback()
        self.now = end
