"""How many tasks each sub-topology has, and how many partitions each internal topic needs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tailrace.errors import TopologyError
from tailrace.processors.source import Source
from tailrace.topology.graph import sources_of
from tailrace.topology.task_id import TaskId

if TYPE_CHECKING:
    from tailrace.topology.blueprint import Blueprint


class TopicMismatchError(TopologyError):
    """Topics exist with partition counts that the topology cannot run on."""


@dataclass(frozen=True)
class Partitioning:
    tasks: Mapping[int, int]
    """By sub-topology."""
    topics: Mapping[str, int]
    """Every topic that tasks read, and every changelog."""
    inputs: Mapping[int, tuple[str, ...]]
    """The topics that each sub-topology reads, with its patterns matched."""

    def task_ids(self) -> list[TaskId]:
        return [TaskId(number, partition) for number, count in self.tasks.items() for partition in range(count)]

    def topics_of(self, task: TaskId) -> list[str]:
        return [topic for topic in self.inputs[task.subtopology] if task.partition < self.topics[topic]]


def partitioning_of(blueprint: Blueprint, existing: Mapping[str, int]) -> Partitioning:
    internal = blueprint.internal_topics

    def read_by(source: Source) -> list[str]:
        if source.pattern is None:
            return list(blueprint.topics_of(source))
        matches = (topic for topic in existing if source.pattern and source.pattern.fullmatch(topic))
        return sorted(topic for topic in matches if topic not in internal and not topic.startswith("__"))

    inputs = {
        sub.id: tuple(topic for source in sources_of(sub.nodes) for topic in read_by(source))
        for sub in blueprint.subtopologies
    }
    counts = _given_counts(blueprint, inputs, existing)
    groups = [[t for source in sources_of(nodes) for t in read_by(source)] for nodes in blueprint.graph.copartitioned]
    _derive_repartitions(blueprint, inputs, _merged(groups), counts)

    tasks = {number: max((counts[topic] for topic in topics), default=0) for number, topics in inputs.items()}
    for name, topic in internal.items():
        needed = counts.setdefault(name, max(tasks[topic.subtopology], 1))
        if existing.get(name, needed) != needed:
            basis = ", ".join(t for t in inputs[topic.subtopology] if t != name) or "its upstream topics"
            raise TopicMismatchError(
                f"internal topic {name} has {existing[name]} partitions, but needs {needed} to match {basis}. "
                "If it is new and empty, delete it; if the input's count has changed, run `tailrace reset` "
                "or use a new application id"
            )
    return Partitioning(tasks, counts, inputs)


def _given_counts(
    blueprint: Blueprint, inputs: Mapping[int, tuple[str, ...]], existing: Mapping[str, int]
) -> dict[str, int]:
    external = [topic for topics in inputs.values() for topic in topics if topic not in blueprint.internal_topics]
    for topic in external:
        if topic not in existing:
            raise TopologyError(f"source topic {topic} does not exist: create it")
        if external.count(topic) > 1:
            raise TopologyError(f"topic {topic} matches the patterns of two sources, and can be read only once")
    chosen = {blueprint.internal_topic(name): n for name, n in blueprint.graph.internal_topics.items() if n is not None}
    return {topic: existing[topic] for topic in external} | chosen


def _merged(groups: list[list[str]]) -> list[list[str]]:
    merged: list[list[str]] = []
    for group in groups:
        touching = [other for other in merged if set(other) & set(group)]
        merged = [other for other in merged if other not in touching]
        merged.append(list(dict.fromkeys([*(topic for other in touching for topic in other), *group])))
    return merged


def _derive_repartitions(
    blueprint: Blueprint, inputs: Mapping[int, tuple[str, ...]], groups: list[list[str]], counts: dict[str, int]
) -> None:
    """A repartition topic takes the count of the topics that it meets, or else the highest of its writer's inputs."""
    for group in groups:
        fixed = [topic for topic in group if topic in counts]
        for topic in fixed[1:]:
            if counts[topic] != counts[fixed[0]]:
                raise TopicMismatchError(
                    f"{fixed[0]} has {counts[fixed[0]]} partitions and {topic} has {counts[topic]}, but their "
                    "records must meet by key, so they need equally many. Add .repartition() to one side of the join, "
                    "or after the merge or the source that reads both; or recreate a topic"
                )
        if fixed:
            counts.update(dict.fromkeys(group, counts[fixed[0]]))

    feeds = {
        written: inputs[blueprint.subtopology_of[node]]
        for node, sink in blueprint.graph.sinks()
        if sink.internal and (written := blueprint.topic_of(sink)) and written not in counts
    }
    counts.update(dict.fromkeys(feeds, 1))
    peers = {topic: group for group in groups for topic in group}
    changed = True
    while changed:  # counts only rise, so this ends even where foreign-key joins make a cycle
        changed = False
        for topic, upstream in feeds.items():
            highest = max(counts[other] for other in (topic, *upstream, *peers.get(topic, ())))
            changed |= highest != counts[topic]
            counts[topic] = highest
