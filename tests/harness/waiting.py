"""Waiting for a condition, never for a time."""

import inspect
import time


def wait_until(condition, what=None, *, timeout=60.0, interval=0.05, ignoring=()):
    """Call `condition` until it returns something true, and return that.

    A failed `assert` inside it means "not yet", as does any exception in `ignoring`; the last one is shown on timeout.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        error = result = None
        try:
            if result := condition():
                return result
        except (AssertionError, *ignoring) as raised:
            error = raised
        if time.monotonic() > deadline:
            last = result if error is None else error
            raise AssertionError(f"Waited {timeout:g} s for {what or _source(condition)}; last: {last!r}") from error
        time.sleep(interval)
        interval = max(interval, min(interval * 1.3, 0.5))


def wait_for_value(read, expected, what=None, **options):
    """Wait until `read()` equals `expected`. On timeout the failure shows how the last value differed."""
    __tracebackhide__ = True

    def equal():
        actual = read()
        assert actual == expected
        return True

    wait_until(equal, what or _source(read), **options)


def _source(function):
    try:
        return inspect.getsource(function).strip()
    except (OSError, TypeError):
        return repr(function)
