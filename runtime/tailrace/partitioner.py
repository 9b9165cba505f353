"""Which partition a key belongs to: as Java's producer has it, and as the other common producers do."""

from collections.abc import Callable, Mapping
from typing import Final

from confluent_kafka import consistent, fnv1a, murmur2

MURMUR2: Final = "murmur2"
PARTITIONERS: Final[Mapping[str, Callable[[bytes, int], int]]] = {
    MURMUR2: murmur2,  # Java's, and ours
    "CRC32": consistent,  # librdkafka's default, and so that of most Python, .NET and Node.js producers
    "FNV-1a": fnv1a,  # Sarama's
}
"""By the names under which plans record them."""


def partition_of(key: bytes, partitions: int) -> int:
    return murmur2(key, partitions)
