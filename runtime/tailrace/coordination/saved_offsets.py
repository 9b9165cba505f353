"""A group's offsets as a plan keeps them, from a clean stop or a reset until the next start."""

from collections.abc import Iterable, Mapping

from tailrace.coordination.formats import Saved, SavedOffset
from tailrace.coordination.offset_notes import Notes, is_foreign, notes_of, tag, with_notes
from tailrace.ports import Committed, Partition, TopicInfo


def each_partition(partitions: Mapping[str, Iterable[int]]) -> list[Partition]:
    return [(topic, number) for topic, numbers in partitions.items() for number in numbers]


def to_save(offsets: Mapping[Partition, Committed], topics: Mapping[str, TopicInfo]) -> Saved:
    """One that something else committed is left out, or it would later pass for the application's own."""
    return Saved(
        tuple(SavedOffset(*partition, *each) for partition, each in sorted(offsets.items()) if not is_foreign(each)),
        {name: topic.id for name, topic in topics.items()},
    )


def still_valid(saved: Saved, topics: Mapping[str, TopicInfo]) -> dict[Partition, Committed]:
    same = {name: topic for name, topic in topics.items() if saved.topics.get(name, topic.id) == topic.id}
    return {
        (each.topic, each.partition): Committed(each.offset, each.metadata)
        for each in saved.offsets
        if each.topic in same and each.partition < same[each.topic].partitions
    }


def reconciled(
    saved: Saved, committed: Mapping[Partition, Committed], topics: Mapping[str, TopicInfo]
) -> dict[Partition, Committed]:
    """The group's offsets, with what the plan knows of those that have expired or that something else has committed.

    Such an offset stays where it was put, and gets back the saved clocks and the note of where the application was.
    """
    offsets = dict(committed)
    for partition, own in still_valid(saved, topics).items():
        found = committed.get(partition, own)
        if partition not in committed or is_foreign(found):
            notes = notes_of(own) or Notes(own.offset, tag(topics[partition[0]].id))
            offsets[partition] = Committed(found.offset, with_notes(own.metadata, notes))
    return offsets
