"""Which partition a key belongs to, as Java's producer has it."""

from confluent_kafka import murmur2


def partition_of(key: bytes, partitions: int) -> int:
    return murmur2(key, partitions)
