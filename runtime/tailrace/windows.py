"""The shapes of windows. They are descriptions only, checked where the user writes them."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Final, TypeAlias

from tailrace.errors import TopologyError
from tailrace.times import duration_ms, optional_ms

DEFAULT_GRACE_MS: Final = 10_000


@dataclass(frozen=True, init=False)
class _WithGrace:
    grace_ms: int
    """How far behind the latest timestamp a record may be, and still count in full."""
    stated_grace_ms: int = field(compare=False, repr=False)
    """0 if none was stated, which is the grace that release 0.1.0 gave such windows, and laid their stores out for."""

    def _set_grace(self, grace: timedelta | None) -> None:
        stated = optional_ms(grace, "grace")
        vars(self).update(grace_ms=DEFAULT_GRACE_MS if stated is None else stated, stated_grace_ms=stated or 0)


@dataclass(frozen=True, init=False)
class TimeWindows(_WithGrace):
    """Windows [start, start + size), aligned to the epoch. They tumble, or hop if `advance` is less than `size`."""

    size_ms: int
    advance_ms: int

    def __init__(self, size: timedelta, advance: timedelta | None = None, grace: timedelta | None = None) -> None:
        vars(self).update(
            size_ms=duration_ms(size, "size", least=1),
            advance_ms=duration_ms(size if advance is None else advance, "advance", least=1),
        )
        self._set_grace(grace)
        if self.advance_ms > self.size_ms:
            raise TopologyError(f"advance ({advance}) must not exceed size ({size}), or records fall in no window")

    @property
    def least_retention_ms(self) -> int:
        return self.size_ms + self.grace_ms

    @property
    def shape(self) -> str:
        return f"windows of {self.size_ms} ms every {self.advance_ms} ms"


@dataclass(frozen=True, init=False)
class SlidingWindows(_WithGrace):
    """One window [start, start + difference] for each distinct set of records at most `difference` apart."""

    size_ms: int

    def __init__(self, difference: timedelta, grace: timedelta | None = None) -> None:
        vars(self).update(size_ms=duration_ms(difference, "difference"))
        self._set_grace(grace)

    @property
    def least_retention_ms(self) -> int:
        return 2 * self.size_ms + self.grace_ms

    @property
    def shape(self) -> str:
        return f"sliding windows of {self.size_ms} ms"


@dataclass(frozen=True, init=False)
class SessionWindows(_WithGrace):
    """Runs of records with no pause longer than `gap`. No session grows longer than `max_length`."""

    gap_ms: int
    max_length_ms: int | None

    def __init__(self, gap: timedelta, grace: timedelta | None = None, max_length: timedelta | None = None) -> None:
        vars(self).update(
            gap_ms=duration_ms(gap, "gap"),
            max_length_ms=optional_ms(max_length, "max_length", least=1),
        )
        self._set_grace(grace)

    @property
    def least_retention_ms(self) -> int:
        return self.gap_ms + self.grace_ms

    @property
    def shape(self) -> str:
        return "sessions"


@dataclass(frozen=True, init=False)
class JoinWindows(_WithGrace):
    """A left record at t matches the right records in [t - before, t + after]."""

    before_ms: int
    after_ms: int

    def __init__(
        self,
        difference: timedelta | None = None,
        grace: timedelta | None = None,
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
        )
        self._set_grace(grace)
        if self.before_ms + self.after_ms < 0:
            raise TopologyError("before + after must not be negative, or no records could match")


Windows: TypeAlias = TimeWindows | SlidingWindows | SessionWindows
