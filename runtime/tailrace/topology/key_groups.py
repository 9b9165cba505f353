"""The topics whose equal keys must reach one task, and the rule by which each group of them is placed.

Within a group, the user's topics have the say: the application's own follow their partitioner. All of its own hash the
same bytes for one key, even where each topic spells that key with another schema id.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from tailrace.partitioner import MURMUR2, PARTITIONERS
from tailrace.processors.aggregations.aggregate import Aggregate
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.custom import Custom
from tailrace.processors.joins.foreign_key import ForeignKeyJoin, Subscribe
from tailrace.processors.joins.stream_table import LookupJoin
from tailrace.processors.key_checks import KeyCheck, StoredKeyCheck, WitnessedKeyCheck
from tailrace.processors.key_witness import KeyWitness
from tailrace.processors.source import Source
from tailrace.processors.tables import Materialize
from tailrace.serdes.base import Serde
from tailrace.serdes.codec import Codec
from tailrace.serdes.spelling import has_many_spellings, unwindowed, without_windows
from tailrace.serdes.typed_json import JsonSerde
from tailrace.serdes.windowed_keys import WindowedSerde
from tailrace.state.schema import StoreSchema
from tailrace.state.segments import SegmentedLayout
from tailrace.topology.graph import Graph, Node, reach
from tailrace.topology.partitioning import merged
from tailrace.topology.structure import Structure

Place = Callable[[Any, int], int]
"""From a key and a partition count to the key's partition."""

_CANONICAL = "canonical keys"


class Application(Protocol):
    """What is needed of a `Blueprint`, which is made with this module's help."""

    @property
    def graph(self) -> Graph: ...
    @property
    def structure(self) -> Structure: ...
    @property
    def subtopology_of(self) -> Mapping[Node, int]: ...
    @property
    def stores(self) -> Mapping[str, StoreSchema]: ...
    @property
    def global_stores(self) -> Sequence[StoreSchema]: ...
    def internal_topic(self, name: str) -> str: ...
    def topics_of(self, source: Source) -> tuple[str, ...]: ...
    def codec(self, serde: Serde[Any], topic: str, *, is_key: bool, place: str) -> Codec: ...


@dataclass(frozen=True, eq=False)
class KeyGroup:
    subtopology: int
    theirs: tuple[Node, ...]
    """The sources of the user's topics."""
    ours: tuple[str, ...]
    """The repartition topics that are placed by key."""
    keys: Codec
    """Whose bytes are hashed. It knows nothing of windows, since all the windows of one key stay together."""
    shares_keys: bool
    """Whether a topic's own bytes for a key may differ from those."""
    is_checked: bool
    """False where the user vouches for the placement, or nothing can be known of it."""

    def key_bytes(self, key: Any) -> bytes:
        key, keys = without_windows(key), self.keys
        data = keys.encode_present(key)
        kind = keys.serde.kind if self.shares_keys and isinstance(keys.serde, JsonSerde) else Any
        if kind is not Any and isinstance(kind, type) and type(key) is not kind:
            return keys.encode_present(keys.decode(data))  # a dict for a class may lack its defaults, or have more
        return data

    def place(self, partitioner: str) -> Place:
        hashed, key_bytes = PARTITIONERS[partitioner], self.key_bytes
        return lambda key, count: hashed(key_bytes(key), count)


@dataclass(frozen=True)
class Placed:
    """By topic, what has been learnt of how keys are placed."""

    partitioners: Mapping[str, str] = field(default_factory=dict)
    witnesses: Mapping[str, KeyWitness] = field(default_factory=dict)
    counts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Keyed:
    """An internal topic, and what decides the bytes and the partitions of its keys."""

    group: KeyGroup | None = None
    """Set if it lies as that group's repartition topics do."""
    is_respelt: bool = False
    """Whether its serde has equal keys that release 0.1.0 wrote differently."""
    join: ForeignKeyJoin | None = None
    left: KeyGroup | None = None
    """For a foreign-key join's subscriptions, which name their left rows and those rows' partitions."""

    @property
    def basis(self) -> str:
        """It changes whenever a key's bytes or partition may, under one partitioner. Empty for Java's layout."""
        shared = [f"hashed as in {group.ours[0]}" for group in (self.group, self.left) if group and group.shares_keys]
        return ", ".join([_CANONICAL] * self.is_respelt + shared)


