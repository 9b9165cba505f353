"""How long to wait for a registry: for a schema that it says it lacks, and for an answer when it hangs."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Final

from tailrace.errors import UnavailableError

PATIENCE_SECONDS: Final = 10
_MOST_AWAITED: Final = 3
_MEMORY_SECONDS: Final = 600


class SchemaAwaitedError(UnavailableError):
    """The registry says that it lacks a record's schema, but it is too soon to believe that."""


class MissingSchemas:
    """One node of a registry can deny a schema that another has just stored, so a denial must last to be believed.

    Bytes that are not in the registry's format can name a new schema in every record. So that those do not cost the
    wait each, a subject is given no more patience while several of its schemas have lately proved to be missing.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._first_denied: dict[tuple[Hashable, Hashable], float] = {}
        self._proved: defaultdict[Hashable, dict[Hashable, float]] = defaultdict(dict)

    def may_yet_come(self, schema: Hashable, subject: Hashable) -> bool:
        if isinstance(schema, int) and schema <= 0:  # no registry gives such an id
            return False
        now = self._clock()
        with self._lock:
            proved = {each: at for each, at in self._proved[subject].items() if now - at < _MEMORY_SECONDS}
            self._proved[subject] = proved
            if (subject, schema) not in self._first_denied and len(proved) >= _MOST_AWAITED:
                return False
            if now - self._first_denied.setdefault((subject, schema), now) < PATIENCE_SECONDS:
                return True
            proved[schema] = now
            return False


class Stall:
    """A registry has kept a worker waiting in vain. Until it answers again, only a thread of its own asks it."""

    def __init__(self, message: str, has_stalled: Callable[[Exception, float], bool]) -> None:
        self.message = message
        self._has_stalled = has_stalled
        self._lock = threading.Lock()
        self._asking: threading.Thread | None = None
        self._is_over = False

    def is_over(self, request: Callable[[], object]) -> bool:
        """Never waits. If nobody is asking, `request` is made, and the client's cache keeps its answer."""
        with self._lock:
            if not self._is_over and (self._asking is None or not self._asking.is_alive()):
                self._asking = threading.Thread(target=self._ask, args=(request,), name="registry", daemon=True)
                self._asking.start()
            return self._is_over

    def _ask(self, request: Callable[[], object]) -> None:
        started = time.monotonic()
        try:
            request()
        except Exception as error:
            self._is_over = not self._has_stalled(error, started)
        else:
            self._is_over = True
