"""A wall clock that does not follow a jump of the machine's until the jump has lasted.

Whatever is dated by the wall clock gets committed: a wall-clock timer's firing, a record's processing time, the time at
which a table was last caught up. A jump that is soon put right must leave no trace in those.
"""

import logging
import threading

from tailrace.ports import Clock
from tailrace.processors.clocks import WallTime

log = logging.getLogger("tailrace.worker")

_LEAST_JUMP_MS = 2000
PATIENCE_MS = 15 * 60_000


class SteadyClock:
    """Any thread may read it."""

    def __init__(self, machine: Clock) -> None:
        self._machine = machine
        self._lock = threading.Lock()
        self._offset = machine.wall_ms() - self.monotonic_ms()
        self._jumped_at: int | None = None

    def monotonic(self) -> float:
        return self._machine.monotonic()

    def wait(self, event: threading.Event, seconds: float) -> bool:
        return self._machine.wait(event, seconds)

    def monotonic_ms(self) -> int:
        return round(self.monotonic() * 1000)

    def wall_ms(self) -> int:
        return self.wall().steadied

    def wall(self) -> WallTime:
        with self._lock:
            now, shown = self.monotonic_ms(), self._machine.wall_ms()
            steadied = now + self._offset
            if abs(shown - steadied) >= _LEAST_JUMP_MS:
                if self._jumped_at is None:
                    self._jumped_at = now
                    message = "The machine's clock has jumped by %+d s. It will be followed if it stays so for %d min"
                    log.warning(message, round((shown - steadied) / 1000), PATIENCE_MS // 60_000)
                if now < self._jumped_at + PATIENCE_MS:
                    return WallTime(steadied, max(steadied, shown))
            self._offset, self._jumped_at = shown - now, None
            return WallTime(shown, shown)
