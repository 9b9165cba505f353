"""`breakpoint()` in a worker that has no terminal, where the debugger could only read an end of file and quit."""

import functools
import logging
import os
import sys

log = logging.getLogger(__name__)


def is_debuggable() -> bool:
    """A debugger that `PYTHONBREAKPOINT` names needs no terminal, since it may listen on a port."""
    return os.isatty(0) or bool(os.environ.get("PYTHONBREAKPOINT"))


def pass_over_unless_debuggable() -> None:
    if not is_debuggable():
        sys.breakpointhook = _pass_over


def _pass_over(*_arguments: object, **_options: object) -> None:
    caller = sys._getframe(1)
    _warn_once(caller.f_code.co_filename, caller.f_lineno)


@functools.cache
def _warn_once(file: str, line: int) -> None:
    log.warning(
        "The breakpoint() at %s:%s is passed over, since this worker has no terminal. "
        "To stop there, use the test driver, or `tailrace run --workers 1` at a terminal.",
        file,
        line,
    )
