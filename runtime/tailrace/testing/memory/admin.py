"""The engine's admin client, in memory."""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future

from tailrace.ports import Committed, KafkaTrouble, Partition, TopicInfo, TopicSpec
from tailrace.spec.status import Reason
from tailrace.testing.memory.cluster import MemoryCluster, Topic
from tailrace.testing.memory.faults import Faults
from tailrace.testing.memory.log import PartitionLog
from tailrace.testing.memory.system import WouldWait


class MemoryAdmin:
    def __init__(self, cluster: MemoryCluster, faults: Faults) -> None:
        self._cluster, self._faults = cluster, faults

    def partition_counts(self) -> dict[str, int]:
        return {name: len(topic.logs) for name, topic in self._topics(self._cluster.topics).items()}

    def describe(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        return {name: TopicInfo(len(topic.logs), topic.id) for name, topic in self._topics(names).items()}

    def ask_about(self, topics: Collection[str]) -> Mapping[str, Future[TopicInfo | None]]:
        found = self.describe(topics)
        answers: dict[str, Future[TopicInfo | None]] = {name: Future() for name in topics}
        for name, answer in answers.items():
            answer.set_result(found.get(name))
        return answers

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str | None]]:
        return {name: dict(topic.settings) for name, topic in self._topics(names).items()}

    def alter(self, topic: str, settings: Mapping[str, str]) -> None:
        self._logs([(topic, 0)])
        self._cluster.topics[topic].settings |= settings

    def create(self, topics: Collection[TopicSpec], *, inputs: Collection[str] = ()) -> None:
        self._faults.at("request")
        for topic in topics:
            self._cluster.create_topic(topic.name, topic.partitions, topic.config)

    def delete(self, names: Collection[str]) -> None:
        for name in self._topics(names):
            self._cluster.delete_topic(name)

    def delete_with_offsets(self, group: str, names: Collection[str]) -> None:
        self.delete(names)

    def purge(self, before: Mapping[Partition, int]) -> None:
        for partition, log in self._logs(before).items():
            may_delete = "delete" in self._cluster.topics[partition[0]].settings["cleanup.policy"]
            if not may_delete or before[partition] > log.end:
                raise KafkaTrouble(Reason.BROKER_UNREACHABLE, f"Kafka could not delete records from {partition[0]}.")
            log.delete_before(before[partition])

    def start_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return {partition: log.start for partition, log in self._logs(partitions).items()}

    def end_offsets(self, partitions: Iterable[Partition], *, stable: bool = False) -> dict[Partition, int]:
        return {partition: log.stable_end if stable else log.end for partition, log in self._logs(partitions).items()}

    def offsets_at(self, partitions: Iterable[Partition], timestamp: int) -> dict[Partition, int]:
        return {
            partition: next((each.offset() for each in log.read(0) if each.timestamp()[1] >= timestamp), log.stable_end)
            for partition, log in self._logs(partitions).items()
        }

    def committed(
        self, group: str, partitions: Iterable[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        self._faults.at("request")
        asked, offsets = sorted(partitions), self._cluster.offsets[group]
        if stable and any(self._cluster.has_open_offset(group, partition) for partition in asked):
            raise WouldWait(f"read the offsets of group {group}")
        return {partition: offsets[partition] for partition in asked if partition in offsets}

    def warm_up(self, group: str) -> None:
        """There is no connection to make."""

    def members(self, group: str) -> frozenset[str]:
        self._faults.at("request")
        return frozenset(self._cluster.groups[group].members)

    def delete_group(self, group: str) -> None:
        if self.members(group):
            raise KafkaTrouble(Reason.BROKER_UNREACHABLE, f"Kafka could not delete group {group}: it has members.")
        self._cluster.offsets.pop(group, None)

    def _topics(self, names: Iterable[str]) -> dict[str, Topic]:
        """Those that exist."""
        self._faults.at("request")
        return {name: self._cluster.topics[name] for name in sorted(names) if name in self._cluster.topics}

    def _logs(self, partitions: Iterable[Partition]) -> dict[Partition, PartitionLog]:
        self._faults.at("request")
        logs = {}
        for partition in sorted(partitions):
            if (log := self._cluster.log(partition)) is None:
                raise KafkaTrouble(Reason.TOPIC_MISSING, f"Kafka does not have {partition[0]}/{partition[1]}.")
            logs[partition] = log
        return logs
