"""What a task knows of an ordered repartition topic as it writes to it. `engine/order/rules.py` has the rules."""

from __future__ import annotations

from typing import Final

from tailrace.processors.own_headers import ORDER, order_header
from tailrace.records import Headers

RECORD_OVERHEAD: Final = 450
"""What a record takes in a reader's memory, beside its bytes."""
_HEADER_OVERHEAD = 100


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
        for _, value in headers or ():
            self.size += _HEADER_OVERHEAD + len(value or b"")
        return headers
