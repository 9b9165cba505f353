"""The ordered topics of a topology, laid over the partitions that there are."""

from tailrace.engine.order.rules import Route
from tailrace.topology import Blueprint, Partitioning


def routes_of(blueprint: Blueprint, partitioning: Partitioning) -> list[Route]:
    """Each comes after those that feed it."""
    routes: list[Route] = []
    for name, topic in reversed(list(blueprint.ordered_topics.items())):
        writer = blueprint.subtopologies[topic.writer]
        sources = {each: writer.source_node(each) for each in partitioning.inputs[topic.writer]}
        feeders = {
            each: partitioning.topics[each] for each, node in sources.items() if node and node.name in topic.steps
        }
        route = Route(
            name,
            topic.writer,
            topic.reader,
            partitioning.topics[name],
            feeders,
            topic.closes_cycle,
            topic.lead_ms,
            writer_idles=writer.idle_ms is not None,
            leads_to_several=any(name in later.feeders and later.awaits_held_results for later in routes),
        )
        routes.insert(0, route)
    return routes
