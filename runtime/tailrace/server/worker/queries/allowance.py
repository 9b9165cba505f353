"""How much of a worker's time queries may take. No I/O."""

SHARE = 0.25
BURST_SECONDS = 0.05


class Allowance:
    """Lets short bursts through, and holds the average to `SHARE` however many queries there are."""

    def __init__(self) -> None:
        self._paid_until = 0.0

    def rest_after(self, cpu_seconds: float, now: float) -> float:
        """How long to wait before the next query, having just spent this long on some."""
        self._paid_until = max(self._paid_until, now - cpu_seconds) + cpu_seconds / SHARE
        return max(0.0, self._paid_until - now - BURST_SECONDS)
