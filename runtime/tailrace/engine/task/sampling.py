"""Time per step, by looking now and then at which line a worker is on. It costs the records nothing."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic

from tailrace.engine.task.blame import running_line
from tailrace.engine.task.frames import frame_of

_INTERVAL_SECONDS = 0.04
_IDLE_SECONDS = 0.5


class StepSampler:
    """Watches the thread that makes it, until closed. `Task.step_times` has the results."""

    def __init__(self, is_idle: Callable[[], bool] = lambda: False) -> None:
        self._is_idle = is_idle
        self._watched = threading.get_ident()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="tailrace-sampler", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        last = monotonic()
        while not self._stop.wait(_INTERVAL_SECONDS):
            now = monotonic()
            line = running_line(frame_of(self._watched))
            if line is not None:
                line.step.samples += 1
                line.step.seconds += now - last
            last = now
            while self._is_idle() and not self._stop.wait(_IDLE_SECONDS):
                last = monotonic()

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
