"""Carries out in Kafka what a `Leader` has decided."""

import logging
import threading

from tailrace.coordination.formats import Plan, Saved, decode, encode
from tailrace.coordination.leader import Action, DeleteTopics, Fence, OpenLog, ReadOffsets, ReadPlan, WritePlan
from tailrace.coordination.saved_offsets import each_partition, reconciled, still_valid, to_save
from tailrace.ports import Admin, Committed, Kafka, Partition, PlanWriter

log = logging.getLogger(__name__)


class LeaderActions:
    """Each blocks, and may raise `KafkaTrouble` or `Superseded`. Setting `ended` cuts a wait short."""

    def __init__(self, kafka: Kafka, admin: Admin, ended: threading.Event) -> None:
        self._kafka, self._admin, self._ended = kafka, admin, ended
        self._group = kafka.config.application_id
        self._reader = kafka.plan_reader(admin, ended)
        self._writer: PlanWriter | None = None

    def perform(self, action: Action) -> Plan | Saved | None:
        match action:
            case OpenLog():
                self._writer = None
                self._writer = self._kafka.plan_writer(self._ended)
            case ReadPlan():
                data = self._reader.latest(stable=False)
                return None if data is None else decode(data, Plan)
            case Fence(incarnations):
                log.info("Fencing %s", ", ".join(incarnations))
                self._kafka.fence(incarnations, self._ended)
            case DeleteTopics(ids):
                # A topic of the same name with another id was made after the switch.
                doomed = [name for name, topic in self._admin.describe(ids).items() if topic.id == ids[name]]
                log.warning("State loss is allowed, so deleting what the new topology cannot read: %s", doomed)
                self._admin.delete_with_offsets(self._group, doomed)
            case ReadOffsets(partitions):
                topics = self._admin.describe(partitions)
                return to_save(self._admin.committed(self._group, each_partition(partitions)), topics)
            case WritePlan(plan, restore):
                assert self._writer is not None
                self._writer.write(encode(plan), self._to_restore(restore), self._reader.group_metadata)
        return None

    def close(self) -> None:
        self._writer = None
        self._reader.close()

    def _to_restore(self, saved: Saved) -> dict[Partition, Committed]:
        topics = self._admin.describe(each.topic for each in saved.offsets)
        found = self._admin.committed(self._group, still_valid(saved, topics))
        return {p: each for p, each in reconciled(saved, found, topics).items() if each != found.get(p)}
