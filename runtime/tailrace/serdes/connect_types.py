"""Kafka Connect's and Debezium's logical types, turned into the text from which a declared type reads such a value."""

from __future__ import annotations

import base64
import binascii
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, Final, Literal, TypeAlias

import msgspec

from tailrace.errors import SerdeError

Unit: TypeAlias = Literal["ms", "us", "ns"]

NANOSECONDS: Final = {"ms": 1_000_000, "us": 1000, "ns": 1}
_CONNECT, _DEBEZIUM = "org.apache.kafka.connect.data.", "io.debezium.time."

DECIMAL: Final = f"{_CONNECT}Decimal"
VARIABLE_SCALE_DECIMAL: Final = "io.debezium.data.VariableScaleDecimal"
ZONED_TIMESTAMP: Final = f"{_DEBEZIUM}ZonedTimestamp"
WITH_IDLE_ZONE: Final = (f"{_DEBEZIUM}IsoDate", f"{_DEBEZIUM}IsoTime")
"""These end in Z, though their columns have no zone."""

COUNTS: Final[dict[str | None, tuple[str, Unit | None]]] = {
    f"{_CONNECT}Date": ("date", None),
    f"{_CONNECT}Time": ("time", "ms"),
    f"{_CONNECT}Timestamp": ("datetime", "ms"),
    f"{_DEBEZIUM}Date": ("date", None),
    f"{_DEBEZIUM}Time": ("time", "ms"),
    f"{_DEBEZIUM}MicroTime": ("time", "us"),
    f"{_DEBEZIUM}NanoTime": ("time", "ns"),
    f"{_DEBEZIUM}Timestamp": ("datetime", "ms"),
    f"{_DEBEZIUM}MicroTimestamp": ("datetime", "us"),
    f"{_DEBEZIUM}NanoTimestamp": ("datetime", "ns"),
    f"{_DEBEZIUM}MicroDuration": ("duration", "us"),
    f"{_DEBEZIUM}NanoDuration": ("duration", "ns"),
}
"""The types that are written as a count of days or of a unit, and what each stands for."""

_LATEST, _EARLIEST = "9999-12-31T23:59:59.999999Z", "0001-01-01T00:00:00Z"
INFINITIES: Final[dict[int | str, str]] = {
    9223372036825200000: _LATEST,
    -9223372036832400000: _EARLIEST,
    "infinity": _LATEST,
    "-infinity": _EARLIEST,
}
"""How Debezium writes PostgreSQL's infinite timestamps, and the nearest that Python has."""

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_DAY: Final = timedelta(days=1)
_LARGEST_SCALE: Final = 2**31


def decimal_text(unscaled: Any, scale: Any) -> str:
    """From Java's BigDecimal: a big-endian integer in base64, and how many of its digits follow the point."""
    try:
        data, places = base64.b64decode(unscaled, validate=True), int(scale)
    except (binascii.Error, TypeError, ValueError):
        raise SerdeError("is not a decimal in base64 with a scale") from None
    if data == b"" or abs(places) > _LARGEST_SCALE:
        raise SerdeError("is not a decimal in base64 with a scale")
    # Not by scaleb(), which would round to the context's 28 digits.
    sign, digits, _ = Decimal(int.from_bytes(data, signed=True)).as_tuple()
    return str(Decimal((sign, digits, -places)))


def time_text(count: int, meaning: str, unit: Unit | None) -> str:
    """Python has no nanoseconds, so those are rounded down."""
    if meaning == "datetime" and count in INFINITIES:
        return INFINITIES[count]
    try:
        if unit is None:
            return (date(1970, 1, 1) + timedelta(days=count)).isoformat()
        span = timedelta(microseconds=count * NANOSECONDS[unit] // 1000)
        if meaning == "time" and not timedelta(0) <= span < _DAY:
            raise SerdeError("is not within one day, as MySQL's TIME need not be: declare it a timedelta")
        moment = span if meaning == "duration" else _EPOCH + span
    except OverflowError:
        raise SerdeError(f"is beyond what Python's {meaning} holds: check its unit, or declare it an int") from None
    text: str = msgspec.to_builtins((_EPOCH + span).time() if meaning == "time" else moment)
    return text
