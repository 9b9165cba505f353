"""A topology within one application: its sub-topologies, its stores and the names of its internal topics."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal

from tailrace.errors import StateError, TopologyError
from tailrace.processors.key_checks import KeyCheck, StoredKeyCheck, WitnessedKeyCheck
from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.processors.suppress import Suppress
from tailrace.serdes.base import Serde, SerdeContext
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.codec import Codec
from tailrace.serdes.registry.framing import GlobalKeySerde, is_schemaless
from tailrace.serdes.shapes import shape_of
from tailrace.state.schema import StoreSchema, StoreSpec
from tailrace.topology.graph import Node, check_name, sources_of
from tailrace.topology.key_groups import KeyGroups, Place, Placed
from tailrace.topology.key_splices import keep_untouched_keys, splice_repartitions
from tailrace.topology.lock import FORMAT_VERSION, Lock, RepartitionLock, StoreLock
from tailrace.topology.ordering import OrderedTopic, ordered_topics
from tailrace.topology.partitioning import Partitioning, Routes, partitioning_of
from tailrace.topology.releases import with_plan_version
from tailrace.topology.structure import Structure
from tailrace.topology.topology import Topology

_EVERY_TOPIC: Final = {"message.timestamp.type": "CreateTime"}
_REPARTITION: Final = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "segment.bytes": "52428800",
    **_EVERY_TOPIC,
}


@dataclass(frozen=True)
class InternalTopic:
    name: str
    kind: Literal["repartition", "changelog"]
    config: Mapping[str, str]
    subtopology: int
    """The one that reads it."""


@dataclass(frozen=True, eq=False)
class SubTopology:
    id: int
    nodes: tuple[Node, ...]
    stores: tuple[StoreSchema, ...]
    sources: Mapping[str | re.Pattern[str], Node]
    """By the full name of each topic that it reads, and by each pattern."""
    idle_ms: int | None
    """The `idle=` of the sources that feed it, and on top the time for which those before it hold results back."""
    upstream: tuple[int, ...]
    """The sub-topologies whose results reach it."""

    @property
    def topics(self) -> tuple[str, ...]:
        return tuple(topic for topic in self.sources if isinstance(topic, str))

    @property
    def patterns(self) -> tuple[re.Pattern[str], ...]:
        return tuple(pattern for pattern in self.sources if not isinstance(pattern, str))

    def source_node(self, topic: str) -> Node | None:
        matches = (self.sources[pattern] for pattern in self.patterns if pattern.fullmatch(topic))
        return self.sources.get(topic) or next(matches, None)

    def source(self, topic: str) -> Source:
        node = self.source_node(topic)
        if node is None or not isinstance(node.operator, Source):
            raise TopologyError(f"sub-topology {self.id} does not read {topic!r}")
        return node.operator


class Blueprint:
    """`key_serde` and `value_serde` stand for the unstated ones. `properties` are for serdes that need some."""

    def __init__(
        self,
        topology: Topology,
        application_id: str,
        *,
        key_serde: Serde[Any] | None = None,
        value_serde: Serde[Any] | None = None,
        folding: bool = True,
        ordered: bool = True,
        properties: Mapping[str, str] | None = None,
    ) -> None:
        self.topology = topology
        self.application_id = application_id
        self.folding = folding
        self.graph = topology.graph.copy()
        spliced = splice_repartitions(self.graph)
        keep_untouched_keys(self.graph)
        self.structure = Structure(self.graph)
        self._defaults = {True: key_serde, False: value_serde}
        self._properties = properties or {}
        self._internal_names: set[str] = set()
        if not self.graph.nodes and not self.graph.global_topics:
            raise TopologyError("the topology is empty: add a source, such as builder.stream('topic')")
        self.spliced = {self.internal_topic(name): source for name, source in spliced.items()}
        """The repartition topics between the user's topics and their state, each with the source before it."""
        self._placed = Placed()
        groups = self.structure.groups()
        self.subtopology_of = {node: number for number, group in enumerate(groups) for node in group}
        self.subtopologies = tuple(self._subtopology(number, group) for number, group in enumerate(groups))
        self.global_stores = tuple(self._schema(self.graph.stores[name], None) for name in self.graph.global_topics)
        self.stores = {store.name: store for sub in self.subtopologies for store in sub.stores}
        self.stores.update((store.name, store) for store in self.global_stores)
        found = ordered_topics(self.structure, self.subtopology_of, self.internal_topic) if ordered else {}
        # Spliced topics were added last, and feed the others.
        self.ordered_topics: Mapping[str, OrderedTopic] = {t: found[t] for t in self.spliced if t in found} | found
        """By full name, the repartition topics whose records are put back in the order of time."""
        self.key_groups = KeyGroups(self)

    def placed_by(self, placement: Placed) -> Blueprint:
        """The same, once it is known how the topics' keys are placed."""
        placed = copy.copy(self)
        placed._placed = placement
        return placed

    def placer(self, topic: str) -> Place | None:
        return self.key_groups.placer(topic, self._placed.partitioners)

    def key_check(self, step: str) -> KeyCheck | None:
        return self.key_groups.miss_check(step, self._placed)

    def entry_key_check(self, step: str) -> KeyCheck | WitnessedKeyCheck | None:
        return self.key_groups.entry_check(step, self._placed)

    def stored_key_check(self, store: StoreSchema) -> StoredKeyCheck | None:
        return self.key_groups.stored_key_check(store, self._placed)

    def internal_topic(self, name: str) -> str:
        topic = check_name(f"{self.application_id}-{name}", "topic")
        self._internal_names.add(topic)
        return topic

    def changelog(self, store: str) -> str | None:
        return self.store(store).changelog

    def store(self, name: str) -> StoreSchema:
        if name not in self.stores:
            known = ", ".join(sorted(self.stores)) or "none"
            raise StateError(f"there is no store named {name!r}; the topology has: {known}")
        return self.stores[name]

    def readable_store(self, name: str) -> StoreSchema:
        """For a reader outside the topology, who may also name a step that keeps only what it holds back."""
        step = self.graph.nodes.get(name)
        if name not in self.stores and step is not None and isinstance(step.operator, Suppress):
            raise StateError(
                f"{name} is a suppress step, which keeps only the updates that wait. To read what it has let through, "
                "follow it with .to_stream().to_table(name=...)"
            )
        if not self.store(name).spec.queryable:
            raise StateError(f"store {name} is only for its own step, and cannot be read")
        return self.stores[name]

    def codec(self, serde: Serde[Any], topic: str, *, is_key: bool, place: str) -> Codec:
        # A foreign-key join adds a suffix to its topics' names, for the keys and rows within its messages.
        internal = not self._internal_names.isdisjoint((topic, topic.removesuffix("-pk"), topic.removesuffix("-vh")))
        return Codec(serde, SerdeContext(topic, is_key, self._properties, self._defaults[is_key], internal), place)

    def codecs(self, topic: str, *, prefer: Literal["reader", "writer"]) -> tuple[Codec, Codec] | None:
        """The key and value codecs of any topic that the topology reads or writes by name or pattern."""
        readers = [sub.source(topic) for sub in self.subtopologies if sub.source_node(topic) is not None]
        sinks = [sink for _, sink in self.graph.sinks()]
        sinks += [sink for node in self.graph.nodes.values() for sink in node.side_sinks]
        writers = [sink for sink in sinks if self.topic_of(sink) == topic]
        ends: list[Source | Sink] = [*readers, *writers] if prefer == "reader" else [*writers, *readers]
        if ends:
            if topic in self.spliced:
                ends, topic = [*readers], readers[0].copy_of or topic
            return self.codec_pair(ends[0].key, ends[0].value, topic, f"of topic {topic}")
        for store in self.stores.values():
            if store.changelog == topic:
                key = store.layout.changelog_key_serde(store.spec.key)
                # A step's private store wraps its values.
                values = store.values if store.spec.queryable else self.codec(Bytes, topic, is_key=False, place="")
                return self.codec(key, topic, is_key=True, place=f"of topic {topic}"), values
        return None

    def codec_pair(self, key: Serde[Any], value: Serde[Any], topic: str, place: str) -> tuple[Codec, Codec]:
        return self.codec(key, topic, is_key=True, place=place), self.codec(value, topic, is_key=False, place=place)

    def topic_of(self, sink: Sink) -> str | None:
        """`None` for a sink that routes each record."""
        if not isinstance(sink.topic, str):
            return None
        return self.internal_topic(sink.topic) if sink.internal else sink.topic

    def topics_of(self, source: Source) -> tuple[str, ...]:
        return tuple(map(self.internal_topic, source.topics)) if source.internal else source.topics

    @cached_property
    def internal_topics(self) -> dict[str, InternalTopic]:
        topics = [
            InternalTopic(name, "repartition", _REPARTITION, self.subtopology_of[node])
            for node, source in self.graph.sources()
            if source.internal
            for name in self.topics_of(source)
        ]
        for sub in self.subtopologies:
            for store in sub.stores:
                if store.changelog is not None:
                    config = store.layout.changelog_config() | _EVERY_TOPIC
                    topics.append(InternalTopic(store.changelog, "changelog", config, sub.id))
        return {topic.name: topic for topic in topics}

    @property
    def input_topics(self) -> tuple[str, ...]:
        """The user's topics that it reads by name, those of global stores included."""
        read = [topic for _, source in self.graph.sources() if not source.internal for topic in source.topics]
        return (*read, *self.graph.global_topics.values())

    @property
    def output_topics(self) -> tuple[str, ...]:
        """The user's topics that it writes by name."""
        written = [sink.topic for _, sink in self.graph.sinks() if not sink.internal and isinstance(sink.topic, str)]
        written += [str(sink.topic) for node in self.graph.nodes.values() for sink in node.side_sinks]
        return tuple(dict.fromkeys(written))

    def partitioning(self, counts: Mapping[str, int]) -> Partitioning:
        """`counts` has the partition counts of the topics that exist, internal ones included."""

        def matching(pattern: re.Pattern[str]) -> list[str]:
            matches = (topic for topic in counts if pattern.fullmatch(topic))
            return sorted(
                topic for topic in matches if topic not in self.internal_topics and not topic.startswith("__")
            )

        def read_by(nodes: Iterable[Node]) -> tuple[str, ...]:
            return tuple(
                topic
                for source in sources_of(nodes)
                for topic in (self.topics_of(source) if source.pattern is None else matching(source.pattern))
            )

        graph = self.graph
        routes = Routes(
            inputs={sub.id: read_by(sub.nodes) for sub in self.subtopologies},
            readers={name: topic.subtopology for name, topic in self.internal_topics.items()},
            writers={
                self.internal_topic(str(sink.topic)): self.subtopology_of[node]
                for node, sink in graph.sinks()
                if sink.internal
            },
            chosen={self.internal_topic(name): n for name, n in graph.internal_topics.items() if n is not None},
            copartitioned=[read_by(nodes) for nodes in graph.copartitioned],
        )
        return partitioning_of(routes, counts)

    def lock(self) -> Lock:
        reads = tuple(
            tuple(sorted([*sub.topics, *(f"/{pattern.pattern}/" for pattern in sub.patterns)]))
            for sub in self.subtopologies
        )
        stores = {name: self._store_lock(store) for name, store in self.stores.items()}
        repartitions = {
            self.internal_topic(str(sink.topic)): self._repartition_lock(node, sink)
            for node, sink in self.graph.sinks()
            if sink.internal
        }
        placements, schemaless = self.key_groups.bases(), tuple(sorted(self._schemaless_topics()))
        lock = Lock(FORMAT_VERSION, reads, stores, repartitions, placements=placements, schemaless=schemaless)
        return with_plan_version(lock)

    def _schemaless_topics(self) -> Iterator[str]:
        for _, sink in self.graph.sinks():
            if sink.internal and (is_schemaless(sink.key) or is_schemaless(sink.value)):
                yield self.internal_topic(str(sink.topic))
        for name, store in self.stores.items():
            if store.subtopology is not None and (is_schemaless(store.spec.key) or is_schemaless(store.spec.value)):
                yield store.changelog or name

    def _store_lock(self, store: StoreSchema) -> StoreLock:
        users = [node for node in self.graph.nodes.values() if store.name in node.stores]
        sources = sources_of(users[:1] if store.subtopology is not None else [])
        # Behind a spliced topic it is still the user's records that it is made of, and its rows are moved to fit.
        origins = [self.spliced[self.topics_of(source)[0]] for source in sources if source.copy_of is not None]
        inputs = [
            topic
            for source in (*(each for each in sources if each.copy_of is None), *sources_of(origins))
            for topic in ([f"/{source.pattern.pattern}/"] if source.pattern else self.topics_of(source))
        ]
        return StoreLock(
            store.layout.shape,
            shape_of(store.keys.serde),
            shape_of(store.values.serde),
            tuple(sorted(inputs)),
            store.changelog,
            store.subtopology is None,
            store.spec.numbered,
            store.layout.keeps_time,
        )

    def _repartition_lock(self, node: Node, sink: Sink) -> RepartitionLock:
        name = str(sink.topic)
        keys, values = self.codec_pair(sink.key, sink.value, self.internal_topic(name), "")
        weighted = self.structure.weighted_reader(node) is not None
        partitions, ordered = self.graph.internal_topics[name], self.internal_topic(name) in self.ordered_topics
        return RepartitionLock(shape_of(keys.serde), shape_of(values.serde), partitions, weighted, ordered)

    def restricted_to(self, steps: Collection[str]) -> Blueprint:
        """The same tasks with only these steps, which must include their parents."""
        part = copy.copy(self)
        part.graph, part.ordered_topics, part._placed = self.graph.copy(), {}, Placed()
        nodes = part.graph.nodes = {name: node for name, node in part.graph.nodes.items() if name in steps}
        part.structure = Structure(part.graph)
        part.subtopology_of = {nodes[node.name]: sub for node, sub in self.subtopology_of.items() if node.name in nodes}
        part.subtopologies = tuple(
            part._subtopology(sub.id, [nodes[node.name] for node in sub.nodes if node.name in nodes])
            for sub in self.subtopologies
        )
        return part

    def _subtopology(self, number: int, nodes: list[Node]) -> SubTopology:
        sources: dict[str | re.Pattern[str], Node] = {}
        for node in nodes:
            if isinstance(source := node.operator, Source):
                sources.update(dict.fromkeys([source.pattern] if source.pattern else self.topics_of(source), node))
        upstream = self.structure.upstream(nodes)
        idle = [node.operator.idle_ms for node in upstream if isinstance(node.operator, Source)]
        idle_ms = max((ms for ms in idle if ms is not None), default=None)
        held_ms = sum(node.operator.holds_ms for node in upstream if self.subtopology_of[node] != number)
        stores = dict.fromkeys(store for node in nodes for store in self.structure.local_stores(node))
        return SubTopology(
            number,
            tuple(nodes),
            tuple(self._schema(self.graph.stores[store], number) for store in stores),
            sources,
            None if idle_ms is None else idle_ms + held_ms,
            tuple(sorted({self.subtopology_of[node] for node in upstream} - {number})),
        )

    def _schema(self, spec: StoreSpec, subtopology: int | None) -> StoreSchema:
        topic = self.graph.global_topics.get(spec.name) or self.internal_topic(f"{spec.name}-changelog")
        key = GlobalKeySerde.replacing(spec.key) if subtopology is None else spec.key
        keys, values = self.codec_pair(key, spec.value, topic, f"of store {spec.name}")
        return StoreSchema(spec, keys, values, topic if spec.logged or subtopology is None else None, subtopology)
