"""Stops a task at a record whose key lies in another partition than its partners do."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.errors import ProcessingError
from tailrace.partitioner import PARTITIONERS
from tailrace.processors.code import Code, Names
from tailrace.serdes.builtin import Bytes


class MisplacedKeyError(ProcessingError):
    """The record is sound, and only in the wrong place, so no policy may leave it out."""


@dataclass(frozen=True)
class KeyCheck:
    partitioner: str
    partitions: int
    key_bytes: Callable[[Any], bytes]

    def write(self, code: Code, record: Names) -> None:
        own, (raw, keys) = code.step.context.task_id[1], record.encoded_key or (None, None)
        if raw is None or keys is None or not (keys.exact or keys.serde is Bytes):
            encode = code.constant("encode", self.key_bytes)
            raw = code.assign("key_bytes", f"None if {record.key} is None else {encode}({record.key})")
        home = f"{code.constant('partitioner', PARTITIONERS[self.partitioner])}({raw}, {self.partitions})"
        with code.block(f"if {raw} and {home} != {own}"):  # librdkafka sends an empty key anywhere
            code.line(f"raise {code.constant('misplaced', self._error)}(in_hand.topic, {home})")

    def _error(self, topic: str, home: int) -> MisplacedKeyError:
        return MisplacedKeyError(
            f"its key would not meet its partners, which {self.partitioner} puts in partition {home}. "
            f"{remedy(topic)} If only this record is astray, skip it"
        )


def remedy(topic: str) -> str:
    return f"Pass repartition=True where the topology reads {topic}: the state is kept, and moves with its keys."
