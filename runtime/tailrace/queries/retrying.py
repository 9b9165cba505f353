"""Which failures of a query are waited out, and for how long. Queries only read, so any can be sent again."""

import random
import time
from http import HTTPStatus

from tailrace.errors import ConfigError, TailraceError, UnavailableError
from tailrace.server.protocol.refusals import Refused

DEFAULT_TIMEOUT = 30.0

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_LONGEST_ATTEMPT = 10.0  # a pod that works has answered by then, if only to say that a partition is moving
_FROM_A_PROXY = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)


class QueryError(TailraceError):
    """A query that would fail again. `reason` is stable, such as `UnknownStore` or `WrongToken`."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[1])


def checked_timeout(timeout: float) -> float:
    if not (isinstance(timeout, int | float) and timeout > 0):
        raise ConfigError(f"timeout is a number of seconds above 0, not {timeout!r}.")
    return timeout


class Attempts:
    """The attempts at one page."""

    def __init__(self, store: str, timeout: float) -> None:
        self.failures = 0
        self._store, self._timeout = store, timeout
        self._deadline = time.monotonic() + timeout
        self._pause = _FIRST_PAUSE

    @property
    def seconds(self) -> float:
        """How long the next one may take."""
        return min(max(self._deadline - time.monotonic(), _FIRST_PAUSE), _LONGEST_ATTEMPT)

    def pause_after(self, refused: Refused) -> float:
        """The seconds to wait before the next. Raises if there is to be none."""
        if not refused.retryable and refused.status not in _FROM_A_PROXY:
            raise QueryError(refused.reason, str(refused)) from None
        pause = self._pause * random.uniform(0.5, 1)  # so that callers who failed together do not come back together
        if time.monotonic() + pause >= self._deadline:
            raise UnavailableError(f"Store {self._store} gave no answer in {self._timeout:g} s. {refused}") from None
        self.failures += 1
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return pause
