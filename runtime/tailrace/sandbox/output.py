"""Where a sandbox's tasks write: nowhere but a list, which stands for the open transaction."""

from __future__ import annotations

from collections.abc import Mapping

from tailrace.partitioner import partition_of
from tailrace.processors.context import ANY_PARTITION, Produce
from tailrace.records import Headers
from tailrace.sandbox.tracer import Tracer
from tailrace.testing.memory.log import Message
from tailrace.testing.memory.producer import require_fit
from tailrace.topology import Blueprint


class KeptOutput:
    """An `Output` that tells the tracer of each record. `counts` has each topic's number of partitions."""

    def __init__(self, blueprint: Blueprint, counts: Mapping[str, int], largest_record: int, tracer: Tracer) -> None:
        self._counts, self._largest_record, self._tracer = counts, largest_record, tracer
        self._stores = {store.changelog: store for sub in blueprint.subtopologies for store in sub.stores}
        self._uncommitted: list[Message] = []
        self.produce: Produce = self._send
        self.log: Produce = self._send

    def partitions(self, topic: str) -> int:
        return self._counts.get(topic, 1)

    def is_broken(self, error: Exception) -> bool:
        return False

    def take(self) -> list[Message]:
        """What has been sent since the last call, without the changelogs' records."""
        sent, self._uncommitted = self._uncommitted, []
        return sent

    def _send(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int,
        _callback: object,
        _on_delivery: None,
        timestamp: int,
        headers: Headers | None,
    ) -> None:
        require_fit(key, value, self._largest_record)
        if (store := self._stores.get(topic)) is not None:
            self._tracer.used_row("wrote", store, (key or b"", value, timestamp))
            return
        if partition == ANY_PARTITION:
            partition = 0 if key is None else partition_of(key, self.partitions(topic))
        self._uncommitted.append(Message(topic, partition, key, value, timestamp, headers))
        self._tracer.sent(self._uncommitted[-1])
