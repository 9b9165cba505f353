"""A consumer group of static members, which says who is alive and who leads."""

from tailrace.ports import Clock


class Group:
    """The member that has been there longest leads, so the leader stays while others come and go."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._expires_at: dict[str, float] = {}

    @property
    def members(self) -> list[str]:
        self._drop_the_silent()
        return list(self._expires_at)

    @property
    def leader(self) -> str | None:
        return next(iter(self.members), None)

    def heartbeat(self, worker: str, session_timeout: float) -> None:
        """Joins, if the worker is not a member."""
        self._drop_the_silent()
        self._expires_at[worker] = self._clock.monotonic() + session_timeout

    def leave(self, worker: str) -> None:
        self._expires_at.pop(worker, None)

    def _drop_the_silent(self) -> None:
        now = self._clock.monotonic()
        self._expires_at = {worker: at for worker, at in self._expires_at.items() if now <= at}
