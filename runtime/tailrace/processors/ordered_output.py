"""What a task knows of an ordered repartition topic as it writes to it. `engine/order/rules.py` has the rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from tailrace.letters import LetterId
from tailrace.processors.in_hand import Message
from tailrace.processors.own_headers import ORDER, order_header
from tailrace.records import Headers

RECORD_OVERHEAD: Final = 450
"""What a record takes in a reader's memory, beside its bytes."""
_HEADER_OVERHEAD = 100


def size_of(message: Message) -> int:
    """What a record takes in a reader's memory."""
    own = len(message.key() or b"") + len(message.value() or b"")
    return RECORD_OVERHEAD + own + _size_of_headers(message.headers())


def _size_of_headers(headers: Headers | None) -> int:
    size = 0
    for _, value in headers or ():
        size += _HEADER_OVERHEAD + len(value or b"")
    return size


class OrderedOutput:
    __slots__ = ("size", "time")

    def __init__(self, time: int) -> None:
        self.time = time
        """The highest sort time that the task has sent there."""
        self.size = 0
        """Of what it has sent since the last commit."""

    def headers_for(self, headers: Headers | None, timestamp: int, limit: int) -> Headers | None:
        """With the sort time, unless the reader can take the timestamp for it. `limit` is that of the clocks."""
        if timestamp != self.time or (headers and headers[-1][0] == ORDER):
            headers = [*(headers or ()), order_header(self.time, is_ahead=timestamp > limit)]
        self.size += _size_of_headers(headers)
        return headers


class TracedOutput(OrderedOutput):
    """Stands in during a replay, so that a reader can tell which letter a late or failing record comes of."""

    __slots__ = ("_letter_in_hand",)

    def __init__(self, time: int, letter_in_hand: Callable[[], LetterId | None]) -> None:
        super().__init__(time)
        self._letter_in_hand = letter_in_hand

    def headers_for(self, headers: Headers | None, timestamp: int, limit: int) -> Headers | None:
        if (letter := self._letter_in_hand()) is None:
            return super().headers_for(headers, timestamp, limit)
        headers = [*(headers or ()), order_header(self.time, is_ahead=timestamp > limit, letter=letter)]
        self.size += _size_of_headers(headers)
        return headers
