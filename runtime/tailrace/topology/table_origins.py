"""Which of a stream's joins may meet a table's oldest rows, and the part of the topology that makes those rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from tailrace.processors.aggregations.aggregate import Aggregate
from tailrace.processors.aggregations.rules import Regrouping
from tailrace.processors.joins.foreign_key import Notify, Register, Resolve, Subscribe
from tailrace.processors.joins.stream_table import LookupJoin, PatientLookupJoin
from tailrace.processors.joins.tables import TableJoinSide
from tailrace.processors.oldest_rows import KeepOldest
from tailrace.processors.source import Source
from tailrace.processors.stateless import Pass, Peek, ToStream
from tailrace.processors.tables import AsChanges, Materialize, RowStep
from tailrace.state.key_value import KeyValueLayout
from tailrace.state.versioned import VersionedLayout
from tailrace.topology.blueprint import Blueprint, SubTopology
from tailrace.topology.graph import Node, reach
from tailrace.topology.partitioning import Partitioning

_TABLE_STEPS = (Materialize, TableJoinSide, Subscribe, Register, Notify, Resolve)


@dataclass(frozen=True)
class Lineage:
    """A step, and all the steps before it, back to the user's topics."""

    nodes: tuple[Node, ...]

    @property
    def origins(self) -> dict[Node, Source]:
        sources = ((node, node.operator) for node in self.nodes if isinstance(node.operator, Source))
        return {node: source for node, source in sources if not _is_fed_by_topology(node)}

    @property
    def is_repartitioned(self) -> bool:
        return any(map(_is_fed_by_topology, self.nodes))


@dataclass(frozen=True)
class TableMeeting:
    join: Node
    stream: Lineage
    stores: Mapping[str, Lineage]
    """Those that the join reads, and whose oldest rows it may need."""
    is_preloaded: bool
    """Whether those are all loaded before the stream starts, and so are read ahead only after an outage."""


def table_meetings(blueprint: Blueprint, subtopology: SubTopology) -> list[TableMeeting]:
    joins = (node for node in subtopology.nodes if isinstance(node.operator, LookupJoin | PatientLookupJoin))
    meetings = []
    for join in joins:
        stream = _lineage(blueprint, join)
        stores = dict(_tables_of(blueprint, join, stream))
        by_time = {name: table for name, table in stores.items() if not _is_loaded_first(blueprint, name, table)}
        if stores:
            meetings.append(TableMeeting(join, stream, by_time or stores, is_preloaded=not by_time))
    return meetings


def topics_read(blueprint: Blueprint, partitioning: Partitioning, steps: Iterable[Node]) -> list[str]:
    """By those of the steps that are sources."""
    return [
        topic
        for node in steps
        for topic in partitioning.inputs[blueprint.subtopology_of[node]]
        if blueprint.subtopologies[blueprint.subtopology_of[node]].source_node(topic) is node
    ]


def keeping_oldest_rows(blueprint: Blueprint, nodes: Iterable[Node]) -> Blueprint:
    """Only these steps, changed so that each table keeps a key's oldest row, and the others derive from those."""
    steps = {node.name for node in nodes}
    part = blueprint.restricted_to(steps)
    first = [node for node in part.graph.nodes.values() if _begins_a_table(part, node)]
    for node in part.graph.nodes.values():
        if isinstance(node.operator, Materialize):
            spec = part.graph.stores[node.operator.store]
            part.graph.stores[spec.name] = replace(spec, layout=KeyValueLayout())  # no history, and no expiry
            if node in first:
                node.revise(KeepOldest(spec.name, node.operator.takes_changes))
        elif isinstance(node.operator, Peek):
            node.revise(Pass())
    part.graph.copartitioned = []  # it is run as one task
    return part.restricted_to(steps)


def _is_fed_by_topology(node: Node) -> bool:
    return isinstance(node.operator, Source) and (node.operator.internal or node.operator.intermediate)


def _lineage(blueprint: Blueprint, node: Node) -> Lineage:
    def previous(later: Node) -> Iterable[Node]:
        if _is_fed_by_topology(later):
            return (sink for sink, _ in blueprint.graph.sinks() if later in blueprint.structure.following(sink))
        return later.parents

    return Lineage(tuple(reach([node], previous)))


def _tables_of(blueprint: Blueprint, join: Node, stream: Lineage) -> Iterator[tuple[str, Lineage]]:
    for node in blueprint.graph.nodes.values():
        if not isinstance(node.operator, Materialize | Aggregate) or node.operator.store not in join.stores:
            continue
        table = _lineage(blueprint, node)
        sources = table.origins.values()
        if (
            all(map(_goes_by_rows_alone, table.nodes))
            and table.origins.keys().isdisjoint(stream.origins)
            and not any(source.strict_time for source in sources)
            and not any(source.timestamp == "processing" for source in (*sources, *stream.origins.values()))
        ):
            yield node.operator.store, table


def _is_loaded_first(blueprint: Blueprint, store: str, table: Lineage) -> bool:
    is_versioned = isinstance(blueprint.graph.stores[store].layout, VersionedLayout)
    return all(source.preload for source in table.origins.values()) and not is_versioned


def _goes_by_rows_alone(node: Node) -> bool:
    """A stream's aggregation has no earlier row to be lost, and a processor or a call may not be run a second time."""
    operator = node.operator
    if isinstance(operator, Aggregate):
        return isinstance(operator.rule, Regrouping)
    return isinstance(operator, _TABLE_STEPS) or (operator.stateless and not operator.defers)


def _begins_a_table(part: Blueprint, node: Node) -> bool:
    """Whether it is the first store of a table. If that table becomes a stream, the next one needs all its updates."""
    if not isinstance(node.operator, Materialize):
        return False
    if any(isinstance(later.operator, ToStream) for later in part.structure.downstream(node)):
        return False
    if not node.operator.takes_changes:
        return True
    (earlier,) = node.parents
    while isinstance(earlier.operator, RowStep):
        (earlier,) = earlier.parents
    return isinstance(earlier.operator, AsChanges)
