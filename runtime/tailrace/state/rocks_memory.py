"""The memory that a worker's RocksDB databases share, and the options that keep them within it."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    WriteBufferManager,
)

KIB, MIB = 1 << 10, 1 << 20


class Tuning(NamedTuple):
    """Of one column family."""

    options: Options
    filter_bytes: int
    """What its memtable's Bloom filter takes, even while the memtable is empty."""


class RocksMemory:
    def __init__(self, block_cache_bytes: int, memtable_bytes: int) -> None:
        self._block_cache = Cache(block_cache_bytes)
        # A write holds the GIL, so a stall would freeze heartbeats and probes too.
        self._memtables = WriteBufferManager(memtable_bytes, False)
        self._memtable_bytes = memtable_bytes
        self._largest_memtable = max(MIB, min(16 * MIB, memtable_bytes // 4))
        self._filter_room = memtable_bytes // 4
        self._families: dict[Rdict, Tuning] = {}
        self._usage_seen = 0

    @property
    def used_bytes(self) -> int:
        return self._block_cache.get_usage() + self._memtables.get_usage()

    def resize_block_cache(self, size: int) -> None:
        self._block_cache.set_capacity(size)

    def tuning(self, *, is_shared: bool) -> Tuning:
        """For the family that a task's small stores share, or for one large store's."""
        size = min(2 * MIB, self._largest_memtable) if is_shared else self._largest_memtable
        options, filter_bytes = self._options(), size // (100 if is_shared else 50)
        options.set_write_buffer_size(size)
        # A memtable is charged a block at a time. With RocksDB's default of an eighth of its size, a few dozen that are
        # nearly empty would fill the budget, and every write would cause a flush.
        options.set_arena_block_size(8 * KIB if is_shared else 32 * KIB)
        if filter_bytes > self._filter_room:
            return Tuning(options, 0)
        options.set_memtable_whole_key_filtering(True)
        options.set_memtable_prefix_bloom_ratio(filter_bytes / size)
        return Tuning(options, filter_bytes)

    def add(self, family: Rdict, tuning: Tuning) -> None:
        self._families[family] = tuning
        self._filter_room -= tuning.filter_bytes

    def remove(self, family: Rdict) -> None:
        self._filter_room += self._families.pop(family).filter_bytes

    def make_room(self) -> None:
        """Flushes the largest memtables, once all of them together near their budget.

        At the budget, RocksDB would flush whichever database is being written, however little that holds.
        """
        usage, limit = self._memtables.get_usage(), self._memtable_bytes * 3 // 4
        if usage <= limit or abs(usage - self._usage_seen) < self._memtable_bytes // 32:
            return
        self._usage_seen = usage
        sizes = {
            family: family.property_int_value("rocksdb.cur-size-active-mem-table") or 0 for family in self._families
        }
        excess = sum(sizes.values()) - limit
        rows = {family: size - self._families[family].filter_bytes for family, size in sizes.items()}
        for family in sorted(rows, key=rows.__getitem__, reverse=True):
            if excess <= 0:
                break
            excess -= rows[family]
            with suppress(Exception):  # that database's next write meets the same error, and reports it
                family.flush(wait=False)

    def _options(self) -> Options:
        table = BlockBasedOptions()
        table.set_block_cache(self._block_cache)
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
        options.set_write_buffer_manager(self._memtables)
        options.set_max_write_buffer_number(4)
        # A file's whole filter is in memory while the file is written, and again as it is opened, outside the cache.
        # For small rows it is a third of the file or more, so files of the default 64 MiB would break a small budget.
        options.set_target_file_size_base(max(2 * MIB, min(64 * MIB, self._memtable_bytes // 2)))
        options.set_allow_concurrent_memtable_write(False)
        options.set_compression_type(DBCompressionType.lz4())
        # A family that is seldom written would otherwise keep every log since, and all would be read after a crash.
        options.set_max_total_wal_size(3 * self._largest_memtable)
        options.set_avoid_unnecessary_blocking_io(True)  # a dropped family's files are deleted in the background
        options.set_max_open_files(1024)
        # What follows is paid once for each task, so the defaults are too generous.
        options.set_table_cache_num_shard_bits(2)
        options.set_max_file_opening_threads(1)
        options.set_writable_file_max_buffer_size(64 * KIB)
        options.set_manifest_preallocation_size(64 * KIB)
        options.set_keep_log_file_num(2)
        options.set_max_log_file_size(MIB)
        return options
