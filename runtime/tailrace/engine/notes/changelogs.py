"""Keeps a running task's changelog whole, and no longer than its store needs.

A store whose rows expire marks its changelog now and then with its own time. Once that time has expired, so has all
that lies before the mark. A changelog that has lost anything else is repaired by logging every row again, a piece with
each commit, and so is a versioned one that has grown far beyond its store.
"""

from typing import NamedTuple

from tailrace.coordination.offset_notes import Extent
from tailrace.state import LoggedStore
from tailrace.state.segments import SegmentedLayout
from tailrace.times import UNKNOWN

_PIECE_BYTES = 4 << 20
_LEAST_GROWTH = 10_000  # offsets
_GROWTH_PER_ROW = 3


class _Rewrite(NamedTuple):
    began_at: int
    next_key: bytes = b""


class ChangelogKeeper:
    def __init__(self, store: LoggedStore, extent: Extent, start: int, extra_retention_ms: int) -> None:
        self.store = store
        self.extent = extent
        """As last committed, so the changelog may be trimmed by it."""
        self._extra_retention_ms = extra_retention_ms
        self._start = start
        self._rewrite: _Rewrite | None = None
        self._rewritten_length = 0
        self._prepared: tuple[Extent, _Rewrite | None] = extent, None
        self.look(start)

    @property
    def is_whole(self) -> bool:
        return self._start <= self.extent.whole_from

    @property
    def has_work(self) -> bool:
        return self._rewrite is not None

    def look(self, start: int) -> None:
        """Call between commits, with the changelog's first offset as lately seen."""
        self._start = max(start, self._start)
        if self._rewrite is not None and self._start <= self._rewrite.began_at:
            return
        if not self.is_whole or self._has_outgrown_its_store():
            self._rewrite = _Rewrite(max(self.store.position or 0, self._start))

    def prepare(self) -> Extent:
        """What holds once the open transaction commits. Call when the task has flushed."""
        extent, rewrite = self._aged(), self._rewrite
        if rewrite is not None:
            if (rest := self.store.log_again(rewrite.next_key, _PIECE_BYTES)) is not None:
                rewrite = _Rewrite(rewrite.began_at, rest)
            else:
                whole_from = max(rewrite.began_at, extent.whole_from)
                extent, rewrite = Extent(whole_from, tuple(m for m in extent.expiring if m[0] > whole_from)), None
        self._prepared = extent, rewrite
        return extent

    def finish(self) -> None:
        was_rewriting = self.has_work
        self.extent, self._rewrite = self._prepared
        if was_rewriting and not self.has_work:
            self._rewritten_length = self._length

    @property
    def _length(self) -> int:
        return (self.store.position or 0) - self.extent.whole_from

    def _aged(self) -> Extent:
        layout, time, position = self.store.schema.layout, self.store.committed_time, self.store.position or 0
        if not isinstance(layout, SegmentedLayout) or time == UNKNOWN:
            return self.extent
        kept = layout.kept_ms + self._extra_retention_ms
        expired = [offset for offset, then in self.extent.expiring if then < time - kept]
        whole_from, marks = max([self.extent.whole_from, *expired]), self.extent.expiring[len(expired) :]
        furthest = self.store.committed.furthest
        if position > whole_from and (not marks or furthest > marks[-1][1] + kept // 2):
            marks += ((position, furthest),)
        return Extent(whole_from, marks)

    def _has_outgrown_its_store(self) -> bool:
        layout, length = self.store.schema.layout, self._length
        # A row that is dated ahead keeps every later mark from expiring.
        is_trimmed_by_time = isinstance(layout, SegmentedLayout) and not self.store.is_time_held
        if not layout.is_trimmed or is_trimmed_by_time or length <= _LEAST_GROWTH:
            return False
        # After many deletes RocksDB's estimate can be 0, and alone it would have the store written again without end.
        return length > max(_GROWTH_PER_ROW * self.store.backend.estimate_rows(), 2 * self._rewritten_length)
