"""Moves a store's rows to their keys' bytes and partitions, by appending to its changelog."""

import logging
import sqlite3
from collections.abc import Iterator
from itertools import count, groupby
from typing import Any, NamedTuple

import msgspec

from tailrace.engine.moves import clocks
from tailrace.engine.moves.merging import merged_value
from tailrace.engine.moves.move import ROWS_PER_TRANSACTION, Move, Obstacle
from tailrace.errors import SerdeError
from tailrace.partitioner import partition_of
from tailrace.ports import Message
from tailrace.ports import partition_of as place_of
from tailrace.records import Headers
from tailrace.serdes.subscriptions import SubscriptionSerde
from tailrace.state import StoreSchema
from tailrace.state.held import GraceLayout, UnmatchedLayout
from tailrace.state.join_side import JoinSideLayout
from tailrace.state.keys import TIME_BYTES
from tailrace.state.segments import SegmentedLayout
from tailrace.state.subscriptions import OWED_RANGE, OWED_VALUE, SubscriptionLayout
from tailrace.state.versioned import VersionedLayout
from tailrace.topology.graph import reach

log = logging.getLogger("tailrace.worker")

_MOVED: Headers = [("tailrace.moved", b"")]
"""On the delete that a row leaves behind. In a versioned store it stands for the key's whole history."""
_SEQUENCE_BYTES = 4
_SUBSCRIPTIONS = SubscriptionSerde()
_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.Decoder(list[tuple[str, bytes | None]] | None).decode
_COLUMNS = "home, new_key, new_value, part, key, value, timestamp, headers"


class _Row(NamedTuple):
    home: int
    new_key: bytes
    new_value: bytes | None
    partition: int
    key: bytes
    value: bytes | None
    timestamp: int
    headers: bytes

    @property
    def leaves(self) -> bool:
        return (self.home, self.new_key) != (self.partition, self.key)


def move_rows(move: Move, changelog: str) -> None:
    spans = move.spans(changelog)
    store = next(store for store in move.blueprint.stores.values() if store.changelog == changelog)
    if any(start < end for start, end in spans.values()):
        with move.scratch() as database:
            _StoreMove(move, store, changelog, database).run(move.read(spans))


def require_changelogs(move: Move, repartition: str) -> None:
    """Rows that are only on the workers' disks cannot follow their keys to other tasks."""
    blueprint = move.blueprint
    subtopology = blueprint.subtopologies[blueprint.internal_topics[repartition].subtopology]
    later = reach(filter(None, [subtopology.source_node(repartition)]), blueprint.structure.children.__getitem__)
    stores = (blueprint.stores[name] for node in later for name in blueprint.structure.local_stores(node))
    stranded = [store.name for store in stores if store.changelog is None and not store.spec.in_memory]
    if stranded and clocks.has_been_read(move, repartition) and clocks.records_change_task(move, repartition):
        move.refuse(
            f"store {stranded[0]} has no changelog, by which its rows could follow them",
            f"{clocks.how_to_stay(move, repartition)} Or reset the application.",
        )


