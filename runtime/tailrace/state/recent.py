"""A write buffer that also remembers the rows of its last few commits.

It is for a store whose rows are mostly read soon after they are written, as a join's are when their partners come.
RocksDB takes many times as long over such a read as a dict does.
"""

from __future__ import annotations

from tailrace.state.backend import Backend
from tailrace.state.budget import MIB, MemoryBudget
from tailrace.state.buffer import WriteBuffer

_MOST_BYTES = 8 * MIB


class RememberingBuffer(WriteBuffer):
    """It counts as one of the worker's caches, and like them keeps its rows in two generations."""

    def __init__(self, backend: Backend, budget: MemoryBudget) -> None:
        super().__init__(backend)
        self._budget = budget
        self._young: dict[bytes, bytes | None] = {}
        self._old: dict[bytes, bytes | None] = {}
        self._young_bytes = self._old_bytes = 0

    @property
    def held_bytes(self) -> int:
        return self._young_bytes + self._old_bytes

    def get(self, key: bytes) -> bytes | None:
        if key in self.writes:
            return self.writes[key]
        if key in self._young:
            return self._young[key]
        return self._old[key] if key in self._old else self.backend.get(key)

    def remember(self, size: int) -> None:
        self._budget.caches.add(self)
        generation_bytes = min(self._budget.bytes_per_cache, _MOST_BYTES) // 2
        if size > generation_bytes:
            self.forget()  # or the earlier versions of these rows would be found
            return
        if self._young_bytes + size > generation_bytes:
            self._old, self._old_bytes, self._young, self._young_bytes = self._young, self._young_bytes, {}, 0
        self._young |= self.writes
        self._young_bytes += size

    def forget(self) -> None:
        self._young, self._old, self._young_bytes, self._old_bytes = {}, {}, 0, 0
        self._budget.caches.discard(self)
