"""Background work that waits out Kafka's troubles, and lets any other error be seen."""

import logging
import threading
import time
from collections.abc import Callable

from tailrace.kafka.trouble import KafkaTrouble

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0


class Threads:
    def __init__(self, on_failure: Callable[[], None]) -> None:
        self._on_failure = on_failure
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()
        self._troubles: dict[threading.Thread, KafkaTrouble] = {}
        self.failure: BaseException | None = None

    @property
    def trouble(self) -> KafkaTrouble | None:
        """What one of the threads is waiting out."""
        return next(iter(self._troubles.copy().values()), None)

    def start(self, name: str, work: Callable[[], None], until: threading.Event) -> None:
        """Call `work` on a new thread, and again after each KafkaTrouble until `until` is set."""
        thread = threading.Thread(target=self._run, args=(work, until), name=f"tailrace-{name}", daemon=True)
        with self._lock:
            self._threads = [*(each for each in self._threads if each.is_alive()), thread]
            thread.start()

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
                    # A copy, since the traceback would keep the failed attempt's clients open.
                    self._troubles[thread] = KafkaTrouble(trouble.reason, str(trouble))
                if until.wait(pause):
                    return None
        except BaseException as error:
            self.failure = self.failure or error
            self._on_failure()
        finally:
            self.recovered()
