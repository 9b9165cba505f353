"""The keyed aggregate, with a switch for all that a worker does only to be seen: SIGUSR1 is on and SIGUSR2 is off.

The product has no such switch, so this reaches into the engine. It also adds up the CPU time of that work.
"""

import signal
import threading
import time

from prometheus_client import Gauge

from benchmarks.throughput.programs.with_tailrace import aggregate
from tailrace.engine import worker
from tailrace.engine.housekeeping import Housekeeping
from tailrace.engine.task.sampling import StepSampler

builder = aggregate()


class Switch:
    """Stands in for the worker's StepSampler."""

    sampler: StepSampler | None = None
    seconds = 0.0

    def turn_on(self, *_: object) -> "Switch":
        self.sampler = self.sampler or StepSampler()
        return self

    def close(self, *_: object) -> None:
        if self.sampler is not None:
            self.seconds += cpu_of("tailrace-sampler")
            self.sampler.close()
            self.sampler = None


def cpu_of(*names: str) -> float:
    threads = (thread for thread in threading.enumerate() if thread.name in names)
    return sum(time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) for thread in threads)


def publish_if_on(housekeeping: Housekeeping, publish=Housekeeping.publish) -> None:
    if switch.sampler is not None:
        began = time.thread_time()
        publish(housekeeping)
        switch.seconds += time.thread_time() - began


switch = Switch()
worker.StepSampler, Housekeeping.publish = switch.turn_on, publish_if_on
signal.signal(signal.SIGUSR1, switch.turn_on)
signal.signal(signal.SIGUSR2, switch.close)
Gauge("watching_seconds", "CPU time spent on being seen.").set_function(
    lambda: switch.seconds + cpu_of("tailrace-sampler", "tailrace-requests")
)
