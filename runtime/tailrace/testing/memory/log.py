"""One partition's records, as a read_committed consumer can come to see them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable

from tailrace.errors import ProcessingError
from tailrace.records import Headers

_CREATE_TIME, _LOG_APPEND_TIME = 1, 2


class Message:
    """Answers as the consumer's messages do."""

    __slots__ = ("_headers", "_key", "_offset", "_partition", "_timestamp", "_topic", "_value")

    def __init__(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        timestamp: int,
        headers: Headers | None,
        offset: int = -1,
        *,
        dated_by_broker: bool = False,
    ) -> None:
        self._topic, self._partition, self._offset = topic, partition, offset
        self._key, self._value = key, value
        self._timestamp = _LOG_APPEND_TIME if dated_by_broker else _CREATE_TIME, timestamp
        self._headers = [(name, _header_bytes(name, data)) for name, data in headers or ()]

    def topic(self) -> str:
        return self._topic

    def partition(self) -> int:
        return self._partition

    def key(self) -> bytes | None:
        return self._key

    def value(self) -> bytes | None:
        return self._value

    def offset(self) -> int:
        return self._offset

    def timestamp(self) -> tuple[int, int]:
        return self._timestamp

    def headers(self) -> list[tuple[str, bytes | None]] | None:
        return list(self._headers) or None


def _header_bytes(name: str, data: object) -> bytes | None:
    if data is None or isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode()
    raise ProcessingError(f"the value of header {name!r} must be bytes, text or None, not {type(data).__name__}")


class PartitionLog:
    """Markers and aborted records are never read, so they are kept only as the gaps that they leave in the offsets."""

    def __init__(self) -> None:
        self.start = self.end = 0
        self._messages: list[Message] = []
        self._open: dict[Hashable, list[int]] = {}  # the offsets that each open transaction has written
        self._tombstones_seen: dict[int, int] = {}  # by offset, when compaction first came across each

    @property
    def stable_end(self) -> int:
        """The offset below which no transaction is open."""
        return max(min(offsets[0] for offsets in self._open.values()), self.start) if self._open else self.end

    def append(self, message: Message, transaction: Hashable | None = None) -> None:
        """The message must have `end` as its offset."""
        self._messages.append(message)
        if transaction is not None:
            self._open.setdefault(transaction, []).append(self.end)
        self.end += 1

    def end_transaction(self, transaction: Hashable, *, commit: bool) -> None:
        written = self._open.pop(transaction)
        if not commit:
            first, aborted = self._index(written[0]), set(written)
            self._messages[first:] = [each for each in self._messages[first:] if each.offset() not in aborted]
        self.end += 1  # the marker

    def read(self, start: int, limit: int | None = None) -> list[Message]:
        first, last = self._index(start), self._index(self.stable_end)
        return self._messages[first : last if limit is None else min(last, first + limit)]

    def delete_before(self, offset: int) -> None:
        del self._messages[: self._index(offset)]
        self.start = max(self.start, offset)

    def delete_older_than(self, timestamp: int) -> None:
        """As on a broker, a newer record protects all that come after it."""
        kept = (each.offset() for each in self.read(0) if each.timestamp()[1] >= timestamp)
        self.delete_before(next(kept, self.stable_end))

    def compact(self, now_ms: int, tombstone_retention_ms: int) -> None:
        """A tombstone outlasts the first compaction that sees it by the retention."""
        stable = self.read(0)
        latest = {each.key(): each for each in stable}

        def is_kept(message: Message) -> bool:
            if latest[message.key()] is not message:
                return False
            if message.value() is not None:
                return True
            return now_ms <= self._tombstones_seen.setdefault(message.offset(), now_ms) + tombstone_retention_ms

        self._messages[: len(stable)] = filter(is_kept, stable)

    def _index(self, offset: int) -> int:
        return bisect_left(self._messages, offset, key=Message.offset)
