"""Durations and instants as users give them, turned into milliseconds."""

import time
from datetime import UTC, datetime, timedelta
from numbers import Integral
from typing import Final

from tailrace.errors import TopologyError

DAY_MS: Final = 86_400_000
NEVER: Final = 2**63 - 1
UNKNOWN: Final = -1
"""The time of a clock that has seen no record."""
FAR_AHEAD_MS: Final = 60_000
"""A timestamp that is further ahead of the present moves no clock. A nearer one moves them to the present."""

_MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


def duration_ms(duration: timedelta, what: str, *, least: int = 0) -> int:
    if not isinstance(duration, timedelta):
        raise TopologyError(f"{what} must be a timedelta, such as timedelta(seconds=5), not {duration!r}")
    milliseconds, rest = divmod(duration, _MILLISECOND)
    if milliseconds < least:
        raise TopologyError(f"{what} must be at least {least} ms, not {duration / _MILLISECOND:g} ms")
    if rest:
        raise TopologyError(f"{what} must be a whole number of milliseconds, not {duration / _MILLISECOND:g}")
    return milliseconds


def optional_ms(duration: timedelta | None, what: str, *, least: int = 0) -> int | None:
    return None if duration is None else duration_ms(duration, what, least=least)


def instant_text(milliseconds: int) -> str:
    """In UTC, or as the number if that is no date."""
    try:
        time = _EPOCH + milliseconds * _MILLISECOND
    except OverflowError:
        return str(milliseconds)
    return time.isoformat(timespec="milliseconds").replace(".000", "").replace("+00:00", "Z")


def instant_ms(instant: object) -> int:
    """Epoch milliseconds, from themselves or from an aware datetime."""
    if type(instant) is int:
        return instant
    if isinstance(instant, datetime):
        if instant.utcoffset() is None:
            raise ValueError("a datetime without a time zone is ambiguous: give it tzinfo, such as datetime.UTC")
        return (instant - _EPOCH) // _MILLISECOND
    if isinstance(instant, Integral | float) and not isinstance(instant, bool):
        return int(instant)
    raise TypeError(f"a timestamp is epoch milliseconds or an aware datetime, not {type(instant).__name__}")
