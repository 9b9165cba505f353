"""How many tasks each sub-topology has, and how many partitions each internal topic needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tailrace.errors import TopologyError
from tailrace.topology.task_id import TaskId

T = TypeVar("T")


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


@dataclass(frozen=True)
class Routes:
    """How topics connect the sub-topologies, which is all that partition counts depend on."""

    inputs: Mapping[int, tuple[str, ...]]
    """The topics that each sub-topology reads, with its patterns matched."""
    readers: Mapping[str, int]
    """The sub-topology that reads each internal topic."""
    writers: Mapping[str, int]
    """The one that writes each repartition topic."""
    chosen: Mapping[str, int]
    """The counts that the user has given to internal topics."""
    copartitioned: Sequence[Sequence[str]]
    """Groups of topics that must have equally many partitions."""


def partitioning_of(routes: Routes, existing: Mapping[str, int]) -> Partitioning:
    inputs, counts = routes.inputs, _given_counts(routes, existing)
    _derive_repartitions(routes, counts)

    tasks = {number: max((counts[topic] for topic in topics), default=0) for number, topics in inputs.items()}
    for name, reader in routes.readers.items():
        needed = counts.setdefault(name, max(tasks[reader], 1))
        if existing.get(name, needed) != needed:
            basis = ", ".join(t for t in inputs[reader] if t != name) or "its upstream topics"
            raise TopicMismatchError(
                f"internal topic {name} has {existing[name]} partitions, but needs {needed} to match {basis}. "
                "If it is new and empty, delete it; if the input's count has changed, run `tailrace reset` "
                "or use a new application id"
            )
    return Partitioning(tasks, counts, inputs)


def _given_counts(routes: Routes, existing: Mapping[str, int]) -> dict[str, int]:
    external = [topic for topics in routes.inputs.values() for topic in topics if topic not in routes.readers]
    for topic in external:
        if topic not in existing:
            raise TopologyError(f"source topic {topic} does not exist: create it")
        if external.count(topic) > 1:
            raise TopologyError(f"topic {topic} matches the patterns of two sources, and can be read only once")
    return {topic: existing[topic] for topic in external} | dict(routes.chosen)


def merged(groups: Sequence[Sequence[T]]) -> list[list[T]]:
    """With the groups that have a member in common made one."""
    found: list[list[T]] = []
    for group in groups:
        touching = [other for other in found if set(other) & set(group)]
        found = [other for other in found if other not in touching]
        found.append(list(dict.fromkeys([*(member for other in touching for member in other), *group])))
    return found


def _derive_repartitions(routes: Routes, counts: dict[str, int]) -> None:
    """A repartition topic takes the count of the topics that it meets, or else the highest of its writer's inputs."""
    groups = merged(routes.copartitioned)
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

    feeds = {topic: routes.inputs[writer] for topic, writer in routes.writers.items() if topic not in counts}
    counts.update(dict.fromkeys(feeds, 1))
    peers = {topic: group for group in groups for topic in group}
    changed = True
    while changed:  # counts only rise, so this ends even where foreign-key joins make a cycle
        changed = False
        for topic, upstream in feeds.items():
            highest = max(counts[other] for other in (topic, *upstream, *peers.get(topic, ())))
            changed |= highest != counts[topic]
            counts[topic] = highest
