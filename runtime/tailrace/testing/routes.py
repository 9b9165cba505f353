"""Which sink wrote a topic whose name a function chose, so that the driver reads it with that sink's serdes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

from tailrace.processors.sink import Sink
from tailrace.topology.graph import Graph


def watch_routes(graph: Graph, on_route: Callable[[str], None]) -> dict[str, Sink]:
    """Gives a dict that fills as records are routed, with the last sink to have chosen each topic."""
    routes: dict[str, Sink] = {}

    def noting(sink: Sink, choose_topic: Callable[[Any, Any], str]) -> Sink:
        @wraps(choose_topic)
        def choose_and_note(key: Any, value: Any) -> str:
            topic = choose_topic(key, value)
            if isinstance(topic, str):  # the sink itself refuses anything else
                routes[topic] = sink
                on_route(topic)
            return topic

        return replace(sink, topic=choose_and_note)

    for node, sink in graph.sinks():
        if not isinstance(sink.topic, str):
            node.revise(noting(sink, sink.topic))
    return routes
