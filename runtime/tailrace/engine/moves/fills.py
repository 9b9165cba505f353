"""Gives a new store the rows that its table already has, where the table's topic passes through a repartition.

The store's task cannot read the topic again by itself, since a key may lie in any partition of it. So this is part of
the move that places the store's changelog. It reads up to the committed offsets, which stay put while no task runs, so
a fill that was cut short is simply made again. A store that comes back after a rollback is filled in the same way.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

import msgspec

from tailrace.coordination.offset_notes import notes_of
from tailrace.engine.moves import clocks
from tailrace.engine.moves.move import ROWS_PER_TRANSACTION, Move, Obstacle
from tailrace.engine.task.compiler import Compiler
from tailrace.engine.task.partition_group import RecordQueue
from tailrace.engine.task.scratch_tables import Fields, PlainMessage
from tailrace.errors import SerdeError, UnavailableError
from tailrace.ports import TransactionFailed, partition_of
from tailrace.processors.context import Forward, Output, TaskContext
from tailrace.processors.custom import Custom
from tailrace.processors.operator import Operator
from tailrace.processors.originals import Originals
from tailrace.processors.step import Step
from tailrace.serdes.losses import LostTypeError
from tailrace.state import StoreSchema
from tailrace.times import UNKNOWN
from tailrace.topology.graph import reach
from tailrace.topology.table_sources import SplicedStore, spliced_row_stores

log = logging.getLogger("tailrace.worker")

_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Fields).decode


def stores_to_fill(move: Move) -> dict[str, SplicedStore]:
    """By their changelogs."""

    def lacks_rows(changelog: str, store: SplicedStore) -> bool:
        if store.source.offset_reset == "latest" or not clocks.has_been_read(move, store.repartition):
            return False
        if (recorded := move.setup.keys.recorded.get(changelog)) is not None:
            return recorded.is_behind
        return not any(end for _, end in move.spans(changelog).values())

    stores = {str(move.blueprint.changelog(name)): each for name, each in spliced_row_stores(move.blueprint).items()}
    return {name: each for name, each in stores.items() if name in move.setup.keys.changes and lacks_rows(name, each)}


def fill(move: Move, changelog: str, store: SplicedStore) -> None:
    schema, (topic,) = move.blueprint.stores[store.name], store.source.topics
    group = move.blueprint.key_groups.keyed[changelog].group

    def write_row(key: Any, data: bytes | None, timestamp: int) -> None:
        move.send((changelog, move.home(group, key, 0)), schema.keys.encode_present(key), data, timestamp, None)

    if move.producer is not None and _has_only_its_topics_rows(move, store):
        _delete_absent_rows(move, changelog, store)
    steps, count = _steps_up_to(move, store, _WriteRows(schema, write_row, store.writer.operator.takes_changes)), 0
    for count, (place, message) in enumerate(_records_taken(move, topic, steps), 1):
        try:
            steps.read((message,))
        except UnavailableError:
            raise
        except Exception as error:
            _leave_out(move, store.name, place, error)
        if count % ROWS_PER_TRANSACTION == 0:
            move.commit()
    move.commit()
    if move.producer is not None:
        log.info("Filled store %s from %d records of %s", store.name, count, topic)


def _has_only_its_topics_rows(move: Move, store: SplicedStore) -> bool:
    """Whether a row whose key is no longer in the topic can only have been deleted."""
    (topic,), nodes = store.source.topics, move.blueprint.graph.nodes.values()
    has_aged_out = any(start > 0 for start, _ in move.spans(topic).values())
    has_inherited = any(notes and notes.inherited for notes in map(notes_of, move.committed(topic).values()))
    has_processor = any(isinstance(node.operator, Custom) and store.name in node.stores for node in nodes)
    return not (has_aged_out or has_inherited or has_processor)


def _delete_absent_rows(move: Move, changelog: str, store: SplicedStore) -> None:
    """While the store was out of use, compaction may have removed a key's records and then its tombstone."""
    spans, (topic,) = move.spans(changelog), store.source.topics
    if not any(end for _, end in spans.values()):
        return
    theirs = move.blueprint.codec(store.source.key, topic, is_key=True, place=f"of topic {topic}")
    ours = move.blueprint.stores[store.name].keys
    with move.scratch() as database:
        database.execute("CREATE TABLE rows (key, part, timestamp, PRIMARY KEY (key, part, timestamp))")
        for message in move.read(spans):
            if message.value() is not None:
                row = message.key(), partition_of(message)[1], message.timestamp()[1]
                database.execute("INSERT OR IGNORE INTO rows VALUES (?, ?, ?)", row)
        # To the topic's end, since a record that is still unread may be what has replaced a key's earlier ones.
        for message in move.read(move.spans(topic)):
            with suppress(SerdeError):
                if (key := theirs.decode(message.key())) is not None:
                    database.execute("DELETE FROM rows WHERE key = ?", (ours.encode_present(key),))
        absent = database.execute("SELECT key, part, max(timestamp) FROM rows GROUP BY key, part")
        for count, (key, number, timestamp) in enumerate(absent, 1):
            move.send((changelog, number), key, None, timestamp, None)
            if count % ROWS_PER_TRANSACTION == 0:
                move.commit()
    move.commit()


