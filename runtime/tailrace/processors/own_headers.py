"""The headers that Tailrace writes, each to one kind of repartition topic, as the last of a record's.

Each is taken off again on the way out of its topic. On any other topic the name means nothing.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import compress, count
from operator import itemgetter
from typing import Any, Final, Protocol

from tailrace.letters import LetterId
from tailrace.records import Headers

WEIGHT: Final = "tailrace.weight"
"""Before a `count`: how many records this one stands for, in decimal.

It is left out for a single record, so a record's own header of this name is dropped, or it would pass for ours.
"""
KEY: Final = "tailrace.key"
"""Before `deduplicate(by=)`: the record's own key, while it is keyed by its id."""
ORDER: Final = "tailrace.order"
"""On an ordered topic, after either of those: the record's sort time, unless that is its timestamp.

It has eight bytes, and a ninth that is 1 if the writer found the timestamp to lie ahead of its present. Twelve more
name the replayed dead letter that the record comes of. It is taken off on every repartition topic, since one that is
not ordered may have been.
"""

_TIME = struct.Struct(">q")
_TRACED = struct.Struct(">q?iq")


class _Message(Protocol):
    def timestamp(self) -> tuple[int, int]: ...
    def headers(self) -> Any: ...


def order_header(sort_time: int, *, is_ahead: bool, letter: LetterId | None = None) -> tuple[str, bytes]:
    if letter is not None:
        return ORDER, _TRACED.pack(sort_time, is_ahead, *letter)
    return ORDER, _TIME.pack(sort_time) + b"\1" * is_ahead


def sort_time_in(headers: Headers, otherwise: int) -> int:
    name, value = headers[-1]
    return _TIME.unpack_from(value)[0] if name == ORDER and value and len(value) >= _TIME.size else otherwise


def sort_times(messages: Sequence[_Message]) -> list[int]:
    """It runs Python only for the records that have headers."""
    if not messages:
        return []
    kind = type(messages[0])  # whose methods are quicker to call unbound
    times, headers = list(map(itemgetter(1), map(kind.timestamp, messages))), list(map(kind.headers, messages))
    for index in compress(count(), headers):
        times[index] = sort_time_in(headers[index], times[index])
    return times


def is_ahead(message: _Message) -> bool:
    """Whether the writer of a repartition's record found that its timestamp must move no clock that far."""
    name, value = (message.headers() or [("", None)])[-1]
    return name == ORDER and (value or b"").startswith(b"\1", _TIME.size)


def letter_behind(message: _Message) -> LetterId | None:
    """The replayed dead letter that a repartition's record comes of."""
    name, value = (message.headers() or [("", None)])[-1]
    return LetterId(*_TRACED.unpack(value)[2:]) if name == ORDER and value and len(value) == _TRACED.size else None


def without(headers: Headers | None, name: str) -> Headers | None:
    return [header for header in headers or () if header[0] != name] or None