class KeyGroups:
    def __init__(self, blueprint: Application) -> None:
        self._blueprint, graph = blueprint, blueprint.graph
        self._sinks = {str(sink.topic): sink for _, sink in graph.sinks() if sink.internal}
        self._by_full_name = {blueprint.internal_topic(name): sink for name, sink in self._sinks.items()}
        self._joins = {
            node.operator.join.right.topic: (node.operator.join, node)
            for node in graph.nodes.values()
            if isinstance(node.operator, Subscribe)
        }
        """By the topic of its answers: each foreign-key join, and the step that takes its left rows."""
        alone = [[node] for node, source in graph.sources() if source.internal and source.topics[0] not in self._joins]
        sides = merged([*map(self.feeders, graph.copartitioned), *alone])
        self._of_source = {node: group for nodes in sides if nodes for group in [self._group(nodes)] for node in nodes}
        self.all = tuple(dict.fromkeys(self._of_source.values()))
        self._of_topic = {topic: group for group in self.all for topic in group.ours}

    def feeders(self, nodes: Iterable[Node]) -> list[Node]:
        """The sources whose placement these steps' records have. A foreign-key join's answers have its left table's."""

        def earlier(node: Node) -> Iterable[Node]:
            return node.parents if (left := self._left_of(node)) is None else [left]

        return [node for node in reach(nodes, earlier) if not earlier(node)]

    @cached_property
    def keyed(self) -> dict[str, Keyed]:
        """By full name: every repartition topic and every changelog."""
        blueprint, found = self._blueprint, dict[str, Keyed]()
        for name, sink in self._sinks.items():
            topic = blueprint.internal_topic(name)
            is_respelt = blueprint.codec(sink.key, topic, is_key=True, place="").respells
            found[topic] = Keyed(self._of_topic.get(topic), is_respelt)
        for store in blueprint.stores.values():
            if store.changelog is not None and store.subtopology is not None:
                found[store.changelog] = Keyed(self._placing(self.writers(store.name)), store.keys.respells)
        for answers, (join, node) in self._joins.items():
            left, is_respelt = self._placing([node]), left_keys(blueprint, join).respells
            found[blueprint.internal_topic(answers)] = Keyed(left, is_respelt, join)
            for holder in filter(
                None, (blueprint.internal_topic(join.left.topic), blueprint.stores[join.store].changelog)
            ):
                found[holder] = Keyed(found[holder].group, found[holder].is_respelt or is_respelt, join, left)
        return found

    def bases(self) -> dict[str, str]:
        """For the lock. A global store goes by its topic's name."""
        own = {topic: each.basis for topic, each in self.keyed.items() if each.basis}
        return own | {str(store.changelog): _CANONICAL for store in self._blueprint.global_stores if store.respells}

    def writers(self, store: str) -> list[Node]:
        users = [node for node in self._blueprint.graph.nodes.values() if store in node.stores]
        return [node for node in users if getattr(node.operator, "store", None) == store] or users

    def keeps_state(self, group: KeyGroup) -> bool:
        """By key, in a step of the DSL."""
        structure = self._blueprint.structure
        later = reach(group.theirs, structure.children.__getitem__)
        return any(structure.local_stores(node) and not isinstance(node.operator, Custom) for node in later)

    def is_a_processors(self, store: str) -> bool:
        return any(isinstance(node.operator, Custom) for node in self.writers(store))

    def placer(self, topic: str, partitioners: Mapping[str, str]) -> Place | None:
        """None if the producer would choose the same partition from the key's bytes."""
        if (sink := self._by_full_name.get(topic)) is None:
            return None
        if (group := self._of_topic.get(topic)) is None:
            keys = self._blueprint.codec(unwindowed(sink.key), topic, is_key=True, place=f"for topic {topic}")
            return KeyGroup(0, (), (), keys, False, False).place(MURMUR2) if sink.keeps_key else None
        partitioner = partitioners.get(topic, MURMUR2)
        is_moved_by_its_windows = isinstance(sink.key, WindowedSerde) and group.keys.respells
        differs = partitioner != MURMUR2 or group.shares_keys or sink.keeps_key or is_moved_by_its_windows
        return group.place(partitioner) if differs else None

    def miss_check(self, step: str, placement: Placed) -> KeyCheck | None:
        """For a look-up that finds no row. A key that finds one has met its partner."""
        node = self._blueprint.graph.nodes[step]
        sources = self.feeders([node]) if self._blueprint.structure.local_stores(node) else []
        return next((check for source in sources if (check := self._by_partitioner(source, placement))), None)

    def entry_check(self, step: str, placement: Placed) -> KeyCheck | WitnessedKeyCheck | None:
        """For a record that is about to reach a store. One that is dropped before, as a heartbeat is, meets nothing."""
        if (source := self._first_keepers.get(step)) is None:
            return None
        if (check := self._by_partitioner(source, placement)) is not None:
            return check
        if (witness := _witness(source, placement)) is None:
            return None
        is_left_to_store = not witness.is_strict and self._logs_keys(self._blueprint.graph.nodes[step], source)
        return None if is_left_to_store else WitnessedKeyCheck(witness, self._of_source[source].key_bytes)

    def stored_key_check(self, store: StoreSchema, placement: Placed) -> StoredKeyCheck | None:
        suffix_bytes = store.layout.suffix_bytes if isinstance(store.layout, SegmentedLayout) else 0
        for node in self.writers(store.name) if placement.witnesses else []:
            for source in self.feeders([node]):
                witness = _witness(source, placement)
                if witness is not None and self._logs_keys(node, source):
                    return StoredKeyCheck(witness, suffix_bytes)
        return None

    def _by_partitioner(self, source: Node, placement: Placed) -> KeyCheck | None:
        if (group := self._of_source.get(source)) is None or source not in group.theirs:
            return None
        theirs = (topic for topic in placement.partitioners if topic not in self._by_full_name)
        if (topic := _topic_among(source, theirs)) is None:
            return None
        return KeyCheck(placement.partitioners[topic], placement.counts[topic], group.key_bytes)

    def _logs_keys(self, node: Node, source: Node) -> bool:
        """Whether the step's changelog has the keys of that source's records, in the same bytes."""
        if not isinstance(node.operator, Materialize | Aggregate | WindowAggregate) or source not in self._of_source:
            return False
        store = self._blueprint.stores[node.operator.store]
        return store.changelog is not None and store.keys.serde == self._of_source[source].keys.serde

    @cached_property
    def _first_keepers(self) -> dict[str, Node]:
        """By name, the DSL's steps that are the first to keep state by the keys of a user's topic, with its source."""
        structure = self._blueprint.structure

        def keeps_keys(node: Node) -> bool:
            return bool(structure.local_stores(node)) and not isinstance(node.operator, LookupJoin | Custom)

        def onward(node: Node) -> list[Node]:
            operator = node.operator
            passes_key = operator.fixed_key if isinstance(operator, Custom) else operator.passes_key
            return structure.children[node] if passes_key and not keeps_keys(node) else []

        sources = (source for group in self.all for source in group.theirs)
        return {node.name: source for source in sources for node in reach([source], onward) if keeps_keys(node)}

    def _left_of(self, node: Node) -> Node | None:
        source = node.operator
        found = self._joins.get(source.topics[0]) if isinstance(source, Source) and source.internal else None
        return None if found is None else found[1]

    def _is_ours(self, source: Source) -> bool:
        return source.internal and self._sinks[source.topics[0]].partitioner is None

    def _is_vouched_for(self, source: Source) -> bool:
        if source.internal:
            return not self._is_ours(source)
        return source.repartition is False or has_many_spellings(source.key)

    def _placing(self, nodes: Iterable[Node]) -> KeyGroup | None:
        feeders = {node: _source(node) for node in self.feeders(nodes)}
        ours = [node for node, source in feeders.items() if self._is_ours(source)]
        return self._of_source[ours[0]] if ours and not any(map(self._is_vouched_for, feeders.values())) else None

    def _group(self, nodes: list[Node]) -> KeyGroup:
        blueprint = self._blueprint
        sources = [_source(node) for node in blueprint.graph.nodes.values() if node in nodes]
        # A spliced topic comes last, so that the others' state can stay where it is.
        own = sorted(filter(self._is_ours, sources), key=lambda source: self._sinks[source.topics[0]].copies)
        ours = tuple(blueprint.internal_topic(source.topics[0]) for source in own)
        first = (own or sources)[0]
        topic = next(iter(blueprint.topics_of(first)), "")
        serdes = [unwindowed(source.key) for source in own]
        are_alike = len(own) < 2 or all(isinstance(serde, JsonSerde) and serde == serdes[0] for serde in serdes)
        is_spliced = any(self._sinks[source.topics[0]].copies for source in own)
        return KeyGroup(
            blueprint.subtopology_of[nodes[0]],
            tuple(node for node in nodes if not _source(node).internal),
            ours,
            blueprint.codec(unwindowed(first.key), topic, is_key=True, place=f"for topic {topic}"),
            is_spliced or (has_many_spellings(first.key) and not are_alike),
            not any(map(self._is_vouched_for, sources)),
        )


def left_keys(blueprint: Application, join: ForeignKeyJoin) -> Codec:
    """Of the left rows' keys within a foreign-key join's messages."""
    topic = f"{blueprint.internal_topic(join.left.topic)}-pk"
    return blueprint.codec(join.left.key, topic, is_key=True, place="of a foreign-key join's left table")


def _topic_among(node: Node, topics: Iterable[str]) -> str | None:
    """The first of the user's topics that a source reads."""
    source = _source(node)

    def reads(topic: str) -> bool:
        return topic in source.topics or (source.pattern is not None and source.pattern.fullmatch(topic) is not None)

    return None if source.internal else next(filter(reads, topics), None)


def _witness(source: Node, placement: Placed) -> KeyWitness | None:
    topic = _topic_among(source, placement.witnesses)
    return None if topic is None else placement.witnesses[topic]


def _source(node: Node) -> Source:
    assert isinstance(node.operator, Source)
    return node.operator
