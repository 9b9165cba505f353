"""Which of the user's topics a topology reads as tables, and which stores hold their rows."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.processors.stateless import ToStream
from tailrace.processors.suppress import Suppress
from tailrace.processors.tables import AsChanges, Materialize, RowStep
from tailrace.topology.blueprint import Blueprint
from tailrace.topology.graph import Node, reach


class SplicedStore(NamedTuple):
    name: str
    writer: Node
    source: Source
    """Of the user's topic."""
    repartition: str


def row_stores(blueprint: Blueprint, source: Node) -> dict[str, Node]:
    """The logged stores that hold a row for each key of a source's one topic, each with the step that writes it.

    Nothing but that topic decides what they hold, so reading it again makes them right.
    """
    assert isinstance(source.operator, Source)
    return {} if source.operator.internal or len(source.operator.topics) != 1 else _row_writers(blueprint, source)


def spliced_row_stores(blueprint: Blueprint) -> dict[str, SplicedStore]:
    """The same, for all the topics that first pass through a repartition of their own."""
    return {
        name: SplicedStore(name, writer, origin.operator, topic)
        for topic, origin in blueprint.spliced.items()
        if isinstance(origin.operator, Source) and len(origin.operator.topics) == 1
        for name, writer in _row_writers(blueprint, _reader_of(blueprint, origin)).items()
    }


def refillable_stores(blueprint: Blueprint) -> dict[str, str]:
    """Both kinds, each with the topic that it is filled from."""
    sources = blueprint.graph.sources()
    direct = {name: source.topics[0] for node, source in sources for name in row_stores(blueprint, node)}
    return direct | {name: store.source.topics[0] for name, store in spliced_row_stores(blueprint).items()}


def _reader_of(blueprint: Blueprint, origin: Node) -> Node:
    """The source that has a spliced one's steps. They are behind its sink, which is its last child."""
    return blueprint.structure.following(blueprint.structure.children[origin][-1])[0]


def _row_writers(blueprint: Blueprint, source: Node) -> dict[str, Node]:
    def row_by_row(node: Node) -> list[Node]:
        children = [] if isinstance(node.operator, Materialize) else blueprint.structure.children[node]
        return [
            c for c in children if len(c.parents) == 1 and isinstance(c.operator, AsChanges | RowStep | Materialize)
        ]

    return {
        node.operator.store: node
        for node in reach([source], row_by_row)
        if isinstance(node.operator, Materialize) and blueprint.changelog(node.operator.store) is not None
    }


def is_table(blueprint: Blueprint, source: Node) -> bool:
    """Whether a source's records serve only as the rows of tables, for which the old ones count as much as the new."""

    def begins_table(node: Node) -> bool:
        return isinstance(node.operator, AsChanges | Materialize)

    def onward(node: Node) -> list[Node]:
        leaves = isinstance(node.operator, Sink) and not node.operator.internal
        return [] if leaves or begins_table(node) else blueprint.structure.following(node)

    return all(begins_table(node) or (node.operator.stateless and onward(node)) for node in reach([source], onward))


def table_topics(blueprint: Blueprint) -> set[str]:
    """Those that are to be read from their start, which is all but the ones for which the topology says otherwise."""
    sources = [source for node, source in blueprint.graph.sources() if is_table(blueprint, node)]
    return {topic for each in sources if not each.internal and each.offset_reset != "latest" for topic in each.topics}


def stores_behind(blueprint: Blueprint, topics: Collection[str], stores: Collection[str]) -> dict[str, str]:
    """For an upgrade from a topology with these inputs and stores: the new stores that derive from a table of theirs.

    Each comes with that table's topic or store. It would hear only of the rows that change from then on.
    """
    refilled, tables = refillable_stores(blueprint), dict[Node, str]()
    for node, source in blueprint.graph.sources():
        if not source.internal and (read := sorted(set(source.topics).intersection(topics))):
            reader = _reader_of(blueprint, node) if node in blueprint.spliced.values() else node
            children = blueprint.structure.children[reader]
            tables |= {child: read[0] for child in children if isinstance(child.operator, AsChanges | Materialize)}
    for node in blueprint.graph.nodes.values():
        if node.operator.gives_changes and (kept := [name for name in node.stores if name in stores]):
            tables.setdefault(node, kept[0])

    def as_a_table(node: Node) -> list[Node]:
        return [later for later in blueprint.structure.following(node) if not isinstance(later.operator, ToStream)]

    return {
        name: table
        for start, table in tables.items()
        for node in reach([start], as_a_table)
        if not isinstance(node.operator, Suppress)  # it holds only updates
        for name in blueprint.structure.local_stores(node)
        if name not in stores and name not in refilled and blueprint.changelog(name) is not None
    }
