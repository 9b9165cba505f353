"""Finds the rows whose tombstones were compacted away before the task had read them.

Compaction removes a key's older records before it removes their tombstone. So such a row is one whose key the topic no
longer has at all.
"""

import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tailrace.engine.restore.lookups import Lookups
from tailrace.engine.restore.rules import Span
from tailrace.errors import SerdeError, StateError, UnavailableError
from tailrace.ports import KafkaTrouble, Message, Partition
from tailrace.serdes.codec import Codec
from tailrace.spec.status import Reason
from tailrace.state import LoggedStore
from tailrace.state.keys import END_OF_ROWS, ROWS

log = logging.getLogger("tailrace.worker")

_PIECE = 2000


@dataclass(frozen=True)
class Table:
    """One partition of a table's topic, and the stores that hold its rows."""

    partition: Partition
    span: Span
    since: int
    """The offset from which tombstones may be gone."""
    keys: Codec
    stores: Sequence[LoggedStore]


class Deletion(NamedTuple):
    store: LoggedStore
    stored_key: bytes
    key: bytes
    """As the topic would have it."""


class Outcome(NamedTuple):
    deletions: Sequence[Deletion]
    last_tombstone: int | None
    """The offset of the last that is still there, if any is from `since` on."""


class KeyScan:
    """Runs in the background. Nothing may write to the stores meanwhile; `lock` keeps them open."""

    def __init__(
        self,
        lookups: Lookups,
        tables: Sequence[Table],
        directory: Path,
        lock: AbstractContextManager[object],
        now_ms: int,
    ) -> None:
        self.began_at = now_ms
        self._lookups, self._tables, self._lock = lookups, tables, lock
        self._scratch = directory / ".census"
        self._cancelled = threading.Event()
        self.outcomes = lookups.scans.submit(self._run)

    def cancel(self) -> None:
        self._cancelled.set()
        if not self.outcomes.cancel():
            wait([self.outcomes])

    def _run(self) -> dict[str, Outcome]:
        try:
            return {table.partition[0]: self._take(table) for table in self._tables}
        except (sqlite3.Error, OSError) as error:
            raise StateError(f"cannot list a table's keys in {self._scratch}: {error}") from None
        except UnavailableError as error:
            # A serde's own words may quote a record or a credential, and the status is open to all.
            log.warning("Cannot compare a table's rows with its topic yet: %s", error)
            message = "A service that a table's key serde needs is unavailable. The log says why."
            raise KafkaTrouble(Reason.SERVICE_UNAVAILABLE, message) from None

    def _take(self, table: Table) -> Outcome:
        count, last_tombstone = 0, None
        for message in self._read(table, max(table.since, table.span.start), table.span.end):
            count += 1
            last_tombstone = message.offset() if message.value() is None else last_tombstone
        if count == table.span.end - table.since:
            return Outcome((), last_tombstone)  # every offset still has its record
        self._scratch.parent.mkdir(parents=True, exist_ok=True)
        self._scratch.unlink(missing_ok=True)
        try:
            with closing(sqlite3.connect(self._scratch)) as present:
                present.execute("PRAGMA journal_mode = OFF")
                present.execute("CREATE TABLE keys (store, key, PRIMARY KEY (store, key)) WITHOUT ROWID")
                present.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?)", self._keys_in_topic(table))
                return Outcome(list({each.key: each for each in self._absent(table, present)}.values()), last_tombstone)
        finally:
            self._scratch.unlink(missing_ok=True)

    def _read(self, table: Table, start: int, end: int) -> Iterator[Message]:
        return self._lookups.kafka.read_ranges({table.partition: (start, end)}, self._cancelled)

    def _records(self, table: Table) -> Iterator[Message]:
        """Also those written since the span was looked up, for which compaction may have dropped a key's older ones."""
        yield from self._read(table, table.span.start, table.span.end)
        yield from self._read(table, table.span.end, self._lookups.stable_end(table.partition))

    def _keys_in_topic(self, table: Table) -> Iterator[tuple[int, bytes]]:
        """As each store has them, since another producer may spell the same key in other bytes."""
        for message in self._records(table):
            if (data := message.key()) is None:
                continue
            try:
                key = table.keys.decode(data)
                spellings = [] if key is None else [store.schema.keys.encode_present(key) for store in table.stores]
            except SerdeError:  # an earlier version of the serde may have read it, and made a row
                spellings = [data] * len(table.stores)
            yield from enumerate(spellings)

    def _absent(self, table: Table, present: sqlite3.Connection) -> Iterator[Deletion]:
        for number, store in enumerate(table.stores):
            for stored in self._keys_in(store):
                if not present.execute("SELECT 1 FROM keys WHERE store = ? AND key = ?", (number, stored)).fetchone():
                    yield Deletion(store, stored, _as_in_topic(table, store, stored))

    def _keys_in(self, store: LoggedStore) -> Iterator[bytes]:
        low = ROWS
        while True:
            with self._lock:
                if self._cancelled.is_set():
                    raise CancelledError
                piece = [row_key for row_key, _ in islice(store.backend.scan(low, END_OF_ROWS, False), _PIECE)]
            if not piece:
                return
            yield from map(store.schema.layout.changelog_key, piece)
            low = piece[-1] + b"\0"


def _as_in_topic(table: Table, store: LoggedStore, stored: bytes) -> bytes:
    try:
        return table.keys.encode_present(store.schema.keys.decode(stored))
    except SerdeError:  # the task then fails at this tombstone as it would have at the real one
        return stored
