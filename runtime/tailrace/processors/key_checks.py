"""How a task finds that a key lies in another partition than its partners do."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from tailrace.errors import ProcessingError
from tailrace.partitioner import PARTITIONERS
from tailrace.processors.code import Code, Names
from tailrace.processors.key_witness import KeyWitness, remedy
from tailrace.serdes.builtin import Bytes
from tailrace.state.layout import ChangelogRecord


class MisplacedKeyError(ProcessingError):
    """The record is sound, and only in the wrong place, so no policy may leave it out."""


@dataclass(frozen=True)
class KeyCheck:
    """For topics that follow a partitioner that we know."""

    partitioner: str
    partitions: int
    key_bytes: Callable[[Any], bytes]

    def write(self, code: Code, record: Names) -> None:
        own, raw = code.step.context.task_id[1], _key_in_bytes(code, record, self.key_bytes)
        home = f"{code.constant('partitioner', PARTITIONERS[self.partitioner])}({raw}, {self.partitions})"
        with code.block(f"if {raw} and {home} != {own}"):  # librdkafka sends an empty key anywhere
            code.line(f"raise {code.constant('misplaced', self._error)}(in_hand.topic, {home})")

    def _error(self, topic: str, home: int) -> MisplacedKeyError:
        return MisplacedKeyError(
            f"its key would not meet its partners, which {self.partitioner} puts in partition {home}. "
            f"{remedy(topic)} If only this record is astray, skip it"
        )


@dataclass(frozen=True)
class WitnessedKeyCheck:
    """For any other topic: shows its witness each record's key."""

    witness: KeyWitness
    key_bytes: Callable[[Any], bytes]

    def write(self, code: Code, record: Names) -> None:
        own, raw = code.step.context.task_id[1], _key_in_bytes(code, record, self.key_bytes)
        is_new = f"{code.constant('stored', self.witness.stored.get)}({raw}) != {own}"
        with code.block(f"if {raw} and {is_new} and {record.value} is not None"):
            code.line(f"{code.constant('admit', self._admit)}({raw}, {own})")

    def _admit(self, key: bytes, partition: int) -> None:
        if not self.witness.admits(key, partition):
            raise MisplacedKeyError(self.witness.conflict)


@dataclass(frozen=True)
class StoredKeyCheck:
    """The same, by a changelog's records, which are far fewer than the topic's where a key comes often."""

    witness: KeyWitness
    suffix_bytes: int
    """What follows the user's key in a changelog key."""

    def note(self, changes: Sequence[ChangelogRecord], partition: int) -> None:
        keys = map(itemgetter(0), changes)
        if self.suffix_bytes:
            keys = map(itemgetter(slice(-self.suffix_bytes)), keys)
        self.witness.note_keys(list(filter(None, keys)), partition)  # librdkafka sends an empty key anywhere


def _key_in_bytes(code: Code, record: Names, key_bytes: Callable[[Any], bytes]) -> str:
    raw, keys = record.encoded_key or (None, None)
    if raw is not None and keys is not None and (keys.exact or keys.serde is Bytes):
        return raw
    encode = code.constant("encode", key_bytes)
    return code.assign("key_bytes", f"None if {record.key} is None else {encode}({record.key})")
