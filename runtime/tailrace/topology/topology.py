"""The public face of a graph: what the DSL builds, and what can be built by hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, Literal, Self

from tailrace.errors import TopologyError
from tailrace.failure import OnError
from tailrace.processors.custom import Custom, Factory, ProcessorLike
from tailrace.processors.sink import Partitioner
from tailrace.processors.source import OffsetReset, Timestamp
from tailrace.processors.timers import timer_store
from tailrace.serdes.base import Serde
from tailrace.serdes.choice import UNSTATED, choose
from tailrace.state.schema import StoreSpec
from tailrace.topology import arguments
from tailrace.topology.arguments import Topics
from tailrace.topology.describe import as_mermaid, as_text
from tailrace.topology.graph import Graph, Node, sources_of


class Topology:
    """Each `add_*` returns the topology, so that calls can be chained. `on_error` is as for `StreamsBuilder`."""

    def __init__(self, on_error: OnError = "fail") -> None:
        self.graph = Graph()
        if callable(on_error):
            self.on_error: OnError = arguments.function(on_error, "on_error=", "failure")
        else:
            self.on_error = arguments.one_of(on_error, "on_error, unless a function,", "fail", "skip", "dead_letter")

    def add_source(
        self,
        name: str,
        topics: Topics,
        key: object = None,
        value: object = None,
        timestamp: Timestamp | None = None,
        *,
        offset_reset: OffsetReset | None = None,
        idle: timedelta | None = None,
        max_future: timedelta | None = None,
    ) -> Self:
        self.graph.add(name, arguments.source(topics, key, value, timestamp, offset_reset, idle, max_future))
        return self

    def add_processor(
        self,
        name: str,
        factory: Callable[[], ProcessorLike],
        parents: Iterable[str],
        stores: Iterable[StoreSpec | str] = (),
    ) -> Self:
        """`stores` are from `tailrace.stores`, or the names of stores that the topology already has."""
        nodes = self._parents(name, parents)
        key = next((source.key for source in sources_of(nodes)), UNSTATED)
        operator, names = connect_processor(self.graph, factory, stores, lambda: name, key)
        self.graph.add(name, operator, nodes, names)
        return self

    def add_sink(
        self,
        name: str,
        topic: str | Callable[[Any, Any], str],
        parents: Iterable[str],
        key: object = None,
        value: object = None,
        *,
        partitioner: Partitioner | None = None,
    ) -> Self:
        self.graph.add(
            name, arguments.sink(topic, choose(key), choose(value), partitioner), self._parents(name, parents)
        )
        return self

    def add_global_store(self, store: StoreSpec, topic: str) -> Self:
        """A key-value store that every worker fills from all of `topic`, and that every processor may read."""
        if not isinstance(store, StoreSpec) or not store.layout.may_be_global:
            raise TopologyError("a global store must be a stores.key_value(...) without a ttl")
        self.graph.add_global_store(store, topic)
        return self

    def describe(self, format: Literal["text", "mermaid"] = "text") -> str:
        """In the layout of Java's `describe()`, or as a Mermaid flowchart."""
        arguments.one_of(format, "format", "text", "mermaid")
        return as_text(self.graph) if format == "text" else as_mermaid(self.graph)

    def _parents(self, name: str, parents: Iterable[str]) -> list[Node]:
        names = [parents] if isinstance(parents, str) else list(dict.fromkeys(parents))
        if not names:
            raise TopologyError(f"{name!r} needs at least one parent")
        for parent in names:
            if parent not in self.graph.nodes:
                known = ", ".join(self.graph.nodes) or "none"
                raise TopologyError(f"{name!r} has an unknown parent {parent!r}; add it first. There are: {known}")
        return [self.graph.nodes[parent] for parent in names]


def connect_processor(
    graph: Graph,
    factory: Callable[[], ProcessorLike],
    stores: Iterable[StoreSpec | str],
    state_name: Callable[[], str],
    timer_key: Serde[Any],
    *,
    fixed_key: bool = False,
) -> tuple[Custom, list[str]]:
    """Adds a processor's stores to the graph, with one for its timers if it has any, and gives their names."""
    if callable(factory):
        arguments.function(factory, "process, as its factory,")
    make, names = Factory(factory), []
    for store in arguments.store_list(stores):
        if isinstance(store, str) and store not in graph.stores:
            raise TopologyError(f"there is no store named {store!r} yet: pass the store itself, from tailrace.stores")
        names.append(store if isinstance(store, str) else graph.add_store(store))
    timers = graph.add_store(timer_store(f"{state_name()}-timers", timer_key)) if make.has_timers else None
    return Custom(make, tuple(names), timers, fixed_key), names if timers is None else [*names, timers]
