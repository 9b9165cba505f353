"""The offsets that a reset commits. No I/O."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from tailrace.coordination.offset_notes import Notes, Ordering, is_foreign, notes_of, processed_to, tag, with_notes
from tailrace.ports import Committed
from tailrace.topology import Blueprint
from tailrace.topology.table_sources import table_topics


@dataclass(frozen=True)
class Uses:
    """How a topology uses topics. It adds to the plan, which may be missing or know nothing of them yet."""

    inputs: Collection[str] = ()
    internal: Collection[str] = ()
    tables: Collection[str] = ()
    keyed: Collection[str] = ()
    """The inputs whose records meet state in the partition that they lie in."""
    intermediate: Collection[str] = ()
    """The inputs that the topology fills itself, with `through`."""

    @classmethod
    def of(cls, blueprint: Blueprint) -> "Uses":
        keyed = {topic for sub in blueprint.subtopologies if sub.stores for topic in sub.topics}
        internal = blueprint.internal_topics.keys()
        intermediate = {topic for _, each in blueprint.graph.sources() if each.intermediate for topic in each.topics}
        return cls(blueprint.input_topics, internal, table_topics(blueprint), keyed - internal, intermediate)


def afresh(offset: int, topic_id: str) -> Committed:
    """For state that is cleared. The task's clocks go with it."""
    return Committed(offset, with_notes("", Notes(offset, tag(topic_id), unstarted=True)))


def moved(old: Committed | None, offset: int, topic_id: str, *, consumed_before: bool) -> Committed:
    """For state that is kept, along with the task's clocks and notes."""
    clockless = consumed_before and (old is None or is_foreign(old))
    unstarted = old is None and not consumed_before  # so a stream goes on waiting for a preloaded table
    notes = notes_of(old) or Notes(offset, tag(topic_id), unstarted=unstarted, clockless=clockless)
    tables = notes.tables if notes.topic == tag(topic_id) else None  # no store has a recreated topic's rows yet
    ordering = None if goes_back(old, offset, topic_id) else notes.ordering
    notes = replace(notes, offset=offset, topic=tag(topic_id), tables=tables, ordering=ordering, parked=None)
    return Committed(offset, with_notes("" if old is None else old.metadata, notes))


def goes_back(old: Committed | None, offset: int, topic_id: str) -> bool:
    """Whether records may now come that are earlier than those which the task has taken."""
    notes = notes_of(old)
    return notes is not None and (notes.topic != tag(topic_id) or offset < notes.offset)


def without_sort_times(committed: Committed, end: int) -> Committed:
    """Sort times never fall, so unless every task forgets its own, a replay would all sort at the time of the reset.

    `end` is that of a repartition topic, and 0 for any other. Its reader takes what is below that first.
    """
    notes = notes_of(committed)
    if notes is None or notes.ordering is None:
        return committed
    replayed_from = end if committed.offset < end else 0
    ordering = Ordering(notes.ordering.marks, notes.ordering.unsorted_to, replayed_from=replayed_from)
    return Committed(committed.offset, with_notes(committed.metadata, replace(notes, ordering=ordering)))


def staying(old: Committed | None, topic_id: str, *, as_processed: bool) -> int | None:
    """Where an input stands, if that is known."""
    notes = notes_of(old)
    if old is None or (notes is not None and notes.topic != tag(topic_id)):
        return None
    return processed_to(old) if as_processed else old.offset
