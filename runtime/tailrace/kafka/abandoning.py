"""Calls that librdkafka may never return from, whatever their timeout, if a broker restarts meanwhile."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

_SLICE = 0.5


def finishes(call: Callable[[], object], timeout: float, keep_waiting: Callable[[], bool]) -> bool:
    """Make the call on a thread that can be left behind. After False, its client must not be used again."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="tailrace-offsets", daemon=True).start()
    deadline = time.monotonic() + timeout
    while wait([outcome], min(_SLICE, timeout)).not_done:
        if time.monotonic() > deadline or not keep_waiting():
            return False
    outcome.result()
    return True
