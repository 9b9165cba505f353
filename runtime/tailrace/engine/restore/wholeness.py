"""Whether a changelog, read from its present start, restores its store."""

from collections.abc import Iterable
from contextlib import closing

from tailrace.coordination.offset_notes import Extent, notes_of
from tailrace.engine.restore.rules import Span
from tailrace.ports import Committed, Kafka, Partition
from tailrace.state.segments import SegmentedLayout

_TAIL = 1000


def noted_extents(committed: Iterable[Committed]) -> dict[int, Extent]:
    """By the changelogs' tags, from the offsets of one task's inputs, some of which may be older than others."""
    extents: dict[int, Extent] = {}
    for notes in filter(None, map(notes_of, committed)):
        for changelog, extent in notes.changelogs.items():
            if changelog not in extents or extent.whole_from > extents[changelog].whole_from:
                extents[changelog] = extent
    return extents


def lost_only_expired(kafka: Kafka, partition: Partition, span: Span, layout: SegmentedLayout) -> bool:
    """For a changelog of which no offset has a note, such as one that a broker's retention has kept for Java.

    Its first record must have expired long since, so that those before it have too, even if they came out of order.
    """
    with closing(kafka.read_ranges({partition: span})) as records:
        first = next(records, None)
    if first is None:
        return False
    tail = kafka.read_ranges({partition: (max(span.start, span.end - _TAIL), span.end)})
    latest = max((message.timestamp()[1] for message in tail), default=0)
    margin = min(layout.retention_ms, kafka.config.extra_retention_ms // 2)
    return first.timestamp()[1] + margin < latest - layout.kept_ms
