"""The inputs and outputs that `tailrace.topics` declares. One that exists is never changed or deleted."""

import logging

import msgspec

from tailrace.config import Config
from tailrace.config.topics import DeclaredTopic
from tailrace.coordination.formats import Plan
from tailrace.ports import Admin, TopicSpec
from tailrace.topology import Blueprint
from tailrace.topology.lock import Lock
from tailrace.topology.table_sources import table_topics

log = logging.getLogger("tailrace.worker")


def topic_spec(blueprint: Blueprint, topic: DeclaredTopic) -> TopicSpec:
    """A table's rows must not age out of its topic, so that is compacted unless its settings say otherwise."""
    is_table = topic.name in table_topics(blueprint) or topic.name in blueprint.graph.global_topics.values()
    defaults = {"cleanup.policy": "compact"} if is_table else {}
    return TopicSpec(topic.name, topic.partitions, defaults | topic.config)


class DeclaredTopics:
    def __init__(self, admin: Admin, blueprint: Blueprint, config: Config) -> None:
        self._admin, self._inputs = admin, blueprint.input_topics
        self._unchecked = [topic_spec(blueprint, topic) for topic in config.declared_topics]

    def ensure(self, plan: Plan) -> None:
        """Creates those that are missing, once in a worker's life.

        A topic that the application has already read is not made again, since an empty one would hide that its
        records are gone.
        """
        if not self._unchecked:
            return
        existing = self._admin.describe(topic.name for topic in self._unchecked)
        known = existing.keys() | _read_so_far(plan)
        if missing := [topic for topic in self._unchecked if topic.name not in known]:
            self._admin.create(missing, inputs=self._inputs)
            log.info("Created %s", ", ".join(topic.name for topic in missing))
        self._unchecked = []


def _read_so_far(plan: Plan) -> set[str]:
    if plan.layout is None:
        return set()
    stores = msgspec.convert(plan.layout.lock, Lock).stores.values()
    return {*plan.layout.partitions, *(store.changelog for store in stores if store.is_global and store.changelog)}
