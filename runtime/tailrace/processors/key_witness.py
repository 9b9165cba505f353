"""What one worker knows of where keys lie, in topics that need follow no partitioner that we know.

They may be placed in any way, but only in one. So a key must not reach a store if:

1. it has been stored by another task of this worker, or sampled in another partition; or
2. the samples have proven a partitioner, and it does not fit that one.

A key that reaches no store, such as a heartbeat that is filtered out, may lie anywhere.
"""

from collections.abc import Collection, Sequence
from itertools import repeat

from tailrace.partitioner import PARTITIONERS

_MEMORY_BYTES = 8 << 20
_ENTRY_BYTES = 80
_SEVERAL = -1
_CAUSE = "as when its producers have different partitioners"


class KeyWitness:
    """The data loop tells it what is stored, and the survey's thread what is sampled.

    Each side writes down its own keys before it looks at the other's, so no pair is missed for want of a lock.
    """

    def __init__(self, *, is_strict: bool) -> None:
        self.is_strict = is_strict
        """Whether results cannot be aborted, so that a key must be checked before any is made of it."""
        self.stored: dict[bytes, int] = {}
        """The partitions of recent keys. It is always the same dict, so that the hot path may look here itself."""
        self.start_over("", 1)

    def start_over(self, topic: str, partitions: int) -> None:
        self._topic, self._partitions = topic, partitions
        self.unrefuted = set(PARTITIONERS)
        """The partitioners that fit every key stored."""
        self._proven: Sequence[str] = ()
        self._sampled: dict[bytes, int] = {}
        self._scattered: set[bytes] = set()
        self._is_split = False
        self._forget_stored()

    @property
    def conflict(self) -> str | None:
        """Why the tasks must stop."""
        topic = self._topic
        if self._proven and self.unrefuted.isdisjoint(self._proven):
            stray = f"Some keys of topic {topic} are placed by {self._proven[0]} and some are not, {_CAUSE}."
            return f"{stray} {remedy(topic)} If no key is ever in two partitions, repartition=False will do."
        if self._is_split:
            split = f"Topic {topic} has one key in several partitions, {_CAUSE}, so its state would be split."
            return f"{split} {remedy(topic)} If that is meant, repartition=False will do."
        return None

    def note_sample(self, sightings: Collection[tuple[bytes, int]], proven: Sequence[str]) -> None:
        """It takes the place of the last one."""
        sampled = dict(sightings)
        scattered = {key for key, partition in sightings if sampled[key] != partition}
        self._sampled, self._scattered, self._proven = sampled | dict.fromkeys(scattered, _SEVERAL), scattered, proven
        if any(self.stored.get(key, partition) != partition for key, partition in sightings):
            self._is_split = True

    def note_keys(self, keys: Sequence[bytes], partition: int) -> None:
        for name in tuple(self.unrefuted):
            if set(map(PARTITIONERS[name], keys, repeat(self._partitions))) - {partition}:
                self.unrefuted.discard(name)
        if self.unrefuted.isdisjoint(self._proven):
            for key in keys:
                self._remember(key, partition)
        elif self._scattered and not self._scattered.isdisjoint(keys):  # a partitioner vouches for all the others
            self._is_split = True

    def admits(self, key: bytes, partition: int) -> bool:
        """As `note_keys`, for one that is not among the `stored`."""
        for name in tuple(self.unrefuted):
            if PARTITIONERS[name](key, self._partitions) != partition:
                self.unrefuted.discard(name)
        self._remember(key, partition)
        if self.conflict is None:
            return True
        self.stored.pop(key, None)  # or a replay would take it for sound
        return False

    def _remember(self, key: bytes, partition: int) -> None:
        if (known := self.stored.get(key)) is None:
            self._room -= len(key) + _ENTRY_BYTES
            if self._room < 0:
                self._forget_stored()
            known = self.stored[key] = partition
        if known != partition or self._sampled.get(key, partition) != partition:
            self._is_split = True

    def _forget_stored(self) -> None:
        self.stored.clear()
        self._room = _MEMORY_BYTES


def remedy(topic: str) -> str:
    return f"Pass repartition=True where the topology reads {topic}: the state is kept, and moves with its keys."
