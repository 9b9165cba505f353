"""The RocksDB backend: one database for all the stores of a task.

A store starts in the default column family, with its name and a zero byte before each key, where it costs no memory and
no file of its own. Once it is large it moves, in one batch, to a family of its own. There its keys need no prefix, it
is compacted and counted by itself, and wiping it frees its disk at once.

The write-ahead log is on and never synced. A killed process loses nothing; a lost machine loses a suffix of
whole batches, and as each batch holds its changelog positions, restoration reads them again.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from operator import countOf
from pathlib import Path

from rocksdict import AccessType, Rdict, ReadOptions, WriteBatch

from tailrace.state.backend import BackendError, CorruptStoreError, DiskFullError, Item, Range, first, paged
from tailrace.state.budget import MIB, MemoryBudget
from tailrace.state.keys import END_OF_KEYS

_SHARED = "default"
_OWN = "store:"

LARGE_BYTES = MIB // 2
_ROW_BYTES = 64
"""What each row counts for beside its key and value, so that a move of tiny rows is short too."""
_MEASURE_AT_BYTES = 3 * LARGE_BYTES
"""A write may only replace rows, so a small store's size is a bound. Measuring it late keeps the scans rare."""

_FAMILY_PROPERTIES = (
    "cur-size-all-mem-tables",
    "total-sst-files-size",
    "estimate-table-readers-mem",
    "estimate-pending-compaction-bytes",
)
_DATABASE_PROPERTIES = ("block-cache-usage", "num-running-compactions", "is-write-stopped", "background-errors")


