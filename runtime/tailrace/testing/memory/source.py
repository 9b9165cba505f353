"""The engine's record source, in memory."""

from collections.abc import Iterable, Mapping

from tailrace.ports import Cursor, Fetched, KafkaTrouble, Partition
from tailrace.spec.status import Reason
from tailrace.testing.memory.cluster import MemoryCluster
from tailrace.testing.memory.faults import Faults
from tailrace.testing.memory.log import PartitionLog


class MemorySource:
    def __init__(self, cluster: MemoryCluster, group: str, faults: Faults) -> None:
        self.cursors: dict[Partition, Cursor] = {}
        self.drains = 0
        self._cluster, self._group, self._faults = cluster, group, faults
        self._filled_by: Partition = ("", 0)

    def add(self, starts: Mapping[Partition, int], ends: Mapping[Partition, int]) -> None:
        self.cursors |= {partition: Cursor(start, ends[partition]) for partition, start in starts.items()}

    def remove(self, partitions: Iterable[Partition]) -> None:
        for partition in list(partitions):
            self.cursors.pop(partition, None)

    def restart(self, starts: Mapping[Partition, int]) -> None:
        for partition, start in starts.items():
            self.cursors[partition].restart_at(start)

    def pause(self, partition: Partition) -> None:
        cursor = self.cursors[partition]
        cursor.paused, cursor.end_when_drained = True, None

    def refetch(self, partitions: Iterable[Partition]) -> None:
        self.restart({partition: self.cursors[partition].position for partition in partitions})

    def fetch(self, limit: int, timeout: float = 0) -> Fetched:
        """Never waits. It begins after the partition that filled the last batch, so that none is starved."""
        self._faults.at("fetch")
        fetched = Fetched()
        for partition in sorted(self.cursors, key=lambda each: (each <= self._filled_by, each)):
            cursor, log = self.cursors[partition], self._cluster.log(partition)
            if log is not None and not cursor.paused and partition not in self._faults.withheld:
                self._read(partition, log, limit - fetched.count, fetched)
            if fetched.count == limit:
                self._filled_by = partition
                break
        self.drains += fetched.count < limit
        self.remove(fetched.stopped)
        return fetched

    def group_metadata(self) -> bytes:
        return self._group.encode()

    def close(self) -> None:
        self.cursors.clear()

    def _read(self, partition: Partition, log: PartitionLog, limit: int, fetched: Fetched) -> None:
        cursor = self.cursors[partition]
        if not log.start <= cursor.position <= log.end:
            message = f"{partition[0]}/{partition[1]} no longer has the offset that was being read."
            fetched.stopped[partition] = KafkaTrouble(Reason.OFFSETS_LOST, message)
            return
        if cursor.position == cursor.end_when_drained == log.end:
            return
        before = cursor.position, cursor.end, cursor.end_when_drained
        if run := log.read(cursor.position, limit):
            cursor.last_record = run[-1].offset()
            fetched.runs.append((partition, run))
            fetched.count += len(run)
        cursor.end = log.end
        if len(run) < limit:
            cursor.position, cursor.end_when_drained = max(cursor.position, log.stable_end), log.end
        else:
            cursor.position, cursor.end_when_drained = cursor.last_record + 1, None
        if before != (cursor.position, cursor.end, cursor.end_when_drained):
            fetched.moved[partition] = None
