"""Where records enter a sub-topology, and how their timestamps are chosen."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from tailrace.errors import ProcessingError
from tailrace.processors.in_hand import Message
from tailrace.processors.operator import Operator
from tailrace.processors.step import Step
from tailrace.records import Record
from tailrace.serdes.base import Serde
from tailrace.times import NEVER, instant_ms

Timestamp: TypeAlias = Literal["event", "ingestion", "processing"] | Callable[[Record[Any, Any]], int | datetime]
OffsetReset: TypeAlias = Literal["earliest", "latest", "none"]

LOG_APPEND_TIME = 2
_SECONDS, _SECONDS_END = 10**9, 10**10  # the years 2001 to 2286 in seconds, but the spring of 1970 in milliseconds
_SURELY_MILLISECONDS = 10**12
_FINER_UNITS = 10**14  # the year 5138 in milliseconds, but 1973 in microseconds


@dataclass
class Source(Operator):
    """`topics` of an `internal` source lack the application's prefix."""

    topics: tuple[str, ...]
    key: Serde[Any]
    value: Serde[Any]
    pattern: re.Pattern[str] | None = None
    internal: bool = False
    timestamp: Timestamp = "event"
    offset_reset: OffsetReset | None = None
    idle_ms: int | None = None
    max_future_ms: int | None = None
    preload: bool = False
    strict_time: bool = False
    """`preload=False` was stated: no record joins a row that is later than it, not even the oldest of its key."""
    feeds_table: bool = False
    """A table's record goes before a stream's that has the same timestamp, so that the stream's finds it."""
    intermediate: bool = False
    """Its topic is the user's, but holds only what the topology itself sends through it."""
    repartition: bool | None = None
    """Whether its records first go to the partitions of their keys. With None, they do if those cannot be known."""
    copy_of: str | None = None
    """The user's topic whose bytes it reads from a repartition topic, and for which its serdes are bound."""

    stateless = passes_key = True
    sees_each_update = uses_value = False

    def stamper(self, step: Step) -> Callable[[Message, Any, Any], int] | None:
        """From a message and its decoded key and value to its timestamp. `None` if that is simply its own."""
        if self.timestamp == "event" and self.max_future_ms is None:
            return None
        choose = self._chooser(step)
        limit, clocks = self.max_future_ms, step.context.clocks
        if limit is None:
            return choose

        def within_limit(message: Message, key: Any, value: Any) -> int:
            timestamp = choose(message, key, value)
            if timestamp > clocks.present + limit:
                ahead = (timestamp - clocks.present) / 1000
                raise ProcessingError(f"the record is dated {ahead:,.0f} s ahead of the wall clock, past max_future")
            return timestamp

        return within_limit

    def _chooser(self, step: Step) -> Callable[[Message, Any, Any], int]:
        if callable(self.timestamp):
            return _extractor(self.timestamp)
        if self.timestamp == "processing":
            clocks = step.context.clocks
            return lambda _message, _key, _value: clocks.wall_time
        if self.timestamp == "ingestion":
            return _ingestion_time
        return lambda message, _key, _value: message.timestamp()[1]


def _ingestion_time(message: Message, _key: Any, _value: Any) -> int:
    kind, timestamp = message.timestamp()
    if kind != LOG_APPEND_TIME:
        raise ProcessingError("ingestion time needs message.timestamp.type=LogAppendTime on the topic")
    return timestamp


def _extractor(extract: Callable[[Record[Any, Any]], object]) -> Callable[[Message, Any, Any], int]:
    def stamp(message: Message, key: Any, value: Any) -> int:
        own = message.timestamp()[1]
        timestamp = instant_ms(chosen := extract(Record(key, value, own, message.headers() or [])))
        if timestamp >= _FINER_UNITS:
            if timestamp > NEVER or (own >= _SURELY_MILLISECONDS and not isinstance(chosen, datetime)):
                raise ProcessingError(
                    "the timestamp looks like microseconds or nanoseconds, and as milliseconds would close every "
                    "window: divide it, or return an aware datetime"
                )
        elif _SECONDS <= timestamp < _SECONDS_END and own >= _SURELY_MILLISECONDS and not isinstance(chosen, datetime):
            raise ProcessingError(
                "the timestamp looks like seconds, and as milliseconds falls in 1970: "
                "multiply it by 1000, or return an aware datetime"
            )
        return timestamp

    return stamp
