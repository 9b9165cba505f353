"""The RocksDB backend: one database for one task's share of one store.

The write-ahead log is on and never synced. A killed process loses nothing; a lost machine loses a suffix of
whole batches, and as each batch holds its changelog position, restoration reads them again.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rocksdict import (
    AccessType,
    BlockBasedIndexType,
    BlockBasedOptions,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
)

from tailrace.state.backend import BackendError, CorruptStoreError, DiskFullError, Item, Range, first, paged
from tailrace.state.budget import MIB, MemoryBudget

_PROPERTIES = (
    "cur-size-all-mem-tables",
    "total-sst-files-size",
    "block-cache-usage",
    "estimate-table-readers-mem",
    "estimate-pending-compaction-bytes",
    "num-running-compactions",
    "is-write-stopped",
    "background-errors",
)


class RocksBackend:
    def __init__(self, path: Path, budget: MemoryBudget, *, read_only: bool = False) -> None:
        self._path = path
        self._lock = threading.Lock()  # close() frees RocksDB's own lock only if no iterator is open
        self._closed = False
        options = _options(budget)
        access = AccessType.read_only(False) if read_only else AccessType.read_write()
        try:
            # Without `column_families`, rocksdict takes the options from its saved file and ignores the shared cache.
            self._db = Rdict(str(path), options, {"default": options}, access)
        except Exception as error:
            raise self._explain(error) from None
        self._get = self._db.get

    def get(self, key: bytes, /) -> bytes | None:
        try:
            value: bytes | None = self._get(key)
        except Exception as error:
            raise self._explain(error) from None
        return value

    def scan(self, low: bytes, high: bytes, reverse: bool = False) -> Iterator[Item]:
        return paged(self._page, first, (low, high), reverse)

    def _page(self, low: bytes, high: bytes, reverse: bool, size: int) -> list[Item]:
        bounded = ReadOptions()
        # rocksdict keeps a bare pointer to `high`, which outlives the cursor here. Its lower bound does not work.
        bounded.set_iterate_upper_bound(high)
        items: list[Item] = []
        with self._lock:
            try:
                cursor = self._db.iter(bounded)
                step = cursor.prev if reverse else cursor.next
                if reverse:
                    cursor.seek_to_last()
                else:
                    cursor.seek(low)
                while cursor.valid() and len(items) < size and (key := cursor.key()) >= low:
                    items.append((key, cursor.value()))
                    step()
                cursor.status()  # a damaged file ends a scan silently otherwise
            except Exception as error:
                raise self._explain(error) from None
            finally:
                cursor = step = None  # type: ignore[assignment]
        return items

    def write(self, rows: Mapping[bytes, bytes | None], dropped: Sequence[Range] = ()) -> None:
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key in sorted(rows):  # the memtable takes sorted keys about twice as fast
            value = rows[key]
            if value is None:
                delete(key)
            else:
                put(key, value)
        for low, high in dropped:
            batch.delete_range(low, high)
        try:
            self._db.write(batch)
        except Exception as error:
            raise self._explain(error) from None

    def estimate_rows(self) -> int:
        return self._property("estimate-num-keys")

    def size_bytes(self) -> int:
        return self._property("total-sst-files-size") + self._property("cur-size-all-mem-tables")

    def properties(self) -> dict[str, int]:
        return {name: self._property(name) for name in _PROPERTIES}

    def _property(self, name: str) -> int:
        with self._lock:
            try:
                return self._db.property_int_value(f"rocksdb.{name}") or 0
            except Exception as error:
                raise self._explain(error) from None

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            try:
                self._db.close()
            except Exception:
                # Only the last flush can fail, on a full or read-only disk, and the write-ahead log has its rows.
                return

    def _explain(self, error: Exception) -> BackendError:
        if self._closed:
            return BackendError(f"the store at {self._path} is closed: its task has moved or stopped")
        if "No space left" in str(error):
            return DiskFullError(f"the disk that holds {self._path} is full: give it more room")
        if "Corruption" in str(error) or "No such file" in str(error):
            return CorruptStoreError(f"the store at {self._path} is damaged: {error}")
        return BackendError(f"the store at {self._path} cannot be used: {error}")


def _options(budget: MemoryBudget) -> Options:
    table = BlockBasedOptions()
    table.set_block_cache(budget.block_cache)
    table.set_bloom_filter(10, False)
    # Indexes and filters grow with the state, so they count against the cache, in pieces small enough to evict.
    table.set_cache_index_and_filter_blocks(True)
    table.set_index_type(BlockBasedIndexType.two_level_index_search())
    table.set_partition_filters(True)
    table.set_pin_top_level_index_and_filter(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)

    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_manager(budget.memtables)
    options.set_write_buffer_size(max(MIB, min(16 * MIB, budget.memtable_bytes // 4)))
    options.set_max_write_buffer_number(4)
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_allow_concurrent_memtable_write(False)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_max_open_files(512)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(MIB)
    return options
