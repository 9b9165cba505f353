"""What a topology says about the time of each sub-topology and input."""

from __future__ import annotations

from collections.abc import Iterable

from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.custom import Custom
from tailrace.processors.joins.stream_table import LookupJoin, PatientLookupJoin
from tailrace.processors.joins.streams import StreamJoinSide
from tailrace.processors.source import Source
from tailrace.processors.tables import Materialize
from tailrace.state.versioned import VersionedLayout
from tailrace.times import NEVER
from tailrace.topology.blueprint import Blueprint, SubTopology
from tailrace.topology.graph import Node, reach


def keeps_time(blueprint: Blueprint, subtopology: SubTopology) -> bool:
    """Whether one of its steps goes by a clock, or one that its results reach does."""
    return any(
        isinstance(node.operator, Custom)
        or node.operator.needs_time([blueprint.graph.stores[store].layout for store in node.stores])
        for node in reach(subtopology.nodes, blueprint.structure.following)
    )


def allowance_ms(blueprint: Blueprint, nodes: Iterable[Node]) -> int:
    """How far ahead of the present the records that reach these nodes may be dated, by their `max_future=`."""
    return max((source.max_future_ms or 0 for source in _origins(blueprint, nodes)), default=0)


def least_grace_ms(blueprint: Blueprint, subtopology: SubTopology) -> int:
    """How late a record may be for all the windows and versioned tables that the sub-topology's records reach."""
    graces = (_grace_ms(blueprint, node) for node in reach(subtopology.nodes, blueprint.structure.following))
    return min((grace for grace in graces if grace is not None), default=NEVER)


def believed_leap_ms(blueprint: Blueprint, subtopology: SubTopology, source: Node) -> int:
    """How far a source's record may leap, and be believed whatever follows it. 0 unless it joins a versioned table.

    Such a record must wait for the table's versions up to its own time, in case that time is right. If it is wrong, the
    records behind it lose nothing, so long as every step that has state lets them be that late.
    """
    following = blueprint.structure.following
    lookups = (node for node in reach([source], following) if isinstance(node.operator, LookupJoin | PatientLookupJoin))
    if all(_grace_ms(blueprint, node) is None for node in lookups):
        return 0
    stateful = (node for node in reach(subtopology.nodes, following) if not node.operator.stateless)
    return min(_grace_ms(blueprint, node) or 0 for node in stateful)


def _grace_ms(blueprint: Blueprint, node: Node) -> int | None:
    """A versioned table's history is its grace. None for a step that has neither."""
    operator = node.operator
    if isinstance(operator, WindowAggregate):
        return int(operator.windows.grace_ms)
    if isinstance(operator, StreamJoinSide):
        return operator.join.windows.grace_ms
    if not isinstance(operator, Materialize | LookupJoin | PatientLookupJoin):
        return None
    layouts = (blueprint.graph.stores[store].layout for store in node.stores)
    return min((layout.history_ms for layout in layouts if isinstance(layout, VersionedLayout)), default=None)


def preloaded_inputs(blueprint: Blueprint, subtopology: SubTopology) -> set[str]:
    """Those that carry nothing but the rows of `preload=True` tables, if it has other inputs beside them."""
    loaded = {
        str(topic)
        for topic, node in subtopology.sources.items()
        if all(source.preload for source in _origins(blueprint, [node]))
    }
    return loaded if len(loaded) < len(subtopology.sources) else set()


def _origins(blueprint: Blueprint, nodes: Iterable[Node]) -> list[Source]:
    operators = (node.operator for node in blueprint.structure.upstream(nodes))
    return [each for each in operators if isinstance(each, Source) and not each.internal]
