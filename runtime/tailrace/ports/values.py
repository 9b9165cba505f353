"""Records and offsets, as they cross the ports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tailrace.ports.failures import KafkaTrouble

Partition = tuple[str, int]
"""A topic and a partition's number."""


class Committed(NamedTuple):
    offset: int
    metadata: str


class Message(Protocol):
    """A fetched record. This is the shape of confluent-kafka's own, so that no record is ever converted."""

    def topic(self) -> Any: ...
    def partition(self) -> Any: ...
    def offset(self) -> Any: ...
    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def headers(self) -> Any: ...


def partition_of(message: Message) -> Partition:
    number = message.partition()
    return message.topic() or "", -1 if number is None else number


@dataclass(slots=True)
class Cursor:
    """Where a source stands in one partition."""

    position: int  # the offset after everything handed over, transaction markers included
    end: int  # the high watermark, as last heard
    last_record: int = -1  # no record at or below this offset is handed over
    paused: bool = False
    end_when_drained: int | None = None  # `end`, when Kafka last said that nothing more was committed

    @property
    def lag(self) -> int:
        """The offsets that exist beyond the position, whether or not they can be read yet."""
        return max(self.end - self.position, 0)

    @property
    def is_blocked(self) -> bool:
        """Whether all of the lag lies behind a transaction that is still open."""
        return self.end_when_drained == self.end > self.position

    @property
    def fetchable(self) -> int:
        """The lag, unless it is known that none of it can be read yet."""
        return 0 if self.is_blocked else self.lag

    def restart_at(self, offset: int) -> None:
        self.position, self.last_record, self.paused, self.end_when_drained = offset, offset - 1, False, None


@dataclass(slots=True)
class Fetched:
    """One batch: for each partition a run of committed records, in order."""

    runs: list[tuple[Partition, Sequence[Message]]] = field(default_factory=list)
    moved: dict[Partition, None] = field(default_factory=dict)  # an ordered set: position or lag has changed
    stopped: dict[Partition, KafkaTrouble] = field(default_factory=dict)  # no longer assigned
    count: int = 0
