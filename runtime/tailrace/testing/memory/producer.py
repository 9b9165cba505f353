"""The engine's producer, in memory. As on a broker, a record's fate is heard only some time after it was sent."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tailrace.config import Config
from tailrace.errors import ProcessingError
from tailrace.ports import AbortNeeded, Committed, IncarnationLost, Partition, Send
from tailrace.processors.context import ANY_PARTITION
from tailrace.records import Headers
from tailrace.testing.memory.cluster import MemoryCluster, Transaction
from tailrace.testing.memory.faults import Faults


def require_fit(key: bytes | None, value: bytes | None, largest: int) -> int:
    """Refuses a record as the real producer does, and otherwise gives its size."""
    size = len(key or b"") + len(value or b"")
    if size > largest:
        limit = f"the limit of {largest:,}, which max.request.size sets"
        raise ProcessingError(f"a record of {size:,} bytes is over {limit}")
    return size


class MemoryProducer:
    def __init__(self, cluster: MemoryCluster, config: Config, transactional_id: str, faults: Faults) -> None:
        self._cluster, self._faults = cluster, faults
        self._transaction = cluster.take_over(transactional_id, config.transaction_timeout_ms / 1000)
        self._largest_record = config.largest_record_bytes
        self._reports: list[Callable[[], None]] = []
        self._refusal: AbortNeeded | None = None
        self.send_internal: Send = partial(self._send, self._transaction)
        self.send_output: Send = self.send_internal if config.exactly_once else partial(self._send, None)

    def send_alone(self, send: Send, *record: Any) -> None:
        send(*record)
        self._require_sound()

    def is_broken(self, error: Exception) -> bool:
        return False  # it raises only the ports' own failures, and errors about the record

    def wait_for_queue(self, limit: int) -> None:
        reports, self._reports = self._reports, []
        for report in reports:
            report()

    def commit(
        self, offsets: Mapping[Partition, Committed], group: bytes, confirm: Callable[[], None] = lambda: None
    ) -> None:
        self._faults.at("commit")
        self._require_sound()
        self._transaction.add_offsets(group.decode(), offsets)
        confirm()
        self._faults.at("offsets sent")
        self._require_sound()
        self._transaction.end(commit=True)
        self._faults.at("committed")

    def abort(self) -> None:
        self._faults.at("abort")
        self._refusal = None
        self._require_sound()
        self._transaction.end(commit=False)

    def discard(self) -> None:
        self._reports.clear()

    def _require_sound(self) -> None:
        self.wait_for_queue(0)
        if self._transaction.fenced:
            raise IncarnationLost("the producer has been fenced", "_FENCED", fenced=True)
        if self._refusal is not None:
            raise self._refusal

    def _send(
        self,
        transaction: Transaction | None,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int,
        callback: Callable[[object, object], None] | None,
        _on_delivery: None,
        timestamp: int,
        headers: Headers | None,
    ) -> None:
        assert headers is None or isinstance(headers, list), "the real producer takes no other sequence"
        size = require_fit(key, value, self._largest_record)
        if transaction is not None and transaction.fenced:
            return
        refusal, message = self._refusal_of(topic, partition, key, size), None
        if refusal is None:
            message = self._cluster.write(topic, key, value, timestamp, headers, partition, transaction)
        self._refusal = self._refusal or refusal
        if callback is not None:
            self._reports.append(partial(callback, refusal, message))

    def _refusal_of(self, name: str, partition: int, key: bytes | None, size: int) -> AbortNeeded | None:
        topic = self._cluster.topics.get(name)
        if topic is None:
            return AbortNeeded("Unknown topic", "UNKNOWN_TOPIC_OR_PART", rejection="topic")
        if not ANY_PARTITION <= partition < len(topic.logs):
            return AbortNeeded("Unknown partition", "_UNKNOWN_PARTITION", rejection="partition")
        if size > int(topic.settings.get("max.message.bytes", size)):
            return AbortNeeded("Message size too large", "MSG_SIZE_TOO_LARGE", rejection="record")
        if key is None and "compact" in topic.settings["cleanup.policy"]:
            return AbortNeeded("A compacted topic takes no record without a key", "INVALID_RECORD", rejection="record")
        return None
