"""Background work that waits out Kafka's troubles, and lets any other error be seen."""

import logging
import threading
import time
from collections.abc import Callable

from tailrace.ports import KafkaTrouble

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0


class Threads:
    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._troubles: dict[threading.Thread, tuple[KafkaTrouble, float]] = {}
        self.failure: BaseException | None = None

    @property
    def trouble(self) -> KafkaTrouble | None:
        """What one of the threads is waiting out."""
        return next((trouble for trouble, _ in self._troubles.copy().values()), None)

    def seconds_in_trouble(self, thread: threading.Thread) -> float:
        found = self._troubles.get(thread)
        return 0.0 if found is None else time.monotonic() - found[1]

    def start(self, name: str, work: Callable[[], None], until: threading.Event) -> threading.Thread:
        """Call `work` on a new thread, and again after each KafkaTrouble until `until` is set."""
        thread = threading.Thread(target=self._run, args=(work, until), name=f"tailrace-{name}", daemon=True)
        with self._lock:
            self._threads = [*(each for each in self._threads if each.is_alive()), thread]
            thread.start()
        return thread

    def recovered(self) -> None:
        """Called by a thread whose work is going well."""
        self._troubles.pop(threading.current_thread(), None)

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while (alive := [each for each in self._threads if each.is_alive()]) and time.monotonic() < deadline:
            alive[0].join(deadline - time.monotonic())

    def _run(self, work: Callable[[], None], until: threading.Event) -> None:
        thread, pause = threading.current_thread(), _FIRST_PAUSE
        try:
            while True:
                try:
                    return work()
                except KafkaTrouble as trouble:
                    log.debug("%s will try again: %s", thread.name, trouble)
                    pause = min(pause * 2, _LONGEST_PAUSE) if thread in self._troubles else _FIRST_PAUSE
                    since = time.monotonic() - self.seconds_in_trouble(thread)
                    # A copy, since the traceback would keep the failed attempt's clients open.
                    self._troubles[thread] = KafkaTrouble(trouble.reason, str(trouble)), since
                if until.wait(pause):
                    return None
        except BaseException as error:
            self.failure = self.failure or error
            self._on_failure()
        finally:
            self.recovered()
