"""What a topology says about the time of each sub-topology and input."""

from __future__ import annotations

from collections.abc import Iterable

from tailrace.processors.custom import Custom
from tailrace.processors.source import Source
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