@dataclass
class _WriteRows(Operator):
    """Stands in for `Materialize`."""

    schema: StoreSchema
    write: Callable[[Any, bytes | None, int], None]
    takes_changes: bool

    only_reads = passes_original = True

    def bind(self, step: Step) -> Forward:
        values = Originals.of(step.context.in_hand, self.schema.values) or self.schema.values

        def put(key: Any, value: Any, timestamp: int) -> None:
            if key is not None:
                self.write(key, None if value is None else values.round_trip(value)[0], timestamp)

        return (lambda key, new, _old, timestamp: put(key, new, timestamp)) if self.takes_changes else put


def _steps_up_to(move: Move, store: SplicedStore, last: Operator) -> RecordQueue:
    """An input for the user's topic, which leads straight to the steps that make the store's rows."""
    names = [node.name for node in reach([store.writer], lambda node: node.parents)]
    part = move.blueprint.restricted_to(names)
    writer, reader = part.graph.nodes[names[0]], part.graph.nodes[names[-1]]
    writer.operator, writer.stores, reader.operator = last, (), store.source
    part.graph.copartitioned = []
    part = part.restricted_to(names)
    subtopology = part.subtopologies[move.blueprint.subtopology_of[store.writer]]
    context = TaskContext((subtopology.id, 0), {}, cast(Output, None), {})  # none of these steps is a sink
    queue = RecordQueue(store.source.topics[0], None)
    Compiler(part, subtopology, context, folding=False).connect(queue)
    return queue


def _records_taken(move: Move, topic: str, steps: RecordQueue) -> Iterator[tuple[str, PlainMessage]]:
    """Each with its place. Partitions keep their order, and are merged by time, since two may have one key."""
    committed, times = move.committed(topic), dict.fromkeys(move.partitions(topic), UNKNOWN)
    spans = {
        p: (start, min(end, committed[p].offset)) for p, (start, end) in move.spans(topic).items() if p in committed
    }
    with move.scratch() as database:
        database.execute("CREATE TABLE records (time, place, fields)")
        for message in move.read(spans):
            partition, time = partition_of(message), steps.stamp(message) if steps.stamp else message.timestamp()[1]
            times[partition] = max(times[partition], time)
            fields = _pack((message.key(), message.value(), message.timestamp(), message.headers()))
            place = f"{topic}/{partition[1]}@{message.offset()}"
            database.execute("INSERT INTO records VALUES (?, ?, ?)", (times[partition], place, fields))
        database.execute("CREATE INDEX times ON records (time)")
        for place, fields in database.execute("SELECT place, fields FROM records ORDER BY time, rowid"):
            yield place, PlainMessage(_unpack(fields))


def _leave_out(move: Move, store: str, place: str, error: Exception) -> None:
    """Returns only if the record may be left out."""
    if move.kafka.outcome_of(error) is not None or isinstance(error, TransactionFailed):
        raise error
    is_tolerated = move.blueprint.topology.on_error in ("skip", "dead_letter") and not isinstance(error, LostTypeError)
    if not is_tolerated and not move.kafka.config.allow_state_loss:
        log.error("Cannot fill store %s with the record at %s", store, place, exc_info=error)
        raise Obstacle(
            f"Store {store} must be given its table's rows, but fails on the record at {place}. The log says why. Mend "
            "that, or set upgrade.allowStateLoss (tailrace.allow.state.loss) to leave such rows out."
        )
    if move.producer is not None:
        log.warning("Store %s is filled without the record at %s: %s", store, place, type(error).__name__)
