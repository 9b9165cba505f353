"""How a task finds that a key lies in another partition than its partners do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from tailrace.errors import ProcessingError
from tailrace.partitioner import PARTITIONERS
from tailrace.processors.code import Code, Names
from tailrace.serdes.builtin import Bytes
from tailrace.state.layout import ChangelogRecord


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


@dataclass(frozen=True)
class StoredKeyCheck:
    """For a topic that meets no other: strikes out the partitioners that a store's keys do not fit.

    It goes by the changelog's records, which are far fewer than the topic's where a key comes often.
    """

    topic: str
    partitions: int
    suffix_bytes: int
    """What follows the user's key in a changelog key."""
    unrefuted: Mapping[str, set[str]]

    def note(self, changes: Sequence[ChangelogRecord], partition: int) -> None:
        if not (unrefuted := self.unrefuted.get(self.topic)):
            return
        end = -self.suffix_bytes or None
        keys = [key for change in changes if (key := change[0][:end])]  # librdkafka sends an empty key anywhere
        for name in tuple(unrefuted):
            if set(map(PARTITIONERS[name], keys, repeat(self.partitions))) - {partition}:
                unrefuted.discard(name)


def remedy(topic: str) -> str:
    return f"Pass repartition=True where the topology reads {topic}: the state is kept, and moves with its keys."
