"""How the bytes that an untyped JSON value was read from follow it, so that it can be written as it came.

Within fused code they are in `Names.original`. From one function to the next they go in `in_hand.original`, with the
object that was read from them. Only that very object is ever written with them, so a value that a step has replaced is
not. If a function may have changed it in place, it is encoded as usual, and `as_it_came` then compares.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tailrace.processors.in_hand import RecordInHand
from tailrace.serdes.codec import Codec
from tailrace.serdes.originals import as_it_came, read_connect, untyped_json


class Originals:
    """For a step that keeps values of untyped JSON in a store, and passes them on from there."""

    def __init__(self, in_hand: RecordInHand, values: Codec) -> None:
        self._in_hand, self._values = in_hand, values
        self._is_framed = untyped_json(values.serde) == "framed"

    @classmethod
    def of(cls, in_hand: RecordInHand, values: Codec) -> Originals | None:
        return cls(in_hand, values) if in_hand.carries_originals and untyped_json(values.serde) else None

    def round_trip(self, value: Any) -> tuple[bytes, Any]:
        """As `Codec.round_trip`, for the value that the step has just been given."""
        read, original, is_lent = self._in_hand.original
        if value is not read or original is None:
            return self._values.round_trip(value)
        if not (is_lent or self._is_framed):
            return original, self._values.decode(original)
        return self.round_trip_from(value, original)

    def round_trip_from(self, value: Any, original: bytes | None) -> tuple[bytes, Any]:
        """For a value that was read from those bytes, if any, and may have been changed since."""
        data, copy = self._values.round_trip(value)
        if original is None:
            return data, copy
        data = as_it_came(data, original)
        return data, self._values.decode(data) if self._is_framed else copy  # which had its keys sorted

    def if_unchanged(self, value: Any, original: bytes | None) -> bytes | None:
        """The bytes that a value was read from, unless it would be written otherwise by now or needs none of them."""
        if original is None or (data := self._values.encode(value)) is None:
            return None
        return None if as_it_came(data, original) == data else original

    def encode(self, value: Any) -> bytes | None:
        return None if value is None else self.round_trip(value)[0]

    def offer(self, value: Any, data: bytes | None) -> None:
        """Call it before forwarding a value that has been read from `data`."""
        self._in_hand.original = (value, data, self._is_framed)


def row_offerer(in_hand: RecordInHand, tables: Iterable[Codec]) -> Callable[[Any, bytes | None], None] | None:
    """For a join whose function may return a table's row: what to call with that row and its stored bytes.

    None unless all the stores that the rows may come from hold untyped JSON.
    """
    stores = list(tables)
    if not in_hand.carries_originals or not all(untyped_json(values.serde) for values in stores):
        return None
    enveloped = next((values for values in stores if untyped_json(values.serde) == "connect"), None)  # a global table

    def offer(value: Any, data: bytes | None) -> None:
        in_hand.original = value, data if enveloped is None else read_connect(enveloped, data)[1], True

    return offer


def encoder(originals: Originals | None, otherwise: Callable[[Any], bytes | None]) -> Callable[[Any], bytes | None]:
    return otherwise if originals is None else originals.encode
