"""Where a topology begins."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, TypedDict, TypeVar, Unpack, overload

from tailrace.dsl.flow import Flow
from tailrace.dsl.naming import Namer
from tailrace.dsl.options import check_options
from tailrace.dsl.stream import KStream
from tailrace.failure import OnError
from tailrace.processors.source import OffsetReset, Source, Timestamp
from tailrace.serdes.choice import SerdeLike
from tailrace.topology import Topology, arguments
from tailrace.topology.arguments import Topics

K = TypeVar("K")
V = TypeVar("V")


class SourceOptions(TypedDict, total=False):
    name: str | None
    timestamp: Timestamp | None
    """`"event"` (the record's own, and the default), `"ingestion"`, `"processing"`, or a function of the record."""
    offset_reset: OffsetReset | None
    idle: timedelta | None
    max_future: timedelta | None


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
        wanted = arguments.source(
            topics,
            key,
            value,
            source.get("timestamp"),
            source.get("offset_reset"),
            source.get("idle"),
            source.get("max_future"),
        )
        flow = next((flow for other, flow in self._streams if other == wanted), None)
        if flow is None:
            flow = Flow.start(self._topology.graph, self._namer, wanted, source.get("name"))
            self._streams.append((wanted, flow))
        return KStream(flow)

    def build(self) -> Topology:
        """The topology so far. Steps added later do not change it."""
        topology = Topology(self._topology.on_error)
        topology.graph = self._topology.graph.copy()
        return topology
