"""Spares a folding aggregation a look at the disk for each key's first record in each window."""

from __future__ import annotations

from tailrace.state.cache import Row
from tailrace.state.keys import unpack_time
from tailrace.state.logged import LoggedStore
from tailrace.state.window import WindowLayout

_START_AT = -WindowLayout.suffix_bytes


class WindowRows:
    """All of the store's new rows must come through `load`.

    Then the cache has every row of a window that began after its last eviction, and a miss there means an empty row.
    """

    def __init__(self, store: LoggedStore) -> None:
        self._cache, self._evictions = store.cache, store.cache.evictions
        self._latest_start = self._whole_after = store.furthest

    def load(self, row_key: bytes) -> Row:
        """As `RowCache.load`."""
        cache, (start,) = self._cache, unpack_time(row_key, _START_AT)
        if cache.evictions != self._evictions:
            self._evictions, self._whole_after = cache.evictions, self._latest_start
        if start > self._latest_start:
            self._latest_start = start
        return cache.add_empty(row_key) if start > self._whole_after else cache.load(row_key)
