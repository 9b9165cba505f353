"""A range between two numbers, which is not a range of bytes: as JSON, 10 sorts before 9, and in binary -1 after 1."""

from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

from tailrace.errors import SerdeError
from tailrace.serdes.codec import Codec
from tailrace.state.keys import after

BINARY = ("Short", "Integer", "Long", "Float", "Double")
_FIRST_NEGATIVE = b"\x80"  # the first bit is the sign

Number: TypeAlias = int | float | Decimal


def is_number(key: object) -> bool:
    return isinstance(key, Number) and not isinstance(key, bool) and key == key  # NaN has no order


@dataclass(frozen=True)
class NumberRange:
    """Both ends are included, and None leaves one open."""

    keys: Codec
    low: Number | None
    high: Number | None

    def holds(self, key: bytes) -> bool:
        try:
            number = self.keys.decode(key)
        except SerdeError:
            return False
        if not is_number(number):
            return False
        return (self.low is None or self.low <= number) and (self.high is None or number <= self.high)

    def spans(self) -> list[tuple[bytes, bytes | None]]:
        """Ascending ranges of bytes that hold all of its keys, and perhaps others."""
        if self.keys.format not in BINARY:
            return [(b"", None)]
        low, high, encode = self.low, self.high, self.keys.encode_present
        spans: list[tuple[bytes, bytes | None]] = []
        if high is None or high >= 0:
            start = encode(low) if low is not None and low > 0 else b""
            spans.append((start, _FIRST_NEGATIVE if high is None else after(encode(abs(high)))))  # -0.0 has a sign
        if low is None or low <= 0:
            spans.append((_FIRST_NEGATIVE, None))
        return spans
