"""What a command must arrange around a sandbox, whose tasks run in the command's own process."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def hosting_a_sandbox() -> Iterator[None]:
    """Its tasks' warnings would pass for the real app's, and a signal must not leave its copy of the state behind."""
    with ExitStack() as undo:
        log = logging.getLogger("tailrace")
        undo.callback(log.setLevel, log.level)
        log.setLevel(logging.ERROR)
        for number in (signal.SIGTERM, signal.SIGHUP):
            undo.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
