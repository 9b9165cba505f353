"""A group's offsets as a plan keeps them, from a clean stop or a reset until the next start."""

from collections.abc import Iterable, Mapping

from tailrace.coordination.formats import Saved, SavedOffset
from tailrace.kafka.admin import Committed, TopicInfo
from tailrace.kafka.clients import Partition


def each_partition(partitions: Mapping[str, Iterable[int]]) -> list[Partition]:
    return [(topic, number) for topic, numbers in partitions.items() for number in numbers]


def to_save(offsets: Mapping[Partition, Committed], topics: Mapping[str, TopicInfo]) -> Saved:
    return Saved(
        tuple(SavedOffset(*partition, *committed) for partition, committed in sorted(offsets.items())),
        {name: topic.id for name, topic in topics.items()},
    )


def still_valid(saved: Saved, topics: Mapping[str, TopicInfo]) -> dict[Partition, Committed]:
    same = {name: topic for name, topic in topics.items() if saved.topics.get(name, topic.id) == topic.id}
    return {
        (each.topic, each.partition): Committed(each.offset, each.metadata)
        for each in saved.offsets
        if each.topic in same and each.partition < same[each.topic].partitions
    }
