"""Runs the steps that make some tables on scratch stores, as one task and with nothing written to Kafka."""

from __future__ import annotations

import logging
import shutil
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tailrace.engine.task.compiler import Compiler
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.errors import UnavailableError
from tailrace.ports import KafkaTrouble
from tailrace.processors.context import TaskContext
from tailrace.processors.in_hand import Message
from tailrace.records import Headers
from tailrace.spec.status import Reason
from tailrace.state import MemoryBudget, TaskState
from tailrace.state.backend import BackendError
from tailrace.topology import Blueprint, Partitioning, TaskId

log = logging.getLogger("tailrace.worker")


class Fields(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: tuple[int, int]
    headers: Headers | None


class PlainMessage:
    """One that is at no offset."""

    __slots__ = ("_fields",)

    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def key(self) -> bytes | None:
        return self._fields.key

    def value(self) -> bytes | None:
        return self._fields.value

    def timestamp(self) -> tuple[int, int]:
        return self._fields.timestamp

    def headers(self) -> Headers | None:
        return self._fields.headers

    def offset(self) -> int:
        return -1


class _Loopback:
    """An `Output` that keeps what is sent to repartition topics, for the steps after them."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self.sent: deque[tuple[str, Message]] = deque()
        self._counts = counts

    def log(self, topic: str, value: bytes | None, key: bytes | None, *rest: Any) -> None:
        *_, timestamp, headers = rest
        self.sent.append((topic, PlainMessage(Fields(key, value, (1, timestamp), headers))))

    produce = log

    def partitions(self, topic: str) -> int:
        return self._counts[topic]

    def is_broken(self, error: Exception) -> bool:
        return False


class ScratchTables:
    def __init__(self, part: Blueprint, partitioning: Partitioning, directory: Path, budget: MemoryBudget) -> None:
        shutil.rmtree(directory, ignore_errors=True)
        self._state = TaskState(directory, (store for sub in part.subtopologies for store in sub.stores), budget)
        self.stores = self._state.stores
        self._output = _Loopback(partitioning.topics)
        self._inputs: dict[str, RecordQueue] = {}
        for sub in part.subtopologies:
            context = TaskContext(TaskId(sub.id, 0), self.stores, self._output, {})
            compiler = Compiler(part, sub, context, folding=False)
            for topic in filter(sub.source_node, partitioning.inputs[sub.id]):
                self._inputs[topic] = RecordQueue(topic, None)
                compiler.connect(self._inputs[topic])

    def timestamp(self, topic: str, message: Message) -> int:
        """As its source has it."""
        stamp = self._inputs[topic].stamp
        return message.timestamp()[1] if stamp is None else stamp(message)

    def take(self, records: Iterable[tuple[str, Message]]) -> None:
        sent = self._output.sent
        sent.extend(records)
        while sent:
            topic, message = sent.popleft()
            try:
                self._inputs[topic].read((message,))
            except Exception as error:
                _raise_unless_the_records_fault(error)  # which the task deals with, when it gets to that record
        if any(store.is_full for store in self.stores.values()):
            self.write_out()

    def write_out(self) -> None:
        self._state.commit()

    def drop(self) -> None:
        self._state.close()
        shutil.rmtree(self._state.directory, ignore_errors=True)


def _raise_unless_the_records_fault(error: BaseException | None) -> None:
    if isinstance(error, BackendError):
        raise error
    if isinstance(error, UnavailableError):
        # Its own words may quote a record or a credential, and the status is open to all.
        log.warning("Cannot read a table's oldest rows yet: %s", error)
        raise KafkaTrouble(Reason.SERVICE_UNAVAILABLE, "A service that a table needs is unavailable. The log says why.")
