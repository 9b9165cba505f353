"""Checks of what users pass when they build a topology, by the DSL or by hand."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from tailrace.errors import TopologyError
from tailrace.processors.sink import Partitioner, Sink
from tailrace.processors.source import OffsetReset, Source, Timestamp
from tailrace.serdes.base import Serde
from tailrace.serdes.choice import choose
from tailrace.state.schema import StoreSpec
from tailrace.times import optional_ms
from tailrace.topology.graph import check_name

Topics: TypeAlias = str | Iterable[str] | re.Pattern[str]
Medium: TypeAlias = Literal["rocksdb", "memory"]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def function(candidate: F, step: str, *parameters: str, awaited: bool = False) -> F:
    """Checks that `candidate` can be called with these parameters."""
    wanted = f"{step} takes a function of ({', '.join(parameters)})"
    if not callable(candidate):
        raise TopologyError(f"{wanted}, not {candidate!r}")
    if inspect.iscoroutinefunction(candidate) and not awaited:
        raise TopologyError(f"{wanted} that is not async; only map_async awaits its function")
    try:
        signature = inspect.signature(candidate)
    except (TypeError, ValueError):  # many built-ins have none
        return candidate
    try:
        signature.bind(*parameters)
    except TypeError:
        raise TopologyError(f"{wanted}, but {getattr(candidate, '__name__', 'this one')} takes {signature}") from None
    return candidate


def one_of(value: T, what: str, *allowed: object) -> T:
    if value not in allowed:
        raise TopologyError(f"{what} must be {' or '.join(map(repr, allowed))}, not {value!r}")
    return value


def whole_number(value: int, what: str, *, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise TopologyError(f"{what} must be a whole number from {least} up, not {value!r}")
    return value


def in_memory(store: Medium) -> bool:
    return one_of(store, "store", *get_args(Medium)) == "memory"


def switch(value: bool, what: str) -> bool:
    """Text such as "false" would otherwise count as true."""
    return one_of(value, what, True, False)


def store_list(stores: Iterable[StoreSpec | str] | StoreSpec) -> list[StoreSpec | str]:
    """One store, or its name, need not be in a list."""
    return [stores] if isinstance(stores, str | StoreSpec) else list(stores)


def source(
    topics: Topics,
    key: object,
    value: object,
    timestamp: Timestamp | None = None,
    offset_reset: OffsetReset | None = None,
    idle: timedelta | None = None,
    max_future: timedelta | None = None,
) -> Source:
    pattern = topics if isinstance(topics, re.Pattern) else None
    names: tuple[str, ...] = ()
    if pattern is None:
        listed = topics if isinstance(topics, Iterable) and not isinstance(topics, str | bytes) else [topics]
        names = tuple(dict.fromkeys(check_name(topic, "topic") for topic in listed))
        if not names:
            raise TopologyError("a source needs at least one topic")
    if callable(timestamp):
        function(timestamp, "timestamp=", "record")
    elif timestamp is not None:
        one_of(timestamp, "timestamp, unless it is a function of the record,", "event", "ingestion", "processing")
    return Source(
        names,
        choose(key),
        choose(value),
        pattern,
        timestamp="event" if timestamp is None else timestamp,
        offset_reset=one_of(offset_reset, "offset_reset", "earliest", "latest", "none", None),
        idle_ms=optional_ms(idle, "idle"),
        max_future_ms=optional_ms(max_future, "max_future"),
    )


def sink(
    topic: str | Callable[[Any, Any], str], key: Serde[Any], value: Serde[Any], partitioner: Partitioner | None
) -> Sink:
    if partitioner is not None:
        function(partitioner, "partitioner=", "key", "value", "partitions")
    checked = function(topic, "a routed sink", "key", "value") if callable(topic) else check_name(topic, "topic")
    return Sink(checked, key, value, partitioner)
