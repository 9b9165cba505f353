"""One task's share of one store: its backend, its write buffer, and the changelog records that it owes.

The backend only ever holds committed rows, written in one batch with the changelog position that they reflect.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from time import monotonic, thread_time
from typing import Any, Protocol, TypeAlias

import msgspec

from tailrace.errors import StateError
from tailrace.records import Headers
from tailrace.spec import status
from tailrace.state.backend import Backend, CorruptStoreError, Item, MemoryBackend
from tailrace.state.browsing import Entry, Selection
from tailrace.state.buffer import WriteBuffer
from tailrace.state.cache import RowCache
from tailrace.state.committed import CommittedRows
from tailrace.state.due import DueIndex
from tailrace.state.header import FORMAT_VERSION, Checkpoint, Header, Provenance, read_header
from tailrace.state.keys import END_OF_ROWS, META, ROWS
from tailrace.state.layout import EXACT_COUNT_LIMIT, ChangelogRecord
from tailrace.state.recent import RememberingBuffer
from tailrace.state.respelling import respell_rows, respelt_changes
from tailrace.state.rows import LocalRows, Rows
from tailrace.state.schema import StoreSchema
from tailrace.state.task_disk import TaskDisk
from tailrace.state.writer import KeyFilters, RowWriter
from tailrace.times import NEVER, UNKNOWN

LOG_PIECE = 256
"""How many changes to take through several loops at a time, so that they stay in the processor's cache."""
_BUFFERED_ROW_OVERHEAD = 350  # bytes objects, dict slots and a tuple, in the buffer and in the log
_LARGEST_FILTER_BYTES = 1 << 18
_FILTER_SHARE = 32
"""A filter of keys takes at most one part in this many of what its task may cache."""

_TIME_HEADER = "tailrace.time"
"""On every changelog record of a store whose time is held back from a row that is dated ahead: that time."""

Send: TypeAlias = Callable[[Sequence[ChangelogRecord]], None]


class ChangelogMessage(Protocol):
    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def headers(self) -> Any: ...


