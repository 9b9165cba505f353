"""One task's share of one store: its backend, its write buffer, and the changelog records that it owes.

The backend only ever holds committed rows, written in one batch with the changelog position that they reflect.
"""

from __future__ import annotations

import shutil
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from time import monotonic, thread_time
from typing import Any, Protocol, TypeAlias

import msgspec

from tailrace.errors import MALFORMED, StateError
from tailrace.spec import status
from tailrace.state.backend import Backend, CorruptStoreError, Item, MemoryBackend
from tailrace.state.budget import MemoryBudget
from tailrace.state.buffer import WriteBuffer
from tailrace.state.cache import RowCache
from tailrace.state.due import LANES, DueIndex
from tailrace.state.keys import META
from tailrace.state.layout import ChangelogRecord
from tailrace.state.rows import EXACT_COUNT_LIMIT, CommittedRows, Rows
from tailrace.state.schema import StoreSchema
from tailrace.times import NEVER, UNKNOWN

FORMAT_VERSION = 1
LOG_PIECE = 256
"""How many changes to take through several loops at a time, so that they stay in the processor's cache."""
_BUFFERED_ROW_OVERHEAD = 350  # bytes objects, dict slots and a tuple, in the buffer and in the log

Send: TypeAlias = Callable[[Sequence[ChangelogRecord]], None]


class ChangelogMessage(Protocol):
    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...


class Provenance(msgspec.Struct, frozen=True):
    """Which history a copy belongs to, and when it last had all of it."""

    epoch: int | None = None
    topic_id: str | None = None
    caught_up_at: int | None = None
    starts: tuple[int, ...] = ()
    """For a global store, the offset of each partition at which it began to read; 0 if there is none."""


class Checkpoint(msgspec.Struct, frozen=True):
    """A task's offset metadata at its last commit here, for when Kafka's copy has been overwritten."""

    metadata: dict[str, str]
    written_to: int
    """The sum of its stores' `written_to`. Once that has grown, the task has gone on elsewhere."""


class _Meta(msgspec.Struct):
    version: int
    signature: str = ""
    positions: dict[int, int] = {}
    time: int = UNKNOWN
    provenance: Provenance = Provenance()
    written_to: int = 0
    checkpoint: Checkpoint | None = None


