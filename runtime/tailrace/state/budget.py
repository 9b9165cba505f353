"""One allowance of memory for all the stores of a worker, however many there are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tailrace.state.rocks_memory import RocksMemory

MIB = 1 << 20
_ROW_CACHE_PERCENT, _BLOCK_CACHE_PERCENT = 35, 25


class Cache(Protocol):
    @property
    def held_bytes(self) -> int: ...


class MemoryBudget:
    """`cache_bytes` (decoded rows) and `uncommitted_bytes` (write buffers) default to shares of `total_bytes`."""

    def __init__(
        self, total_bytes: int = 256 * MIB, *, cache_bytes: int | None = None, uncommitted_bytes: int | None = None
    ) -> None:
        self.total_bytes = total_bytes
        self.uncommitted_bytes = total_bytes * 15 // 100 if uncommitted_bytes is None else uncommitted_bytes
        self.open_tasks = 0
        self.caches: set[Cache] = set()
        """Those that are in use."""
        self._stated_cache_bytes = cache_bytes
        self._rocksdb: RocksMemory | None = None
        self.set_aside(0)

    def set_aside(self, size: int) -> None:
        """Has the caches give way to what the tasks take merely by being open, by up to half of the total."""
        lost = min(size, self.total_bytes // 2) // (_ROW_CACHE_PERCENT + _BLOCK_CACHE_PERCENT)
        row_cache_bytes = self.total_bytes * _ROW_CACHE_PERCENT // 100 - lost * _ROW_CACHE_PERCENT
        self.cache_bytes = row_cache_bytes if self._stated_cache_bytes is None else self._stated_cache_bytes
        self._block_cache_bytes = self.total_bytes * _BLOCK_CACHE_PERCENT // 100 - lost * _BLOCK_CACHE_PERCENT
        if self._rocksdb is not None:
            self._rocksdb.resize_block_cache(self._block_cache_bytes)

    @property
    def uncommitted_bytes_per_task(self) -> int:
        return self.uncommitted_bytes // max(self.open_tasks, 1)

    @property
    def bytes_per_cache(self) -> int:
        return self.cache_bytes // max(len(self.caches), 1)

    @property
    def rocksdb(self) -> RocksMemory:
        if self._rocksdb is None:
            from tailrace.state.rocks_memory import RocksMemory

            self._rocksdb = RocksMemory(self._block_cache_bytes, memtable_bytes=self.total_bytes // 4)
        return self._rocksdb

    @property
    def cached_bytes(self) -> int:
        return sum(cache.held_bytes for cache in self.caches)

    @property
    def rocksdb_bytes(self) -> int:
        return 0 if self._rocksdb is None else self._rocksdb.used_bytes
