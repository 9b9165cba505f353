"""What a graph needs for keys that another producer may have spelt in its own way.

`{"shop": "north", "item": 7}` can be written in many ways, each of which hashes to another partition. So before such
records meet any state, they pass through a repartition topic, in the partition of their key's canonical bytes. They go
as they came, and the step that reads them takes the source's place, so no sub-topology is renumbered.
"""

from __future__ import annotations

import zlib
from dataclasses import replace

from tailrace.processors.custom import Custom
from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.processors.tables import KeysOnly, Materialize
from tailrace.serdes.builtin import UUID, Bytes
from tailrace.serdes.registry.framing import RegistrySerde
from tailrace.serdes.spelling import has_many_spellings
from tailrace.state.key_value import ExpiringLayout, KeyValueLayout
from tailrace.state.schema import StoreSpec
from tailrace.topology.graph import Graph, Node, reach

_LONGEST_NAME = 120


def splice_repartitions(graph: Graph) -> dict[str, Node]:
    """Returns the new topics, without the application's prefix, each with the source whose records it carries."""
    children = graph.children()
    wanted = [(node, source) for node, source in graph.sources() if _needs_repartition(graph, node, source, children)]
    return dict(_splice(graph, node, source, children[node]) for node, source in wanted)


def keep_untouched_keys(graph: Graph) -> None:
    """A key that no step has replaced leaves in the bytes that it came with, and so in step with its input."""
    for node, sink in graph.sinks():
        # Without a schema, our own topics have a format that must not reach the user's.
        has_own_format = sink.internal and isinstance(sink.key, RegistrySerde) and sink.key.schema is None
        if (has_many_spellings(sink.key) or sink.key is UUID) and not has_own_format:
            earlier = reach(node.parents, lambda later: later.parents)
            if all(_passes_key_on(graph, each, sink) for each in earlier):
                node.revise(replace(sink, keeps_key=True))


def _passes_key_on(graph: Graph, node: Node, sink: Sink) -> bool:
    operator = node.operator
    if isinstance(operator, Source):
        writers = [each for _, each in graph.sinks() if each.internal and each.topic in operator.topics]
        return operator.key == sink.key and (not operator.internal or all(each.keeps_key for each in writers))
    if isinstance(operator, Materialize) and isinstance(graph.stores[operator.store].layout, ExpiringLayout):
        return False  # the delete for an expired row must have the row's spelling, and only ours is known by then
    if isinstance(operator, Custom):
        return operator.fixed_key and not node.stores
    return operator.passes_key


def _needs_repartition(graph: Graph, node: Node, source: Source, children: dict[Node, list[Node]]) -> bool:
    if source.repartition is not None:
        return source.repartition
    if source.internal or not has_many_spellings(source.key):
        return False
    # Nothing says that a processor's stores go by its records' keys, so their rows could not follow.
    return any(
        not isinstance(later.operator, Custom) and any(store not in graph.global_topics for store in later.stores)
        for later in reach([node], children.__getitem__)
    )


def _splice(graph: Graph, node: Node, source: Source, children: list[Node]) -> tuple[str, Node]:
    """`node` keeps its children and its place, and reads the new topic from now on."""
    stem = _stem(source)
    topic, name = f"{stem}-by-key-repartition", node.name
    graph.add_internal_topic(topic)
    node.name = f"{topic}-source"
    node.operator = Source(
        (topic,),
        source.key,
        source.value,
        internal=True,
        offset_reset="earliest",
        feeds_table=source.feeds_table,
        copy_of=next(iter(source.topics), stem),
    )
    graph.nodes = {each.name: each for each in graph.nodes.values()}

    def add(step: Node) -> Node:
        step.origin, graph.nodes[step.name] = node.origin, step
        return step

    origin = add(Node(name, source))
    if len(source.topics) == 1 and any(isinstance(child.operator, Materialize) for child in children):
        # Only the task that reads a table's topic can tell which rows have been compacted away unread.
        store = graph.add_store(StoreSpec(f"{stem}-keys", KeyValueLayout(), source.key, Bytes, queryable=False))
        keys = add(Node(f"{store}-select", KeysOnly(), (origin,)))
        add(Node(store, Materialize(store, takes_changes=True), (keys,), (store,)))
    sink = Sink(topic, source.key, source.value, internal=True, keeps_key=True, copies=True)
    add(Node(f"{topic}-sink", sink, (origin,)))
    return topic, origin


def _stem(source: Source) -> str:
    if source.pattern is not None:
        return f"pattern-{zlib.crc32(source.pattern.pattern.encode()):08x}"
    first = source.topics[0]
    return first if len(first) <= _LONGEST_NAME else f"{first[:_LONGEST_NAME]}-{zlib.crc32(first.encode()):08x}"