class RocksDatabase:
    def __init__(self, path: Path, budget: MemoryBudget, *, read_only: bool = False) -> None:
        self.path, self._memory, self._read_only = path, budget.rocksdb, read_only
        self._backends: dict[str, RocksBackend] = {}
        self._batch: WriteBatch | None = None
        self._families: dict[str, Rdict] = {}
        """Each is kept, since rocksdict flushes a family whenever it drops an object that stands for it."""
        self._closed = False
        try:
            self._open()
        except Exception as error:
            explained = self.explain(error)
            self.close()
            raise explained from None

    def _open(self) -> None:
        names = Rdict.list_cf(str(self.path)) if (self.path / "CURRENT").exists() else [_SHARED]
        tunings = {name: self._memory.tuning(is_shared=name == _SHARED) for name in names}
        access = AccessType.read_only(False) if self._read_only else AccessType.read_write()
        # Without `column_families`, rocksdict takes the options from its saved file and ignores the shared cache.
        families = {name: tuning.options for name, tuning in tunings.items()}
        self._db = Rdict(str(self.path), families[_SHARED], families, access)
        for name, tuning in tunings.items():
            family = self._families[name] = self._db if name == _SHARED else self._db.get_column_family(name)
            self._memory.add(family, tuning)

    def backend(self, store: str) -> RocksBackend:
        if store not in self._backends:
            backend = RocksBackend(self, store, self._db, _prefix(store))
            # A family beside rows that are still in the shared one is empty: the move was cut short.
            if (own := self._families.get(_OWN + store)) is not None and not any(backend.scan(b"", END_OF_KEYS)):
                backend = RocksBackend(self, store, own, b"")
            self._backends[store] = backend
        return self._backends[store]

    def only_store(self, store: str) -> RocksBackend:
        """Of a database of release 0.1.0, which holds one store, with no prefix."""
        return self._backends.setdefault(store, RocksBackend(self, store, self._db, b""))

    def remove(self, store: str) -> None:
        if (backend := self._backends.pop(store, None)) is not None:
            backend.close()
        try:
            self._db.delete_range(_prefix(store), _prefix(store) + END_OF_KEYS)
            if _OWN + store in self._families:
                self._db.drop_column_family(_OWN + store)
                self._close_family(_OWN + store)
        except Exception as error:
            raise self.explain(error) from None

    @contextmanager
    def one_write(self) -> Iterator[None]:
        batch = self._batch = WriteBatch(raw_mode=True)
        try:
            yield
        finally:
            self._batch = None
        if not batch.is_empty():
            self._write(batch)

    def sync(self) -> None:
        try:
            self._db.flush_wal(True)
        except Exception as error:
            raise self.explain(error) from None

    def close(self) -> None:
        self._closed = True
        for backend in self._backends.values():
            backend.close()
        for name in list(self._families):
            self._close_family(name)

    def _close_family(self, name: str) -> None:
        family = self._families.pop(name)
        self._memory.remove(family)
        # Only the last flush can fail, on a full or read-only disk, and the write-ahead log has its rows.
        with suppress(Exception):
            family.close()

    # For its backends

    def write(self, store: str, prefix: bytes, rows: Mapping[bytes, bytes | None], dropped: Sequence[Range]) -> None:
        batch = WriteBatch(raw_mode=True) if self._batch is None else self._batch
        self._add(batch, store, prefix, rows, dropped)
        if self._batch is None:
            self._write(batch)

    def move_out(self, store: str, rows: Mapping[bytes, bytes]) -> Rdict:
        """Takes all of a store's rows from the shared family to one of its own, which it returns."""
        name, batch = _OWN + store, WriteBatch(raw_mode=True)
        if name not in self._families:
            tuning = self._memory.tuning(is_shared=False)
            try:
                self._families[name] = self._db.create_column_family(name, tuning.options)
            except Exception as error:
                raise self.explain(error) from None
            self._memory.add(self._families[name], tuning)
        self._add(batch, store, b"", rows, ())
        self._add(batch, store, _prefix(store), {}, [(b"", END_OF_KEYS)])
        self._write(batch)
        if rows:  # until it is flushed, the shared memtable keeps them, and the other stores' reads pass over them
            with suppress(Exception):  # the next write meets the same error, and reports it
                self._db.flush(wait=False)
        return self._families[name]

    def _add(
        self, batch: WriteBatch, store: str, prefix: bytes, rows: Mapping[bytes, bytes | None], dropped: Sequence[Range]
    ) -> None:
        put, delete = batch.put, batch.delete
        try:
            handle = None if prefix else self._db.get_column_family_handle(_OWN + store)
            batch.set_default_column_family(handle)
            for key in sorted(rows):  # the memtable takes sorted keys about twice as fast
                value = rows[key]
                if value is None:
                    delete(prefix + key)
                else:
                    put(prefix + key, value)  # with no prefix, Python makes no copy
            for low, high in dropped:
                batch.delete_range(prefix + low, prefix + high, handle)  # which ignores the batch's default family
        except Exception as error:
            raise self.explain(error) from None
        finally:
            handle = None  # one that lives on in a traceback keeps the database locked
            batch.set_default_column_family(None)

    def _write(self, batch: WriteBatch) -> None:
        try:
            self._db.write(batch)
        except Exception as error:
            raise self.explain(error) from None
        self._memory.make_room()

    def shared_properties(self, store: str) -> dict[str, int]:
        """What is no one store's goes with the first, so that a sum over the stores counts it once."""
        if store != min(self._backends, default=None):
            return {}
        return {name: self.property(self._db, name) for name in _FAMILY_PROPERTIES + _DATABASE_PROPERTIES}

    def property(self, family: Rdict, name: str) -> int:
        try:
            return family.property_int_value(f"rocksdb.{name}") or 0
        except Exception as error:
            raise self.explain(error) from None

    def explain(self, error: Exception, store: str | None = None) -> BackendError:
        """`store` is the one whose own files were being read."""
        what = f"the database at {self.path}" if store is None else f"store {store} in {self.path}"
        if self._closed:
            return BackendError(f"{what} is closed: its task has moved or stopped")
        if "No space left" in str(error):
            return DiskFullError(f"the disk that holds {self.path} is full: give it more room")
        if "Too many open files" in str(error):
            return BackendError(f"{what} cannot open its files: raise the hard limit on open files, or add workers")
        if "Corruption" in str(error) or "No such file" in str(error):
            return CorruptStoreError(f"{what} is damaged: {error}", store)
        return BackendError(f"{what} cannot be used: {error}")


