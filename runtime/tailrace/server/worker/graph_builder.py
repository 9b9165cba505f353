"""From a blueprint to the graph that the console draws."""

import re
from collections.abc import Iterator
from pathlib import Path

from tailrace.processors.sink import Sink
from tailrace.processors.source import Source
from tailrace.server.protocol.graph import Graph, Node, Store
from tailrace.server.worker.queries.rows import queryable
from tailrace.topology import Blueprint


def graph_of(blueprint: Blueprint) -> Graph:
    stores = [
        Store(
            name=name, kind=store.kind, key=store.keys.format, value=store.values.format, subtopology=store.subtopology
        )
        for name, store in queryable(blueprint).items()
    ]
    return Graph(blueprint.application_id, list(_nodes(blueprint)), stores)


def _nodes(blueprint: Blueprint) -> Iterator[Node]:
    for sub in blueprint.subtopologies:
        for node in sub.nodes:
            operator = node.operator
            drawn = Node(
                name=node.name,
                kind="processor",
                operation=re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(operator).__name__).lower(),
                subtopology=sub.id,
                origin=None if node.origin is None else f"{Path(node.origin[0]).name}:{node.origin[1]}",
                parents=[parent.name for parent in node.parents],
                stores=list(node.stores),
            )
            if isinstance(operator, Source):
                drawn.kind, drawn.internal = "source", operator.internal
                drawn.topics = list(blueprint.topics_of(operator))
                drawn.pattern = None if operator.pattern is None else operator.pattern.pattern
            elif isinstance(operator, Sink):
                drawn.kind, drawn.internal = "sink", operator.internal
                drawn.topics = [] if (topic := blueprint.topic_of(operator)) is None else [topic]
            yield drawn
    for store, topic in blueprint.graph.global_topics.items():
        source = f"{store}-source"
        yield Node(name=source, kind="source", operation="source", subtopology=None, topics=[topic])
        yield Node(name=store, kind="processor", operation="global", subtopology=None, parents=[source], stores=[store])
