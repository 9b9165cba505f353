"""Follows a `preload=True` table's rows through repartition topics, to the tasks whose streams wait for them.

A topic's rows end where it ended once every topic that feeds it had been committed up to the end of its own rows. So
the ends are fixed one after another, and a table that keeps changing holds nobody back for ever.
"""

from collections.abc import Mapping

from tailrace.coordination.offset_notes import is_owing
from tailrace.engine.topics.assessment import Setup
from tailrace.ports import Admin, Partition
from tailrace.processors.source import Source
from tailrace.topology import Blueprint
from tailrace.topology.graph import Node, reach


def loading_topics(blueprint: Blueprint) -> dict[str, tuple[str, ...]]:
    """The topics that carry a preloaded table's rows. Each comes after, and lists, those among them that feed it."""
    found: dict[str, tuple[str, ...]] = {}

    def loading(node: Node) -> list[str]:
        source = node.operator
        if not isinstance(source, Source) or not (source.preload or source.internal):
            return []
        (topic,) = blueprint.topics_of(source)
        if source.preload:
            found[topic] = ()
        elif topic not in found:
            writers = [sink for sink, _ in blueprint.graph.sinks() if node in blueprint.structure.following(sink)]
            if feeders := [name for each in reach(writers, lambda later: later.parents) for name in loading(each)]:
                found[topic] = tuple(feeders)
        return [topic] if topic in found else []

    for node, _ in blueprint.graph.sources():
        loading(node)
    return found


class PreloadWatch:
    """Good for one Setup. One thread calls `look`, and any may read `ends`."""

    def __init__(self, admin: Admin, blueprint: Blueprint, setup: Setup) -> None:
        self.setup = setup
        self.ends: Mapping[Partition, int] = {}
        """Where the rows end, in each partition for which that is known by now."""
        self._admin, self._group, self._feeders = admin, blueprint.application_id, loading_topics(blueprint)

    def look(self) -> None:
        for topic, feeders in self._feeders.items():
            if (topic, 0) not in self.ends and all(map(self._is_committed, feeders)):
                # A repartition's last stable offset would not do: another writer's open transaction holds it back.
                self.ends = {**self.ends, **self._admin.end_offsets(self._partitions(topic), stable=not feeders)}

    def _is_committed(self, topic: str) -> bool:
        if (topic, 0) not in self.ends:
            return False
        partitions = self._partitions(topic)
        committed = self._admin.committed(self._group, partitions, stable=False)
        has_read = all(p in committed and committed[p].offset >= self.ends[p] for p in partitions)
        return has_read and not any(map(is_owing, committed.values()))

    def _partitions(self, topic: str) -> list[Partition]:
        return [(topic, number) for number in range(self.setup.partitioning.topics[topic])]
