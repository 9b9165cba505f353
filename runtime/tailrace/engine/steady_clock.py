"""The tasks' wall clock, which does not follow a jump of the machine's until the jump has lasted.

What a task dates by the wall clock gets committed: a timer's firing, or a record's processing time. A jump that is soon
put right must leave no trace in those. Checks for missed tombstones go by the machine's own clock instead, since a
machine that has slept looks just like one whose clock has jumped.
"""

import logging

from tailrace.ports import Clock
from tailrace.processors.clocks import WallTime

log = logging.getLogger("tailrace.worker")

_LEAST_JUMP_MS = 2000
PATIENCE_MS = 15 * 60_000


class SteadyClock:
    def __init__(self, machine: Clock) -> None:
        self.machine, self.monotonic = machine, machine.monotonic
        self._offset = machine.wall_ms() - self.monotonic_ms()
        self._jumped_at: int | None = None

    def monotonic_ms(self) -> int:
        return round(self.monotonic() * 1000)

    def wall_ms(self) -> int:
        return self.wall().steadied

    def wall(self) -> WallTime:
        now, shown = self.monotonic_ms(), self.machine.wall_ms()
        steadied = now + self._offset
        if abs(shown - steadied) >= _LEAST_JUMP_MS:
            if self._jumped_at is None:
                self._jumped_at = now
                message = "The machine's clock has jumped by %+d s. Tasks will follow it if it stays so for %d min"
                log.warning(message, round((shown - steadied) / 1000), PATIENCE_MS // 60_000)
            if now < self._jumped_at + PATIENCE_MS:
                return WallTime(steadied, max(steadied, shown))
        self._offset, self._jumped_at = shown - now, None
        return WallTime(shown, shown)
