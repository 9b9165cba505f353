"""Which repartition topics are read in the order of time. `engine/order/rules.py` says how."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tailrace.processors.aggregations.aggregate import Aggregate
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.joins.stream_table import LookupJoin, PatientLookupJoin
from tailrace.processors.joins.streams import StreamJoinSide
from tailrace.processors.source import Source
from tailrace.topology.graph import Node, reach
from tailrace.topology.structure import Structure


@dataclass(frozen=True)
class OrderedTopic:
    name: str
    writer: int
    reader: int
    """The sub-topologies."""
    steps: frozenset[str]
    """Those of the writer that its records come through, from their sources to the sink."""
    closes_cycle: bool
    """Whether its writers depend on its reader, whose other inputs must then not wait for it."""
    lead_ms: int
    """For how long the steps before it can hold a record back."""
    goes_by_timestamps: bool
    """Whether its records meet only windows and joins by time, to which a writer's own order means little."""


def ordered_topics(
    structure: Structure, subtopology_of: Mapping[Node, int], full_name: Callable[[str], str]
) -> dict[str, OrderedTopic]:
    """Those whose reader is `order_sensitive`. Each comes after those that feed it."""
    sinks, sensitive = _repartitions(structure), order_sensitive(structure, subtopology_of)

    # What waits for what. A sub-topology's first node stands for the merge of its inputs, and a sink for its topic.
    merges = {number: node for node, number in reversed(list(subtopology_of.items()))}
    sink_of = {source: sink for sink, source in sinks.items()}
    steps = {sink: reach([sink], lambda node: node.parents) for sink in sinks}
    waits = {sink: [merges[subtopology_of[sink]], *(sink_of[n] for n in steps[sink] if n in sink_of)] for sink in sinks}

    def awaited(node: Node) -> Iterable[Node]:
        return waits.get(node, ())

    found = {}
    for sink, source in sinks.items():
        if (reader := subtopology_of[source]) in sensitive:
            closes_cycle = merges[reader] in reach([sink], awaited)
            if not closes_cycle:
                waits.setdefault(merges[reader], []).append(sink)
            assert isinstance(source.operator, Source)
            name, names = full_name(source.operator.topics[0]), frozenset(node.name for node in steps[sink])
            found[name] = OrderedTopic(
                name,
                subtopology_of[sink],
                reader,
                names,
                closes_cycle,
                structure.lead_ms(sink),
                _goes_by_timestamps(structure, source),
            )
    return found


def order_sensitive(structure: Structure, subtopology_of: Mapping[Node, int]) -> set[int]:
    """The sub-topologies that depend on time or order, or write to one that does."""
    sinks = _repartitions(structure)
    sensitive = {subtopology_of[node] for node in structure.graph.nodes.values() if _depends_on_order(structure, node)}
    while more := {subtopology_of[s] for s, source in sinks.items() if subtopology_of[source] in sensitive} - sensitive:
        sensitive |= more
    return sensitive


def _repartitions(structure: Structure) -> dict[Node, Node]:
    """Each one's sink, with its source."""
    return {node: structure.following(node)[0] for node, sink in structure.graph.sinks() if sink.internal}


def _goes_by_timestamps(structure: Structure, source: Node) -> bool:
    reached = reach([source], lambda node: structure.following(node) if node.operator.stateless else ())
    return all(
        isinstance(node.operator, WindowAggregate | StreamJoinSide | LookupJoin | PatientLookupJoin)
        and _needs_time(structure, node)
        for node in reached
        if not node.operator.stateless
    )


def _needs_time(structure: Structure, node: Node) -> bool:
    return node.operator.needs_time([structure.graph.stores[store].layout for store in node.stores])


def _depends_on_order(structure: Structure, node: Node) -> bool:
    operator = node.operator
    if _needs_time(structure, node):
        return True
    is_count = isinstance(operator, Aggregate) and not operator.rule.uses_value
    reads_global_table = isinstance(operator, LookupJoin) and not structure.local_stores(node)
    return not (operator.stateless or is_count or reads_global_table)