class RocksBackend:
    """One store. It has a `prefix` while it is in the shared family."""

    def __init__(self, database: RocksDatabase, store: str, family: Rdict, prefix: bytes) -> None:
        self._database, self._store = database, store
        self._family, self._get, self._prefix = family, family.get, prefix
        self._lock = threading.RLock()
        """Keeps readers out while the rows move, and while it closes: an open iterator keeps the database locked."""
        self._small_size: tuple[int, int] | None = None
        """Its rows and their bytes when they were last measured, with all that has been written since."""
        self._closed = False

    def get(self, key: bytes, /) -> bytes | None:
        value: bytes | None
        try:
            if self._prefix:
                with self._lock:
                    value = self._get(self._prefix + key)
            else:
                value = self._get(key)
        except Exception as error:
            raise self._explain(error) from None
        return value

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return paged(self._page, first, (low, high), reverse)

    def _page(self, low: bytes, high: bytes, reverse: bool, size: int) -> list[Item]:
        items: list[Item] = []
        with self._lock:
            self._check_open()
            low, high, start = self._prefix + low, self._prefix + high, len(self._prefix)
            bounded = ReadOptions()
            # rocksdict keeps a bare pointer to `high`, which outlives the cursor here. Its lower bound does not work.
            bounded.set_iterate_upper_bound(high)
            try:
                cursor = self._family.iter(bounded)
                step = cursor.prev if reverse else cursor.next
                if reverse:
                    cursor.seek_to_last()
                else:
                    cursor.seek(low)
                while cursor.valid() and len(items) < size and (key := cursor.key()) >= low:
                    items.append((key[start:] if start else key, cursor.value()))
                    step()
                cursor.status()  # a damaged file ends a scan silently otherwise
            except Exception as error:
                raise self._explain(error) from None
            finally:
                cursor = step = None  # type: ignore[assignment]
        return items

    def write(self, rows: Mapping[bytes, bytes | None], dropped: Sequence[Range] = ()) -> None:
        self._check_open()
        if self._prefix:
            self._grow_by(rows)  # first, since a write that raises must have written nothing
        self._database.write(self._store, self._prefix, rows, dropped)

    def _grow_by(self, rows: Mapping[bytes, bytes | None]) -> None:
        (count, size), added = self._measured(), _bytes_of(rows)
        if size + added + _ROW_BYTES * (count + len(rows)) > _MEASURE_AT_BYTES:
            present = dict(self.scan(b"", END_OF_KEYS))
            count, size = len(present), _bytes_of(present)
            if size + added + _ROW_BYTES * max(count, len(rows)) > LARGE_BYTES:
                with self._lock:
                    self._family = self._database.move_out(self._store, present)
                    self._get = self._family.get
                    self._prefix = b""  # last, since from here on `get` takes no lock
        self._small_size = max(count + len(rows) - 2 * countOf(rows.values(), None), 0), size + added

    def _measured(self) -> tuple[int, int]:
        if self._small_size is None:
            present = dict(self.scan(b"", END_OF_KEYS))
            self._small_size = len(present), _bytes_of(present)
        return self._small_size

    def estimate_rows(self) -> int:
        with self._lock:
            return self._measured()[0] if self._prefix else self._property("estimate-num-keys")

    def size_bytes(self) -> int:
        with self._lock:
            if self._prefix:
                return self._measured()[1]
            return self._property("total-sst-files-size") + self._property("cur-size-all-mem-tables")

    def properties(self) -> dict[str, int]:
        with self._lock:
            self._check_open()
            found = self._database.shared_properties(self._store)
            for name in () if self._prefix else _FAMILY_PROPERTIES:
                found[name] = found.get(name, 0) + self._property(name)
            return found

    def _property(self, name: str) -> int:
        self._check_open()
        return self._database.property(self._family, name)

    def close(self) -> None:
        """Its database does this, as it closes or removes the store."""
        with self._lock:
            self._closed = True
            self._get = self._check_open  # type: ignore[assignment]

    def _check_open(self, _key: bytes = b"") -> None:
        if self._closed:
            raise BackendError(f"store {self._store} in {self._database.path} is closed: its task has moved or stopped")

    def _explain(self, error: Exception) -> BackendError:
        if isinstance(error, BackendError):
            return error
        return self._database.explain(error, None if self._prefix else self._store)


def _prefix(store: str) -> bytes:
    return store.encode() + b"\x00"


def _bytes_of(rows: Mapping[bytes, bytes | None]) -> int:
    return sum(map(len, rows)) + sum(map(len, filter(None, rows.values())))
