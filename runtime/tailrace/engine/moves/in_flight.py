"""Moves the records that are still on their way through a repartition topic.

If any is in the wrong partition, all are written again behind the last, and the offsets go past the originals in the
same transaction. So each key's records keep their order.
"""

from collections.abc import Iterator, Mapping

import msgspec
from msgspec.structs import replace

from tailrace.coordination.offset_notes import Notes, notes_of, tag, with_notes
from tailrace.engine.moves.move import Move
from tailrace.engine.order.rules import is_taken
from tailrace.errors import SerdeError
from tailrace.ports import Committed, Message, Partition, partition_of
from tailrace.processors.own_headers import sort_times
from tailrace.serdes.codec import Codec
from tailrace.serdes.subscriptions import SubscriptionSerde
from tailrace.times import UNKNOWN
from tailrace.topology.key_groups import left_keys

_SUBSCRIPTIONS = SubscriptionSerde()
_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.Decoder(list[tuple[str, bytes | None]] | None).decode


def move_records(move: Move, topic: str) -> None:
    if move.producer is None:
        return  # nothing can stand in the way
    committed, spans = move.committed(topic), move.spans(topic)
    unread = {p: (max(start, committed[p].offset if p in committed else 0), end) for p, (start, end) in spans.items()}
    if all(start >= end for start, end in unread.values()):
        return
    keys, times, has_strays = _keys_of(move, topic), dict.fromkeys(spans, UNKNOWN), False
    with move.scratch() as database:
        database.execute("CREATE TABLE records (time, home, key, value, timestamp, headers)")
        for message, sort_time in _untaken(move, unread, committed):
            partition = partition_of(message)
            home, value = _destination(move, topic, keys, message)
            has_strays |= (home, value) != (partition[1], message.value())
            times[partition] = time = max(times[partition], sort_time)
            record = time, home, message.key(), value, message.timestamp()[1], _pack(message.headers())
            database.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)", record)
        if not has_strays:
            return
        database.execute("CREATE INDEX times ON records (time)")
        for _, home, key, value, timestamp, headers in database.execute("SELECT * FROM records ORDER BY time, rowid"):
            move.send((topic, home), key, value, timestamp, _unpack(headers))
    move.commit({p: _passed(committed.get(p), end, move.setup.topic_ids[topic]) for p, (_, end) in spans.items()})


def _untaken(
    move: Move, unread: Mapping[Partition, tuple[int, int]], committed: Mapping[Partition, Committed]
) -> Iterator[tuple[Message, int]]:
    """The reader of an ordered topic may have taken some beyond its offset."""
    noted = {partition: notes_of(each) for partition, each in committed.items()}
    marks = {partition: notes.ordering.marks for partition, notes in noted.items() if notes and notes.ordering}
    for message in move.read(unread):
        (time,) = sort_times([message])
        if not is_taken(marks.get(partition_of(message), ()), time, message.offset()):
            yield message, time


def _keys_of(move: Move, topic: str) -> Codec:
    blueprint = move.blueprint
    join = blueprint.key_groups.keyed[topic].join
    if join is not None and topic == blueprint.internal_topic(join.right.topic):
        return left_keys(blueprint, join)  # answers are keyed by their left rows
    codecs = blueprint.codecs(topic, prefer="reader")
    assert codecs is not None
    return codecs[0]


def _destination(move: Move, topic: str, keys: Codec, message: Message) -> tuple[int, bytes | None]:
    keyed, (_, present), value = move.blueprint.key_groups.keyed[topic], partition_of(message), message.value()
    try:
        if keyed.join is not None and topic == move.blueprint.internal_topic(keyed.join.left.topic):
            value = _SUBSCRIPTIONS.serialize(move.subscription(keyed, _SUBSCRIPTIONS.deserialize(value or b"")))
        return move.home(keyed.group, keys.decode(message.key()), present), value
    except SerdeError:  # its reader will say so
        return present, value


def _passed(committed: Committed | None, end: int, topic_id: str) -> Committed:
    notes = notes_of(committed) or Notes(end, tag(topic_id))
    ordering = None if notes.ordering is None else replace(notes.ordering, marks=())
    metadata = "" if committed is None else committed.metadata
    return Committed(end, with_notes(metadata, replace(notes, offset=end, ordering=ordering)))