class _StoreMove:
    def __init__(self, move: Move, store: StoreSchema, changelog: str, database: sqlite3.Connection) -> None:
        self._move, self._store, self._changelog, self._database = move, store, changelog, database
        self._keyed = move.blueprint.key_groups.keyed[changelog]
        self._is_versioned = isinstance(store.layout, VersionedLayout)
        self._is_a_processors = move.blueprint.key_groups.is_a_processors(store.name)
        self._given = clocks.given_windows(move, store)

    def run(self, messages: Iterator[Message]) -> None:
        database = self._database
        database.execute(f"CREATE TABLE rows ({_COLUMNS}, version, PRIMARY KEY (part, key, version))")
        for message in messages:
            self._load(message)
        self._check()
        database.execute("CREATE INDEX places ON rows (home, new_key, timestamp, part, version)")
        ordered = database.execute(f"SELECT {_COLUMNS} FROM rows ORDER BY home, new_key, timestamp, part, version")
        moved = committed = 0
        for _, together in groupby(map(_Row._make, ordered), key=lambda row: (row.home, row.new_key)):
            rows = list(together)
            if any(row.leaves or row.new_value != row.value for row in rows):
                self._place(rows)
                moved += len(rows)
            if moved >= committed + ROWS_PER_TRANSACTION:
                self._move.commit()
                committed = moved
        if moved > committed:
            self._move.commit()
        if moved and self._move.producer is not None:
            log.info("Moved %d rows of store %s", moved, self._store.name)

    def _load(self, message: Message) -> None:
        (_, number), key, value = place_of(message), message.key(), message.value()
        if key is None:
            return
        if value is None and (not self._is_versioned or message.headers() == _MOVED):
            self._database.execute("DELETE FROM rows WHERE part = ? AND key = ?", (number, key))
            return
        try:
            destination = self._destination(number, key, value)
        except SerdeError:  # no record can reach it, here or anywhere
            destination = number, key, value
        version = message.offset() if self._is_versioned else 0
        row = *destination, number, key, value, message.timestamp()[1], _pack(message.headers()), version
        self._database.execute("INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)

    def _destination(self, number: int, key: bytes, value: bytes | None) -> tuple[int, bytes, bytes | None]:
        layout, keys = self._store.layout, self._store.keys
        if isinstance(layout, SubscriptionLayout):
            if key in (OWED_RANGE, OWED_VALUE):
                return number, key, value
            foreign_key = layout.decode_changelog(keys, self._store.values, key, value)[0]
            subscription = self._move.subscription(self._keyed, _SUBSCRIPTIONS.deserialize(value or b""))
            new_key = layout.prefix(keys.encode_present(foreign_key)) + subscription.key
            return self._home(foreign_key, number), new_key, _SUBSCRIPTIONS.serialize(subscription)
        start, end = _user_key_within(self._store, key)
        user_key = keys.decode(key[start:end])
        data = keys.encode_present(user_key) if keys.respells and user_key is not None else key[start:end]
        # A processor's row is known to go by its record's key only if it lies where that was sent.
        is_by_key = not self._is_a_processors or (
            data != key[start:end]
            and partition_of(key[start:end], len(self._move.partitions(self._changelog))) == number
        )
        return self._home(user_key, number) if is_by_key else number, key[:start] + data + key[end:], value

    def _home(self, key: Any, number: int) -> int:
        return self._move.home(self._keyed.group, key, number)

    def _check(self) -> None:
        move, name, database = self._move, self._store.name, self._database
        has_rows = database.execute("SELECT 1 FROM rows").fetchone() is not None
        if has_rows and self._is_a_processors and clocks.records_change_task(move, self._changelog):
            move.refuse(
                f"nothing says which records the rows of store {name}, which is a processor's, belong to",
                f"{clocks.how_to_stay(move, self._changelog)} Or reset the application.",
            )
        has_leavers = database.execute("SELECT 1 FROM rows WHERE home != part OR new_key != key").fetchone()
        if has_leavers and clocks.is_releasing(move, self._store):
            move.refuse(
                f"a task of store {name} is part way through giving out what one record has released",
                f"{clocks.how_to_stay(move, self._changelog)} Try again once it has finished.",
            )
        if self._given and database.execute("SELECT 1 FROM rows WHERE home != part").fetchone():
            layout, furthest = self._store.layout, max(self._given.values())
            assert isinstance(layout, SegmentedLayout)
            for number, key in database.execute("SELECT part, key FROM rows"):
                if self._given[number] < layout.time_of(key) <= furthest:
                    move.refuse(
                        f"a window of store {name} is still open in one task and closed in another",
                        f"{clocks.how_to_stay(move, self._changelog)} Try again once all have closed the same windows.",
                    )

    def _place(self, rows: list[_Row]) -> None:
        """They all have one destination, and the oldest comes first."""
        layout, (home, new_key) = self._store.layout, rows[0][:2]
        arriving = [row for row in rows if row.leaves or row.new_value != row.value]
        if self._given and isinstance(layout, SegmentedLayout) and layout.time_of(new_key) > self._given[home]:
            # Its new task would give the window a second time.
            staying = [row for row in rows if layout.time_of(new_key) > self._given[row.partition]]
        else:
            staying = rows
        for row in {(row.partition, row.key): row for row in rows if row.leaves}.values():
            self._move.send((self._changelog, row.partition), row.key, None, row.timestamp, _MOVED)
        if self._is_versioned:
            for row in arriving:
                self._put(row, new_key, row.new_value)
        elif isinstance(layout, JoinSideLayout | GraceLayout):
            is_taken = len(arriving) < len(rows)
            for row, key in zip(arriving, self._free_keys(home, new_key, is_taken=is_taken), strict=False):
                self._put(row, key, row.new_value)
        elif staying:
            values = [row.new_value or b"" for row in staying]
            self._put(staying[-1], new_key, values[0] if len(values) == 1 else self._merged(new_key, values))

    def _put(self, row: _Row, key: bytes, value: bytes | None) -> None:
        self._move.send((self._changelog, row.home), key, value, row.timestamp, _unpack(row.headers))

    def _free_keys(self, home: int, key: bytes, *, is_taken: bool) -> Iterator[bytes]:
        """Each task numbered its own records, so two that come together may have one number."""
        if not is_taken:
            yield key
        stem, query = key[:-_SEQUENCE_BYTES], "SELECT 1 FROM rows WHERE home = ? AND new_key = ?"
        self._database.execute("CREATE TABLE IF NOT EXISTS taken (home, key, PRIMARY KEY (home, key))")
        for sequence in count(int.from_bytes(key[-_SEQUENCE_BYTES:]) + 1):
            other = home, stem + (sequence % 2**31).to_bytes(_SEQUENCE_BYTES)
            is_free = self._database.execute(query, other).fetchone() is None
            if is_free and self._database.execute("INSERT OR IGNORE INTO taken VALUES (?, ?)", other).rowcount:
                yield other[1]

    def _merged(self, key: bytes, values: list[bytes]) -> bytes | None:
        start, end = _user_key_within(self._store, key)
        try:
            return merged_value(self._move, self._store, key[start:end], values)
        except SerdeError as error:
            log.error("Cannot merge two rows of store %s: %s", self._store.name, error)
            raise Obstacle(f"Two rows of store {self._store.name} must become one. The log says why not.") from None


def _user_key_within(store: StoreSchema, key: bytes) -> tuple[int, int]:
    """Where a changelog key has the user's key."""
    layout = store.layout
    if isinstance(layout, SegmentedLayout):
        return 0, len(key) - layout.suffix_bytes
    if isinstance(layout, GraceLayout):
        return 1 + TIME_BYTES, len(key) - _SEQUENCE_BYTES
    return TIME_BYTES + 1 if isinstance(layout, UnmatchedLayout) else 0, len(key)
