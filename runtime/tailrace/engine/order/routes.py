"""The ordered topics of a topology, laid over the partitions that there are."""

from tailrace.engine.order.rules import Route
from tailrace.topology import Blueprint, Partitioning


def routes_of(blueprint: Blueprint, partitioning: Partitioning) -> list[Route]:
    routes = []
    for name, topic in blueprint.ordered_topics.items():
        writer = blueprint.subtopologies[topic.writer]
        sources = {each: writer.source_node(each) for each in partitioning.inputs[topic.writer]}
        feeders = {
            each: partitioning.topics[each] for each, node in sources.items() if node and node.name in topic.steps
        }
        partitions, idles = partitioning.topics[name], writer.idle_ms is not None
        routes.append(
            Route(name, topic.writer, topic.reader, partitions, feeders, topic.closes_cycle, topic.lead_ms, idles)
        )
    return routes
