"""Warns of a step that has lately dropped more than 1% of its records as late, and says what would have kept them."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from tailrace.spec.status import Drops, Lateness, Problem, Reason, Severity

_TOLERATED_PERCENT = 1
_SPAN_MINUTES = 15
_READING_SECONDS = 60
_LINGER_SECONDS = 60
"""A warning stands this long after its cause, so that a share close to the limit does not make it flap."""
_UNITS = (("days", "d", 86_400), ("hours", "h", 3600), ("minutes", "min", 60), ("seconds", "s", 1))


class _Totals(NamedTuple):
    records: int = 0
    late: Sequence[int] = ()
    """For each of the bounds of `Lateness`."""


class LateRecordWatch:
    """It compares a worker's totals with what they were about 15 minutes ago."""

    def __init__(self, drops: Mapping[str, Drops], now: float) -> None:
        self._drops = drops
        self._readings = deque([(now, self._read())])
        self._warnings: dict[str, tuple[float, Problem]] = {}

    def problems(self, now: float) -> list[Problem]:
        """Call it often, with the monotonic time."""
        readings = self._readings
        if now - readings[-1][0] >= _READING_SECONDS:
            readings.append((now, self._read()))
        while now - readings[0][0] > 60 * _SPAN_MINUTES:
            readings.popleft()
        for step, drops in self._drops.items():
            if (problem := _warning(step, drops, readings[0][1].get(step, _Totals()))) is not None:
                self._warnings[step] = now, problem
        return [problem for seen_at, problem in self._warnings.values() if now - seen_at <= _LINGER_SECONDS]

    def _read(self) -> dict[str, _Totals]:
        return {
            step: _Totals(drops.timed_records, () if drops.lateness is None else tuple(drops.lateness.counts))
            for step, drops in self._drops.items()
        }


def _warning(step: str, drops: Drops, before: _Totals) -> Problem | None:
    if (lateness := drops.lateness) is None:
        return None
    counts = [now - then for now, then in zip(lateness.counts, before.late or [0] * len(lateness.counts), strict=True)]
    late, records = sum(counts), drops.timed_records - before.records
    if 100 * late <= _TOLERATED_PERCENT * records:
        return None
    half, whole = (_bound_of(lateness, counts, wanted) for wanted in (late / 2, late))
    half_late, most_late = (_in_words(min(bound, lateness.most)) for bound in (half, whole))
    spread = "" if half_late == most_late else f", and half of them at most {half_late}"
    # The figures come last, in brackets, since the log repeats a warning only when the part before those changes.
    message = (
        f"Step {step} drops more than {_TOLERATED_PERCENT}% of its records as late, and "
        f"{lateness.option}={_as_code(whole)} would have kept them. ({late:,} of {records:,} in the last "
        f"{_SPAN_MINUTES} minutes. They were at most {most_late} late{spread}.)"
    )
    return Problem(reason=Reason.LATE_RECORDS, message=message, severity=Severity.WARNING)


def _bound_of(lateness: Lateness, counts: Sequence[int], wanted: float) -> float:
    """A round duration within which that many of the counted records came."""
    bounds = (*lateness.bounds, math.ceil(lateness.most / 86_400) * 86_400)
    return next(bound for bound, within in zip(bounds, accumulate(counts), strict=True) if within >= wanted)


def _in_words(seconds: float) -> str:
    """Rounded up to a tenth of its unit, so that "at most" stays true."""
    milliseconds = round(seconds * 1000)
    for _, symbol, size in _UNITS:
        if seconds >= size:
            return f"{math.ceil(milliseconds / (100 * size)) / 10:g} {symbol}"
    return f"{milliseconds} ms"


def _as_code(seconds: float) -> str:
    for name, _, size in _UNITS:
        if seconds >= size:
            return f"timedelta({name}={round(seconds / size)})"
    return f"timedelta(milliseconds={round(seconds * 1000)})"