class LoggedStore(Rows):
    """Every change is a changelog record, which only its layout turns into rows."""

    is_writable = True

    def __init__(self, schema: StoreSchema, disk: TaskDisk) -> None:
        super().__init__(schema.name, schema.keys, schema.values)
        self.schema = schema
        self.global_topic = schema.changelog if schema.subtopology is None else None
        self.committed = CommittedRows(schema)
        self.damage: CorruptStoreError | None = None
        """Why its files cannot be used. They stay until `wipe`, as their changelog may not be able to replace them."""
        self.written_to = 0
        """The offset after the last changelog record that it holds. Its position also passes markers."""
        self.checkpoint: Checkpoint | None = None
        self.provenance = Provenance()
        """Saved with the next commit or restored batch, or by `save()`."""
        self.positions: dict[int, int] = {}
        """The next offset to read. A task's own changelog partition is under 0; a global store has them all."""
        self.cache = RowCache(self, disk.budget)
        self._disk, self.budget = disk, disk.budget
        self._layout, self._respells = schema.layout, schema.respells
        self._send: Send | None = None
        self._fold = True
        self._largest_record = self._large = NEVER
        self._note_large: Callable[[int], None] = lambda _size: None
        self._folded: dict[bytes, ChangelogRecord] = {}
        self._queued: list[ChangelogRecord] = []
        """The changelog records not yet sent: each key's last if the layout allows that, and otherwise all."""
        self._folds_by_key = schema.layout.folds_by_key
        self._copies_held = 2 if self._folds_by_key else 1  # a folded value stays in memory beside its row
        self._logged_to: int | None = None
        self._entries: tuple[float, int] | None = None
        self._is_counted = False
        self._open_if_sound()

    @property
    def position(self) -> int | None:
        return self.positions.get(0)

    @property
    def backend(self) -> Backend:
        return self.committed.backend

    @property
    def committed_time(self) -> int:
        return self.committed.time

    @property
    def buffered_bytes(self) -> int:
        return self._writer.size

    @property
    def in_memory_bytes(self) -> int:
        return self.backend.held_bytes if isinstance(self.backend, MemoryBackend) else 0

    @property
    def is_full(self) -> bool:
        return self._writer.size > self.budget.uncommitted_bytes_per_task

    # Reading

    def view(self) -> Any:
        """The typed store, as the task sees it."""
        return self._layout.view(self)

    def reader(self) -> Any:
        """The typed store, read-only and with committed data only. Any thread may use it."""
        return self._layout.view(self.committed)

    def browse(
        self, selection: Selection, *, start: bytes = b"", end: bytes | None = None, reverse: bool = False
    ) -> Iterator[Entry]:
        """The selected committed entries whose position is in [start, end). Any thread may call this."""
        return self._layout.browse(self.committed, selection, start, end, reverse)

    @property
    def time(self) -> int:
        return self._writer.time

    @property
    def furthest(self) -> int:
        return self._writer.furthest

    @property
    def is_time_held(self) -> bool:
        return self._writer.held_at != NEVER

    @property
    def indexes(self) -> Sequence[DueIndex]:
        """Until the next rollback."""
        return self._writer.indexes

    @property
    def filters(self) -> KeyFilters:
        """Until the next rollback."""
        return self._writer.filters

    def get(self, key: bytes) -> bytes | None:
        return self._buffer.get(self._layout.row_key(key))

    def row(self, key: bytes, /) -> bytes | None:
        return self._buffer.get(key)

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return self._buffer.scan(low, high, reverse)

    def has_rows(self) -> bool:
        return next(self.scan(ROWS, END_OF_ROWS), None) is not None

    def count(self) -> int:
        return self._layout.count(self._writer, self.backend, has_origins=self._respells)

    # Writing

    def put(self, key: bytes, value: bytes | None, timestamp: int) -> None:
        size = len(key) if value is None else len(key) + len(value)
        if size > self._large:
            if size > self._largest_record:
                raise self._too_large(size)
            self._note_large(self._copies_held * size)
        if self.cache.in_use:
            self.cache.forget(key)
        writer = self._writer
        writer.size += self._copies_held * size + _BUFFERED_ROW_OVERHEAD
        self._layout.apply(writer, key, value, timestamp)  # first, since the record's headers go by the store's time
        if self._send is not None:
            if not self._fold:
                self._send([(key, value, timestamp)])
            elif self._folds_by_key:
                self._folded[key] = key, value, timestamp
            else:
                self._queued.append((key, value, timestamp))
                if len(self._queued) >= LOG_PIECE:
                    self.flush()

    def write_back(self, changes: Sequence[ChangelogRecord]) -> None:
        """`put` for many rows that a step has changed in its cache, where they therefore stay."""
        total, largest = _BUFFERED_ROW_OVERHEAD * len(changes), self._largest_record
        for key, value, _ in changes:
            size = len(key) if value is None else len(key) + len(value)
            if size > largest:
                raise self._too_large(size)
            total += size
        self._writer.size += total
        self._layout.apply_all(self._writer, changes)
        self.flush()
        if self._send is not None and changes:
            self._send(changes)

    def hold_time(self, at: int, ahead: int) -> None:
        """Lets its time go no further than `at`, for as long as it has a later row, or is to get one dated `ahead`.

        The time itself moves only with a write, which the changelog then tells of.
        """
        writer = self._writer
        at = max(at, writer.time)
        writer.held_at = at if max(writer.furthest, ahead) > at else NEVER

    def forget_time(self) -> None:
        """Its time starts again from the next record. Call it while nothing is uncommitted."""
        self.committed.time, self._is_counted = UNKNOWN, False
        self.rollback()

    def _too_large(self, size: int) -> StateError:
        return StateError(
            f"a value in store {self.schema.name} has grown to {size:,} bytes, past the "
            f"{self._largest_record:,} that fit in a changelog record. Keep it smaller, or raise max.request.size"
        )

    # The commit cycle

    def attach(self, send: Send, *, fold: bool, largest_record: int) -> None:
        """Makes this the active copy: from now on its writes also go to `send`, if it has a changelog."""
        self._fold = fold
        share = self.budget.cache_bytes // max(self.budget.open_tasks, 1) // _FILTER_SHARE
        self._writer.filter_bytes = min(share, _LARGEST_FILTER_BYTES)
        if self.schema.changelog is not None:
            self._send = send
            self._largest_record = self._large = largest_record

    def report_large(self, size: int, note: Callable[[int], None]) -> None:
        """Has `note` told the memory taken by each row of more than `size` bytes that is put. Call after `attach`."""
        self._large, self._note_large = min(size, self._largest_record), note

    def changelog_headers(self) -> tuple[Headers | None, Headers | None]:
        """Those of the records that are sent now: for a value, and for a delete."""
        if self.time == self.furthest:
            return self._layout.changelog_headers, None
        held: Headers = [(_TIME_HEADER, str(self.time).encode())]
        return held, held

    def flush(self) -> None:
        changes = [*self._folded.values(), *self._queued]
        self._folded.clear()
        self._queued.clear()
        if changes and self._send is not None:
            self._send(changes)

    def log_again(self, low: bytes, limit_bytes: int) -> bytes | None:
        """Sends its rows from a local key on to the changelog once more. Returns the key to go on from, if any.

        Call it once all is flushed, so that no row is older than what the changelog already has.
        """
        assert self._send is not None
        changes: list[ChangelogRecord] = []
        size, rest = 0, None
        for row_key, records in self._layout.export(self, low):
            if size > limit_bytes:
                rest = row_key
                break
            changes += records
            size += sum(len(key) + len(value or b"") + _BUFFERED_ROW_OVERHEAD for key, value, _ in records)
        if changes:
            self._send(changes)
        return rest

    def note_logged(self, offset: int) -> None:
        self._logged_to = max(offset + 1, self._logged_to or 0)

    def commit(self) -> None:
        """Call once the transaction has committed. If it raises, the store is behind its changelog: restore it."""
        if self.write_commit():
            self.finish_commit()

    def write_commit(self) -> bool:
        """The first half of `commit`, for a write that several stores share. Says whether it had anything to write."""
        has_changed = self._logged_to is not None or bool(self._buffer.writes)
        if has_changed:
            self._write_buffer(*self._commit_positions())
        return has_changed

    def finish_commit(self) -> None:
        if self._layout.expired(self.committed.time, self.time):
            self._buffer.forget()
        else:
            self._buffer.remember(self._writer.size)
        self._note_written(*self._commit_positions())

    def _commit_positions(self) -> tuple[dict[int, int], int]:
        if self._logged_to is None:
            return self.positions, self.written_to
        return {**self.positions, 0: self._logged_to}, self._logged_to

    def rollback(self) -> None:
        self._folded.clear()
        self._queued.clear()
        self._writer = RowWriter(self._buffer, self.committed.time, self.committed.furthest)
        self.local: LocalRows = self._writer
        """Its rows until the next rollback, for a reader that would notice the cost of `time`, `row` and `scan`."""
        self._clear_buffer()
        self._drop_cached_rows()

    def detach(self) -> None:
        """Makes this a mere copy again."""
        self._send = None
        self.rollback()

    def restore(self, messages: Sequence[ChangelogMessage], position: int, partition: int = 0) -> None:
        """Applies changelog records as they are. `position` is the next offset to read after them."""
        changes = [(key, m.value(), m.timestamp()[1]) for m in messages if (key := m.key()) is not None]
        try:
            if self._respells:
                changes = list(respelt_changes(self.schema, self._buffer, changes, partition))
            if changes and self._layout.has_own_time:
                writer = self._writer
                writer.held_at = self._held_time(messages[-1], position)
                writer.time = min(writer.furthest, writer.held_at)
            self._apply_restored(changes, position)
            if changes and self.is_time_held:
                self._writer.time = self._writer.held_at
            reached = {**self.positions, partition: position}, position if changes else self.written_to
            self._write_buffer(*reached)
            self._note_written(*reached)
        except StateError:
            self.rollback()
            raise
        if self.cache.in_use:
            for key, _, _ in changes:
                self.cache.forget(key)

    def _held_time(self, message: ChangelogMessage, position: int) -> int:
        try:
            return next((int(time) for name, time in message.headers() or () if name == _TIME_HEADER), NEVER)
        except (TypeError, ValueError):
            raise self._foreign_record(position) from None

    def _apply_restored(self, changes: Sequence[ChangelogRecord], position: int) -> None:
        shortest = self._layout.shortest_key
        if shortest and changes and min(map(len, map(itemgetter(0), changes))) < shortest:
            raise self._foreign_record(position)
        try:
            self._layout.apply_all(self._writer, changes)
        except (struct.error, IndexError):
            raise self._foreign_record(position) from None

    def _foreign_record(self, position: int) -> StateError:
        return StateError(
            f"{self.schema.changelog} holds a record before offset {position} that store {self.schema.name} "
            f"({self._layout.kind}) cannot have written. Only the application itself may write to a changelog"
        )

    def save(self) -> None:
        """Writes the provenance and the checkpoint now, and nothing uncommitted."""
        self.backend.write({META: self._header(self.committed, self.positions, self.written_to)})

    def _write_buffer(self, positions: dict[int, int], written_to: int) -> None:
        self._buffer.writes[META] = self._header(self, positions, written_to)
        self.backend.write(self._buffer.writes, self._layout.expired(self.committed.time, self.time))

    def _note_written(self, positions: dict[int, int], written_to: int) -> None:
        """The positions become its own only once the rows are on disk, or `save` could store them without the rows."""
        self.committed.furthest, self.committed.time = self.furthest, self.time
        self.positions, self.written_to, self._is_counted = positions, written_to, False
        self._clear_buffer()

    def _clear_buffer(self) -> None:
        self._buffer.clear()
        self._writer.size = 0
        self._logged_to = None

    def _header(self, rows: Rows, positions: dict[int, int], written_to: int) -> bytes:
        signature = self._layout.signature
        header = Header(
            FORMAT_VERSION, signature, positions, rows.time, self.provenance, written_to, self.checkpoint, rows.furthest
        )
        header.is_respelt = self._respells
        return msgspec.json.encode(header)

    # Opening and closing

    def _open_if_sound(self) -> None:
        try:
            self._open()
        except CorruptStoreError as error:
            self.damage, self.committed.backend = error, MemoryBackend()
            self._start_from(Header(FORMAT_VERSION))

    def _open(self) -> None:
        self.committed.backend = MemoryBackend() if self.schema.spec.in_memory else self._disk.open(self.name)
        self._start_from(read_header(self.backend, self.name, self._disk.path, self._layout.signature))

    def respell(self) -> Iterator[None]:
        """Gives the keys that release 0.1.0 has stored their canonical bytes. Run it before anything is written."""
        if self._respells and not self._is_respelt:
            yield from respell_rows(self.schema, self.backend)

    def _start_from(self, header: Header) -> None:
        remembers = self._layout.is_read_soon and not self.schema.spec.in_memory
        self._buffer = RememberingBuffer(self.backend, self.budget) if remembers else WriteBuffer(self.backend)
        self._is_respelt = header.is_respelt
        self.positions, self.provenance, self.committed.time = header.positions, header.provenance, header.time
        self.committed.furthest = max(header.furthest, header.time)
        self.written_to, self.checkpoint, self._entries = header.written_to, header.checkpoint, None
        self.rollback()

    def wrap_backend(self, wrap: Callable[[Backend], Backend]) -> None:
        """Puts another in its backend's place, which must have the same rows. Call it while nothing is uncommitted."""
        self.committed.backend = self._buffer.backend = wrap(self.backend)
        self.rollback()

    def wipe(self) -> None:
        self._drop_cached_rows()
        if not self.schema.spec.in_memory:
            self._disk.wipe(self.name)
        self._open()
        self.damage = None

    def close(self) -> None:
        self._drop_cached_rows()

    def _drop_cached_rows(self) -> None:
        self.cache.clear()
        self._buffer.forget()

    def _paced_count(self) -> int:
        """Counting again waits so long that all the tasks' copies of a store take a 300th of the time, or less."""
        if self._entries is None or (not self._is_counted and monotonic() >= self._entries[0]):
            started = thread_time()  # on a busy machine, the wall clock would also count the wait for a core
            entries = self.committed.count()
            patience = (3000 if entries > EXACT_COUNT_LIMIT else 300) * max(self.budget.open_tasks, 3)
            self._entries = (monotonic() + patience * (thread_time() - started), entries)
            self._is_counted = True
        # Above the limit, a scan would only find again that it has to estimate.
        return self._estimate() if self._entries[1] > EXACT_COUNT_LIMIT else self._entries[1]

    def _estimate(self) -> int:
        rows_per_entry = self._layout.local_rows_per_entry + self._respells  # which notes where each row came from
        return max(self.backend.estimate_rows() - 1, 0) // rows_per_entry  # one row is the header

    def statistics(self, *, may_scan: bool = True) -> status.Store:
        return status.Store(
            name=self.schema.name,
            entries=self._paced_count() if may_scan else self._estimate(),
            bytes=self.backend.size_bytes(),
            cache_hits=self.cache.hits,
            cache_misses=self.cache.misses,
            rocksdb=self.backend.properties(),
        )
