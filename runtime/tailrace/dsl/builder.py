"""Where a topology begins."""

from __future__ import annotations

from dataclasses import replace
from datetime import timedelta
from typing import Any, TypedDict, TypeVar, Unpack, cast, overload

from tailrace import stores
from tailrace.dsl import table_steps
from tailrace.dsl.flow import Flow
from tailrace.dsl.naming import Namer
from tailrace.dsl.options import VersionedOptions, check_options
from tailrace.dsl.stream import KStream
from tailrace.dsl.table import GlobalKTable, KTable
from tailrace.failure import OnError
from tailrace.processors.source import OffsetReset, Source, Timestamp
from tailrace.serdes.choice import SerdeLike
from tailrace.topology import Topology, arguments
from tailrace.topology.arguments import Medium, Topics
from tailrace.topology.graph import check_name

K = TypeVar("K")
V = TypeVar("V")


class SourceOptions(TypedDict, total=False):
    name: str | None
    timestamp: Timestamp | None
    """`"event"` (the record's own, and the default), `"ingestion"`, `"processing"`, or a function of the record."""
    offset_reset: OffsetReset | None
    idle: timedelta | None
    max_future: timedelta | None
    repartition: bool | None
    """True if equal keys may lie in different partitions, and False to vouch that they do not."""


class GlobalTableOptions(TypedDict, total=False):
    name: str | None
    store: Medium
    cache: bool
    changelog: bool
    """These two change nothing: a global table forwards no updates, and its topic is its changelog."""


class TableSourceOptions(SourceOptions, total=False):
    versioned: timedelta | None
    """How much history to keep, so that a stream's records find the rows as they were at their own times."""
    preload: bool
    """Whether a new application reads the table to its end before the streams that it is joined with start.

    If it is left out the two go by time, and a backlog of which the topic cannot tell joins each key's oldest row.
    """
    ttl: timedelta | None
    store: Medium
    cache: bool
    changelog: bool


class StreamsBuilder:
    """`on_error` says what becomes of a record that fails: `"fail"` parks its task, `"skip"` drops it, and
    `"dead_letter"` sets it aside. It may also be a function of the `Failure` that returns one of those.
    """

    def __init__(self, on_error: OnError = "fail") -> None:
        self._topology = Topology(on_error)
        self._namer = Namer()
        self._streams: list[tuple[Source, Flow]] = []

    @overload
    def stream(
        self, topics: Topics, key: None = None, value: None = None, **source: Unpack[SourceOptions]
    ) -> KStream[str, Any]: ...
    @overload
    def stream(
        self, topics: Topics, key: None = None, *, value: SerdeLike[V], **source: Unpack[SourceOptions]
    ) -> KStream[str, V]: ...
    @overload
    def stream(
        self, topics: Topics, key: SerdeLike[K], value: None = None, **source: Unpack[SourceOptions]
    ) -> KStream[K, Any]: ...
    @overload
    def stream(
        self, topics: Topics, key: SerdeLike[K], value: SerdeLike[V], **source: Unpack[SourceOptions]
    ) -> KStream[K, V]: ...
    @overload
    def stream(
        self, topics: Topics, key: object = None, value: object = None, **source: Unpack[SourceOptions]
    ) -> KStream[Any, Any]: ...
    def stream(
        self, topics: Topics, key: object = None, value: object = None, **source: Unpack[SourceOptions]
    ) -> KStream[Any, Any]:
        """The records of a topic, of several, or of all whose names match a pattern."""
        check_options(source, SourceOptions)
        wanted = _source(topics, key, value, source)
        flow = next((flow for other, flow in self._streams if other == wanted), None)
        if flow is None:
            flow = Flow.start(self._topology.graph, self._namer, wanted, source.get("name"))
            self._streams.append((wanted, flow))
        return KStream(flow)

    @overload
    def table(
        self, topic: str, key: None = None, value: None = None, **options: Unpack[TableSourceOptions]
    ) -> KTable[str, Any]: ...
    @overload
    def table(
        self, topic: str, key: None = None, *, value: SerdeLike[V], **options: Unpack[TableSourceOptions]
    ) -> KTable[str, V]: ...
    @overload
    def table(
        self, topic: str, key: SerdeLike[K], value: None = None, **options: Unpack[TableSourceOptions]
    ) -> KTable[K, Any]: ...
    @overload
    def table(
        self, topic: str, key: SerdeLike[K], value: SerdeLike[V], **options: Unpack[TableSourceOptions]
    ) -> KTable[K, V]: ...
    @overload
    def table(
        self, topic: str, key: object = None, value: object = None, **options: Unpack[TableSourceOptions]
    ) -> KTable[Any, Any]: ...
    def table(
        self, topic: str, key: object = None, value: object = None, **options: Unpack[TableSourceOptions]
    ) -> KTable[Any, Any]:
        """A topic's latest value for each key, where `None` deletes. With a `name`, it is queryable."""
        check_options(options, TableSourceOptions)
        preload = arguments.switch(options.get("preload", False), "preload")
        source = _source(check_name(topic, "topic"), key, value, options)
        source = replace(source, feeds_table=True, preload=preload, strict_time="preload" in options and not preload)
        name = options.get("name")
        source_name = None if name is None else f"{check_name(name, 'table')}-source"
        flow = Flow.start(self._topology.graph, self._namer, source, source_name)
        return KTable(table_steps.to_table(flow, cast(VersionedOptions, options), "KTABLE-SOURCE"))

    @overload
    def global_table(
        self, topic: str, key: None = None, value: None = None, **options: Unpack[GlobalTableOptions]
    ) -> GlobalKTable[str, Any]: ...
    @overload
    def global_table(
        self, topic: str, key: None = None, *, value: SerdeLike[V], **options: Unpack[GlobalTableOptions]
    ) -> GlobalKTable[str, V]: ...
    @overload
    def global_table(
        self, topic: str, key: SerdeLike[K], value: None = None, **options: Unpack[GlobalTableOptions]
    ) -> GlobalKTable[K, Any]: ...
    @overload
    def global_table(
        self, topic: str, key: SerdeLike[K], value: SerdeLike[V], **options: Unpack[GlobalTableOptions]
    ) -> GlobalKTable[K, V]: ...
    @overload
    def global_table(
        self, topic: str, key: object = None, value: object = None, **options: Unpack[GlobalTableOptions]
    ) -> GlobalKTable[Any, Any]: ...
    def global_table(
        self, topic: str, key: object = None, value: object = None, **options: Unpack[GlobalTableOptions]
    ) -> GlobalKTable[Any, Any]:
        """A table that every worker reads whole, to its end before any task starts. The topic is its changelog."""
        check_options(options, GlobalTableOptions)
        name = self._namer.state("global-table", options.get("name"), [check_name(topic, "topic")]).name
        self._topology.add_global_store(
            stores.key_value(name, key, value, store=options.get("store", "rocksdb")), topic
        )
        return GlobalKTable(self._topology.graph, name)

    def build(self) -> Topology:
        """The topology so far. Steps added later do not change it."""
        topology = Topology(self._topology.on_error)
        topology.graph = self._topology.graph.copy()
        return topology


def _source(topics: Topics, key: object, value: object, options: SourceOptions) -> Source:
    timestamp, offset_reset = options.get("timestamp"), options.get("offset_reset")
    source = arguments.source(
        topics, key, value, timestamp, offset_reset, options.get("idle"), options.get("max_future")
    )
    return replace(source, repartition=arguments.one_of(options.get("repartition"), "repartition", True, False, None))
