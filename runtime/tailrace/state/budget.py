"""One allowance of memory for all the stores of a worker, however many there are."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tailrace.state.rocks_memory import RocksMemory

MIB = 1 << 20


class MemoryBudget:
    """`cache_bytes` (decoded rows) and `uncommitted_bytes` (write buffers) default to shares of `total_bytes`."""

    def __init__(
        self, total_bytes: int = 256 * MIB, *, cache_bytes: int | None = None, uncommitted_bytes: int | None = None
    ) -> None:
        self.total_bytes = total_bytes
        self.cache_bytes = total_bytes * 35 // 100 if cache_bytes is None else cache_bytes
        self.uncommitted_bytes = total_bytes * 15 // 100 if uncommitted_bytes is None else uncommitted_bytes
        self.open_tasks = 0
        self.open_caches = 0

    @property
    def uncommitted_bytes_per_task(self) -> int:
        return self.uncommitted_bytes // max(self.open_tasks, 1)

    @property
    def bytes_per_cache(self) -> int:
        return self.cache_bytes // max(self.open_caches, 1)

    @cached_property
    def rocksdb(self) -> RocksMemory:
        from tailrace.state.rocks_memory import RocksMemory

        return RocksMemory(block_cache_bytes=self.total_bytes // 4, memtable_bytes=self.total_bytes // 4)
