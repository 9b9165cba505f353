"""What an application notes beside each offset that it commits, so that the next start can tell whether to trust it.

Notes are MessagePack arrays at the end of the offset's metadata. Fields are only ever added, last and with a default.
Offsets that Kafka Streams committed have none.
"""

import zlib
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tailrace.errors import MALFORMED
from tailrace.letters import LetterId
from tailrace.ports import Committed
from tailrace.processors.pieces import is_owed_mark
from tailrace.state.offset_metadata import Metadata, decode_metadata, encode_metadata, pack_metadata, parse_metadata
from tailrace.times import NEVER, UNKNOWN

LARGEST_METADATA = 4096  # the brokers' default offset.metadata.max.bytes


class Extent(Struct, frozen=True, array_like=True):
    """How much of a changelog its store needs."""

    whole_from: int = 0
    """Reading from this offset, or from any before it, restores the store."""
    expiring: tuple[tuple[int, int], ...] = ()
    """Offsets, each with the store's time then. The records below one are needless once that time has expired."""


class Mark(NamedTuple):
    """Every record below `fetched_to` whose sort time and offset are at most these has been taken."""

    fetched_to: int
    time: int
    offset: int


class Sent(NamedTuple):
    """What one commit wrote to an ordered topic."""

    time: int
    """The highest sort time."""
    size: int
    total: int
    """The writer's, up to and including this."""


class Progress(Struct, frozen=True, array_like=True):
    """How far a task has come as a writer of one ordered topic."""

    time: int = UNKNOWN
    """It will send nothing that sorts earlier, but for results that it holds."""
    due: int = NEVER
    """The sort time of the earliest of those."""
    sent_to: int = UNKNOWN
    """The highest sort time that it has sent."""
    total: int = 0
    """The size of all that it has sent."""
    unread: tuple[Sent, ...] = ()
    is_paused: bool = False


class Ordering(Struct, frozen=True, array_like=True):
    """One input's part in `engine/order/rules.py`."""

    marks: tuple[Mark, ...] = ()
    unsorted_to: int | None = None
    """If it is an ordered topic, the offset below which its records may have no sort times."""
    released: int = UNKNOWN
    """If it is an ordered topic, the sort time up to which all its records have been taken."""
    sort_time: int = UNKNOWN
    """That of the results of its latest record."""
    progress: dict[int, Progress] = {}
    """By the tags of their names, for the ordered topics that its records reach."""
    is_parked: bool = False
    owed_at: tuple[int, ...] = ()
    """The sort time of each release that the task is part way through. Until they end, the input is not consumed."""
    unpaced_to: int = UNKNOWN
    """If it is an ordered topic, an earlier and higher `released`, for as long as its reader is behind."""
    replayed_from: int = 0
    """If it is an ordered topic, the offset below which its unread records are from before a replay."""


class Parked(NamedTuple):
    """The record at which a task has stopped. In an ordered topic it may lie beyond the committed offset."""

    offset: int
    cause: str
    """The exception's type, and where it was raised."""
    is_retried: bool = False
    """Whether the task tries it again every second, since the fault lies with a service or a global table's row."""


class Replayed(NamedTuple):
    """How far an input's share of a replay has been processed."""

    order: int
    letter: LetterId


class Notes(Struct, frozen=True, array_like=True):
    offset: int
    """Where the application had got to. If the committed offset is another, something else has moved it."""
    topic: int
    """The `tag` of the topic that it is an offset of."""
    changelogs: dict[int, Extent] = {}
    """The task's, by their tags. One that is left out is needed from its very first offset."""
    tables: dict[int, int | None] | None = None
    """By their changelogs' tags, the stores that hold this input's rows: all of them, or those below an offset."""
    caught_up_at: int | None = None
    """For a table, a time at which its stores had missed no tombstone."""
    doubt: tuple[int, int] | None = None
    """For a table, a range of offsets whose tombstones were so old that they might go before it had read them."""
    unstarted: bool = False
    """A reset wrote this, and the state holds nothing of the input: it was cleared, or the input was never read."""
    clockless: bool = False
    """A reset wrote this, and the task's clocks had gone with the offset before it."""
    inherited: bool = False
    """For a table, its stores already had rows when this topic was first read, so the topic may never have had some."""
    ordering: Ordering | None = None
    parked: Parked | None = None
    replayed: Replayed | None = None


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Notes).decode


def tag(topic_id: str) -> int:
    """A topic's id in four bytes, since metadata is short."""
    return zlib.crc32(topic_id.encode())


def is_foreign(committed: Committed) -> bool:
    """Whether something other than Tailrace or Kafka Streams committed it, such as a plain consumer or a tool."""
    return parse_metadata(committed.metadata) is None


def notes_of(committed: Committed | None) -> Notes | None:
    parsed = None if committed is None else parse_metadata(committed.metadata)
    try:
        return None if parsed is None or not parsed.notes else _decode(parsed.notes)
    except MALFORMED:
        return None


def processed_to(committed: Committed) -> int | None:
    """Where the application itself had got to, if that is known."""
    notes = notes_of(committed)
    return notes.offset if notes is not None else None if is_foreign(committed) else committed.offset


def is_owing(committed: Committed) -> bool:
    """Whether the task is part way through a release, so that results of the records before the offset are to come."""
    return any(map(is_owed_mark, decode_metadata(committed.metadata)[1]))


def with_notes(metadata: str, notes: Notes) -> str:
    """The same clocks with these notes. If they do not fit, they are cut down to what is needed, and packed."""
    time, marks, _ = parse_metadata(metadata) or Metadata(UNKNOWN, {})
    encoded = encode_metadata(time, marks, _encode(notes))
    if len(encoded) > LARGEST_METADATA:
        encoded = encode_metadata(time, marks, _encode(_least(notes)))
    return encoded if len(encoded) <= LARGEST_METADATA else pack_metadata(time, marks, _encode(_least(notes)))


def _least(notes: Notes) -> Notes:
    """Without extents or a parked record's cause, and with a writer's unread commits counted as one."""

    def as_one(unread: tuple[Sent, ...]) -> tuple[Sent, ...]:
        return (unread[-1]._replace(size=sum(each.size for each in unread)),) if unread else ()

    if (ordering := notes.ordering) is not None:
        progress = {topic: replace(each, unread=as_one(each.unread)) for topic, each in ordering.progress.items()}
        ordering = replace(ordering, progress=progress)
    parked = None if notes.parked is None else notes.parked._replace(cause="")
    return replace(notes, changelogs={}, ordering=ordering, parked=parked)
