"""Notice, from a sample of keys, that topics which meet in a task were not partitioned alike. No I/O.

librdkafka's producers hash keys with CRC32 unless told otherwise, and Java's with murmur2. A join of the two then finds
few of its matches, and nothing fails.
"""

import zlib
from collections.abc import Collection
from dataclasses import dataclass, field

from tailrace.partitioner import partition_of
from tailrace.topology import Blueprint, Partitioning
from tailrace.topology.graph import sources_of

_SAMPLE = 64
_CONVINCING = 6


@dataclass(slots=True)
class _Sample:
    keys: set[int] = field(default_factory=set)
    not_murmur2: int = 0
    not_crc32: int = 0

    @property
    def misplaced(self) -> bool:
        return self.not_murmur2 >= _CONVINCING and self.not_murmur2 * 4 >= len(self.keys)

    @property
    def as_java_would(self) -> bool:
        return len(self.keys) >= _CONVINCING and self.not_murmur2 == 0


class KeyPlacement:
    """Judges each topic by its latest full sample, so that a warning ends once the producer is put right."""

    def __init__(self) -> None:
        self._filling: dict[str, _Sample] = {}
        self._full: dict[str, _Sample] = {}

    def sample(self, topic: str, partition: int, partitions: int, key: bytes | None) -> None:
        if key is None or key == b"" or partitions == 1:
            return
        sample, checksum = self._filling.setdefault(topic, _Sample()), zlib.crc32(key)
        if checksum not in sample.keys:
            sample.keys.add(checksum)
            sample.not_murmur2 += partition_of(key, partitions) != partition
            sample.not_crc32 += checksum % partitions != partition
            if len(sample.keys) == _SAMPLE:
                self._full[topic] = self._filling.pop(topic)

    def warnings(self, together: Collection[str], ours: Collection[str]) -> list[str]:
        """For topics whose keys must meet. `ours` are those that this application partitions itself."""
        samples = {topic: self._full.get(topic) or self._filling.get(topic, _Sample()) for topic in sorted(together)}
        partner = next((topic for topic, sample in samples.items() if topic in ours or sample.as_java_would), None)
        if partner is None:
            return []
        return [
            f"Keys in topic {topic} are placed by "
            f"{'CRC32, the default of librdkafka' if sample.not_crc32 == 0 else 'a partitioner of their own'}, and "
            f"those in {partner} by murmur2, so equal keys reach different tasks and do not meet. Set "
            f"partitioner=murmur2_random in the producer of {topic}, or add .repartition() after reading it."
            for topic, sample in samples.items()
            if sample.misplaced and topic not in ours
        ]


def joined_topics(blueprint: Blueprint, partitioning: Partitioning) -> list[set[str]]:
    """The groups of topics whose equal keys must reach the same task."""
    groups = [
        {
            topic
            for sub in blueprint.subtopologies
            for topic in partitioning.inputs[sub.id]
            if any(sub.source(topic) is source for source in sources_of(nodes))
        }
        for nodes in blueprint.graph.copartitioned
    ]
    return [group for group in groups if len(group) > 1]