class LoggedStore(Rows):
    def __init__(self, schema: StoreSchema, path: Path, budget: MemoryBudget, *, read_only: bool = False) -> None:
        self.schema = schema
        self.damage: CorruptStoreError | None = None
        """Why its files cannot be used. They stay until `wipe`, as their changelog may not be able to replace them."""
        self.written_to = 0
        """The offset after the last changelog record that it holds. Its position also passes markers."""
        self.checkpoint: Checkpoint | None = None
        self.provenance = Provenance()
        """Saved with the next commit or restored batch, or by `save()`."""
        self.positions: dict[int, int] = {}
        """The next offset to read. A task's own changelog partition is under 0; a global store has them all."""
        self.cache = RowCache(self, budget)
        self.buffered_bytes = 0
        self.committed_time = UNKNOWN
        self._path, self.budget, self._read_only = path, budget, read_only
        self._layout = schema.layout
        self._send: Send | None = None
        self._fold = True
        self._largest_record = NEVER
        self._log: dict[Hashable, ChangelogRecord] = {}
        self._appended: list[ChangelogRecord] = []
        self._logged_to: int | None = None
        self._entries: tuple[float, int] | None = None
        self._open_if_sound()

    @property
    def position(self) -> int | None:
        return self.positions.get(0)

    @property
    def is_full(self) -> bool:
        return self.buffered_bytes > self.budget.uncommitted_bytes_per_task

    def view(self) -> Any:
        """The typed store, as the task sees it."""
        return self._layout.view(self)

    def reader(self) -> Any:
        """The typed store, read-only and with committed data only. Any thread may use it."""
        return self._layout.view(CommittedRows(self))

    def get(self, key: bytes) -> bytes | None:
        return self.buffer.get(self._layout.row_key(key))

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return self.buffer.scan(low, high, reverse)

    def put(self, key: bytes, value: bytes | None, timestamp: int) -> None:
        self.cache.forget(key)
        self.record(key, value, timestamp)

    def record(self, key: bytes, value: bytes | None, timestamp: int) -> None:
        """`put`, for a caller that keeps the cache right by itself."""
        size = len(key) if value is None else len(key) + len(value)
        if size > self._largest_record:
            raise self._too_large(size)
        self.buffered_bytes += 2 * size + _BUFFERED_ROW_OVERHEAD
        layout = self._layout
        if self._send is not None and self._fold:
            self._log[key if layout.folds_by_key else object()] = key, value, timestamp
        elif self._send is not None:
            self._send([(key, value, timestamp)])
        layout.apply(self, key, value, timestamp)

    def append(self, key: bytes, value: bytes, timestamp: int) -> None:
        """Logs a key that is never written again, and so need not wait to be folded. The caller applies it."""
        size = len(key) + len(value)
        if size > self._largest_record:
            raise self._too_large(size)
        self.buffered_bytes += size + _BUFFERED_ROW_OVERHEAD
        appended = self._appended
        appended.append((key, value, timestamp))
        if len(appended) >= LOG_PIECE or not self._fold:
            self.flush()

    def record_all(self, changes: Sequence[ChangelogRecord]) -> None:
        """Writes that a step has folded by itself."""
        total, largest = _BUFFERED_ROW_OVERHEAD * len(changes), self._largest_record
        for key, value, _ in changes:
            size = len(key) if value is None else len(key) + len(value)
            if size > largest:
                raise self._too_large(size)
            total += size
        self.buffered_bytes += total
        self._layout.apply_all(self, changes)
        self.flush()
        if self._send is not None and changes:
            self._send(changes)

    def _too_large(self, size: int) -> StateError:
        return StateError(
            f"a value in store {self.schema.name} has grown to {size:,} bytes, past the "
            f"{self._largest_record:,} that fit in a changelog record. Keep it smaller, or raise max.request.size "
            "and the changelog's max.message.bytes"
        )

    # The commit cycle

    def attach(self, send: Send, *, fold: bool, largest_record: int) -> None:
        """Makes this the active copy: from now on its writes also go to `send`, if it has a changelog."""
        self._fold = fold
        if self.schema.changelog is not None:
            self._send, self._largest_record = send, largest_record

    def flush(self) -> None:
        changes = [*self._log.values(), *self._appended]
        self._log.clear()
        self._appended.clear()
        if changes and self._send is not None:
            self._send(changes)

    def log_again(self, low: bytes, limit_bytes: int) -> bytes | None:
        """Sends its rows from a local key on to the changelog once more. Returns the key to go on from, if any.

        Call it once all is flushed, so that no row is older than what the changelog already has.
        """
        assert self._send is not None
        changes: list[ChangelogRecord] = []
        size, rest = 0, None
        for row_key, records in self._layout.records(self, low):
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
        """Call once the transaction has committed."""
        if self._logged_to is not None:
            self.positions[0] = self.written_to = self._logged_to
        if self.buffer.writes or self._logged_to is not None:
            self._write_buffer()

    def rollback(self) -> None:
        self._log.clear()
        self._appended.clear()
        self._clear_buffer()
        self.time = self.committed_time
        self.indexes = [DueIndex(self.buffer, lane) for lane in range(LANES)]
        self.cache.clear()

    def detach(self) -> None:
        """Makes this a mere copy again."""
        self._send = None
        self.rollback()

    def restore(self, messages: Iterable[ChangelogMessage], position: int, partition: int = 0) -> None:
        """Applies changelog records as they are. `position` is the next offset to read after them."""
        changes = [(key, m.value(), m.timestamp()[1]) for m in messages if (key := m.key()) is not None]
        try:
            self._layout.apply_all(self, changes)
        except (struct.error, IndexError):
            self.rollback()
            raise StateError(
                f"{self.schema.changelog} holds a record before offset {position} that store {self.schema.name} "
                f"({self._layout.kind}) cannot have written. Only the application itself may write to a changelog"
            ) from None
        self.positions[partition] = position
        self.written_to = position if changes else self.written_to
        self._write_buffer()
        if self.cache.in_use:
            for key, _, _ in changes:
                self.cache.forget(key)

    def save(self) -> None:
        """Writes the provenance and the checkpoint now, and nothing uncommitted."""
        self.backend.write({META: self._meta(self.committed_time)})

    def _write_buffer(self) -> None:
        self.buffer.writes[META] = self._meta(self.time)
        self.backend.write(self.buffer.writes, self._layout.expired(self.committed_time, self.time))
        self.committed_time = self.time
        self._clear_buffer()

    def _clear_buffer(self) -> None:
        self.buffer.clear()
        self.buffered_bytes = 0
        self._logged_to = None

    def _meta(self, time: int) -> bytes:
        signature, positions = self._layout.signature, self.positions
        meta = _Meta(FORMAT_VERSION, signature, positions, time, self.provenance, self.written_to, self.checkpoint)
        return msgspec.json.encode(meta)

    # Opening and closing

    def _open_if_sound(self) -> None:
        try:
            self._open()
        except CorruptStoreError as error:
            if self._read_only or self.schema.changelog is None:
                raise
            self.damage, self.backend = error, MemoryBackend()
            self._start_from(_Meta(FORMAT_VERSION))

    def _open(self) -> None:
        if self.schema.spec.in_memory:
            self.backend: Backend = MemoryBackend()
        else:
            from tailrace.state.rocks import RocksBackend

            self.backend = RocksBackend(self._path, self.budget, read_only=self._read_only)
        try:
            meta = self._read_meta()
        except StateError:
            self.backend.close()
            raise
        self._start_from(meta)

    def _start_from(self, meta: _Meta) -> None:
        self.buffer = WriteBuffer(self.backend)
        self.positions, self.provenance, self.committed_time = meta.positions, meta.provenance, meta.time
        self.written_to, self.checkpoint, self._entries = meta.written_to, meta.checkpoint, None
        self.rollback()

    def _read_meta(self) -> _Meta:
        data = self.backend.get(META)
        if data is None:
            return _Meta(FORMAT_VERSION)
        try:
            meta = msgspec.json.decode(data, type=_Meta)
        except MALFORMED as error:
            raise CorruptStoreError(f"the store at {self._path} has an unreadable header: {error}") from None
        if meta.version > FORMAT_VERSION:
            raise StateError(f"the store at {self._path} was written by a newer Tailrace: upgrade, or delete it")
        if meta.signature != self._layout.signature:
            raise CorruptStoreError(
                f"the store at {self._path} is laid out as '{meta.signature}', "
                f"but the topology now needs '{self._layout.signature}'"
            )
        return meta

    def wipe(self) -> None:
        self.backend.close()
        if self._path.exists():
            # Renamed first, so that a crash midway cannot leave part of a database to be taken for the whole.
            doomed = self._path.with_name(f"{self._path.name}~")
            shutil.rmtree(doomed, ignore_errors=True)
            shutil.rmtree(self._path.rename(doomed))
        self._open()
        self.damage = None

    def close(self) -> None:
        self.cache.clear()
        self.backend.close()

    def _paced_count(self) -> int:
        """Counting again waits so long that all the tasks' copies of a store take a 300th of the time, or less."""
        if self._entries is None or monotonic() >= self._entries[0]:
            started = thread_time()  # on a busy machine, the wall clock would also count the wait for a core
            entries = CommittedRows(self).count()
            patience = (3000 if entries > EXACT_COUNT_LIMIT else 300) * max(self.budget.open_tasks, 3)
            self._entries = (monotonic() + patience * (thread_time() - started), entries)
        # Above the limit, a scan would only find again that it has to estimate.
        return self._estimate() if self._entries[1] > EXACT_COUNT_LIMIT else self._entries[1]

    def _estimate(self) -> int:
        return max(self.backend.estimate_rows() - 1, 0) // self._layout.local_rows_per_entry  # one row is the header

    def statistics(self, *, may_scan: bool = True) -> status.Store:
        return status.Store(
            name=self.schema.name,
            entries=self._paced_count() if may_scan else self._estimate(),
            bytes=self.backend.size_bytes(),
            cache_hits=self.cache.hits,
            cache_misses=self.cache.misses,
            rocksdb=self.backend.properties(),
        )
