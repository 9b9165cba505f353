"""The shapes of windows. They are descriptions only, checked where the user writes them."""

from dataclasses import dataclass
from datetime import timedelta
from typing import TypeAlias

from tailrace.errors import TopologyError
from tailrace.times import duration_ms, optional_ms

_NO_GRACE = timedelta(0)


@dataclass(frozen=True, init=False)
class TimeWindows:
    """Windows [start, start + size), aligned to the epoch. They tumble, or hop if `advance` is less than `size`."""

    size_ms: int
    advance_ms: int
    grace_ms: int

    def __init__(self, size: timedelta, advance: timedelta | None = None, grace: timedelta = _NO_GRACE) -> None:
        vars(self).update(
            size_ms=duration_ms(size, "size", least=1),
            advance_ms=duration_ms(size if advance is None else advance, "advance", least=1),
            grace_ms=duration_ms(grace, "grace"),
        )
        if self.advance_ms > self.size_ms:
            raise TopologyError(f"advance ({advance}) must not exceed size ({size}), or records fall in no window")

    @property
    def least_retention_ms(self) -> int:
        return self.size_ms + self.grace_ms

    @property
    def shape(self) -> str:
        return f"windows of {self.size_ms} ms every {self.advance_ms} ms"


@dataclass(frozen=True, init=False)
class SlidingWindows:
    """One window [start, start + difference] for each distinct set of records at most `difference` apart."""

    size_ms: int
    grace_ms: int

    def __init__(self, difference: timedelta, grace: timedelta = _NO_GRACE) -> None:
        vars(self).update(size_ms=duration_ms(difference, "difference"), grace_ms=duration_ms(grace, "grace"))

    @property
    def least_retention_ms(self) -> int:
        return 2 * self.size_ms + self.grace_ms

    @property
    def shape(self) -> str:
        return f"sliding windows of {self.size_ms} ms"


@dataclass(frozen=True, init=False)
class SessionWindows:
    """Runs of records with no pause longer than `gap`. No session grows longer than `max_length`."""

    gap_ms: int
    grace_ms: int
    max_length_ms: int | None

    def __init__(self, gap: timedelta, grace: timedelta = _NO_GRACE, max_length: timedelta | None = None) -> None:
        vars(self).update(
            gap_ms=duration_ms(gap, "gap"),
            grace_ms=duration_ms(grace, "grace"),
            max_length_ms=optional_ms(max_length, "max_length", least=1),
        )

    @property
    def least_retention_ms(self) -> int:
        return self.gap_ms + self.grace_ms

    @property
    def shape(self) -> str:
        return "sessions"


@dataclass(frozen=True, init=False)
class JoinWindows:
    """A left record at t matches the right records in [t - before, t + after]."""

    before_ms: int
    after_ms: int
    grace_ms: int

    def __init__(
        self,
        difference: timedelta | None = None,
        grace: timedelta = _NO_GRACE,
        *,
        before: timedelta | None = None,
        after: timedelta | None = None,
    ) -> None:
        if difference is None and before is None and after is None:
            raise TopologyError("JoinWindows needs a difference, or before= and after=")
        default = 0 if difference is None else duration_ms(difference, "difference")
        # As in Java, one bound may be negative, which moves the window wholly to one side of the record.
        vars(self).update(
            before_ms=default if before is None else duration_ms(before, "before", least=-(2**62)),
            after_ms=default if after is None else duration_ms(after, "after", least=-(2**62)),
            grace_ms=duration_ms(grace, "grace"),
        )
        if self.before_ms + self.after_ms < 0:
            raise TopologyError("before + after must not be negative, or no records could match")


Windows: TypeAlias = TimeWindows | SlidingWindows | SessionWindows
