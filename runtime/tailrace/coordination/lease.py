"""How long a worker may trust that its tasks are still its own. It has no I/O.

Writes need no lease, since Kafka fences them. Reads do: nothing tells a frozen or cut-off worker that its tasks have
moved, and its copies would go on passing for the truth.

1. A worker asks Kafka where the plan's log ends. Once it has read that far, its plan was the latest when it asked.
2. The others take a silent worker's tasks only when its session or a revocation times out. The lease is shorter.
"""

from tailrace.coordination.roster import Settings

_SHARE = 0.75  # the rest allows for a last heartbeat that was late


class Lease:
    """Times are seconds on a monotonic clock."""

    def __init__(self, settings: Settings, heartbeat_interval: float) -> None:
        self.duration = _SHARE * min(settings.session_timeout - heartbeat_interval, settings.revocation_timeout)
        self.heard_at: float | None = None
        """When the last question that Kafka has answered was asked."""
        self._expires = float("-inf")
        self._read_up_to = 0
        self._unconfirmed: tuple[int, float] | None = None

    def log_ended_at(self, offset: int, *, asked_at: float) -> None:
        self._unconfirmed, self.heard_at = (offset, asked_at), asked_at
        self._renew()

    def read_up_to(self, offset: int) -> None:
        """Every plan below this offset has been applied."""
        self._read_up_to = offset
        self._renew()

    def holds(self, now: float) -> bool:
        return now < self._expires

    def _renew(self) -> None:
        if self._unconfirmed is not None:
            end, asked_at = self._unconfirmed
            if self._read_up_to >= end:
                self._expires, self._unconfirmed = asked_at + self.duration, None
