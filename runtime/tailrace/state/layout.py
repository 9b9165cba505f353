"""How a kind of store lays its changelog records out as local rows.

A store is a function of its changelog: live writes and restoration both go through `Layout.apply`, so they cannot
disagree, and restoration never decodes a user's bytes. A row's value is its record's timestamp, then its value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, TypeAlias

from tailrace.records import Headers
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.codec import Codec
from tailrace.state.backend import Backend, Range
from tailrace.state.browsing import Entry, Selection, least, scan_under
from tailrace.state.keys import END_OF_ROWS, ROWS, TIME_BYTES, after, pack_time, time_at
from tailrace.state.rows import LocalRows, Rows
from tailrace.state.writer import RowWriter

ChangelogRecord: TypeAlias = tuple[bytes, bytes | None, int]
"""Its key, value and timestamp."""

EXACT_COUNT_LIMIT = 20_000


class Layout:
    """Rows by key. Subclasses change the key, keep the store's time, or add an index of when each row is due."""

    kind: ClassVar[str]
    """What the upgrade check and queries call this: key_value, window, session, versioned, ..."""
    changelog_headers: ClassVar[Headers | None] = None
    folds_by_key: ClassVar[bool] = True
    """Whether the last write of a key in a transaction makes the earlier ones needless."""
    local_rows_per_entry = 1
    shortest_key: ClassVar[int] = 0
    """The bytes that it puts around a user's key. It would misread a changelog key that has fewer."""
    is_browsable: ClassVar[bool] = False
    """Whether its rows mean something to a reader outside its step."""
    may_be_global: ClassVar[bool] = False
    keeps_time: ClassVar[bool] = True
    """Whether its step goes by the task's clocks."""
    has_own_time: ClassVar[bool] = False
    """Whether its rows expire by the time of the latest among them."""
    is_read_soon: ClassVar[bool] = False
    """Whether its step reads rows, with no cache of its own, mostly within a few commits of writing them."""
    cleanup_policy: ClassVar[str] = "compact"
    """Its changelog's. With `delete` in it, the task trims the changelog, and the broker's retention is off."""

    @property
    def signature(self) -> str:
        """Changes when rows on disk would be misread, which has the store rebuilt from its changelog."""
        return self.kind

    @property
    def shape(self) -> str:
        """Changes when the changelog would be misread."""
        return self.kind

    def changelog_config(self) -> dict[str, str]:
        """A broker's retention goes by the wall clock, and would delete rows that the store still holds."""
        unlimited = {"retention.ms": "-1", "retention.bytes": "-1"} if self.is_trimmed else {}
        return {"cleanup.policy": self.cleanup_policy, **unlimited}

    @property
    def is_trimmed(self) -> bool:
        return "delete" in self.cleanup_policy

    def view(self, rows: Rows) -> Any:
        """The typed store that processors and queries see, or `None` for one that is only for its step."""
        return None

    def changelog_key_serde(self, key: Serde[Any]) -> Serde[Any]:
        """How to show the changelog's keys, given the store's key serde. By default, as they are."""
        return Bytes

    def decode_changelog(self, keys: Codec, values: Codec, key: bytes, value: bytes | None) -> tuple[object, object]:
        return self.changelog_key_serde(keys.serde).deserialize(key), values.decode(value)

    def row_key(self, key: bytes) -> bytes:
        return ROWS + key

    def apply(self, writer: RowWriter, key: bytes, value: bytes | None, timestamp: int) -> None:
        writer.writes[ROWS + key] = None if value is None else pack_time(timestamp) + value

    def apply_all(self, writer: RowWriter, changes: Iterable[ChangelogRecord]) -> None:
        apply = self.apply
        for key, value, timestamp in changes:
            apply(writer, key, value, timestamp)

    def export(self, rows: LocalRows, low: bytes) -> Iterator[tuple[bytes, Sequence[ChangelogRecord]]]:
        """The local keys from `low` on, each with the changelog records that would put its row back."""
        for row_key, row in rows.scan(max(low, ROWS), END_OF_ROWS):
            yield row_key, [(self.changelog_key(row_key), row[TIME_BYTES:], time_at(row))]

    def browse(
        self, rows: Rows, selection: Selection, start: bytes, end: bytes | None, reverse: bool
    ) -> Iterator[Entry]:
        """The selected entries whose position is in [start, end)."""
        low, high = max(selection.low, start), least(selection.high, end)
        if high == after(low):  # a lookup can use the Bloom filters
            row = rows.row(ROWS + low)
            found = iter(() if row is None else [(low, row)])
        else:
            found = scan_under(rows, ROWS, low, high, reverse)
        return (Entry(key, key, row[TIME_BYTES:], time_at(row)) for key, row in found)

    def count(self, rows: LocalRows, backend: Backend, *, has_origins: bool = False) -> int:
        """Exact up to `EXACT_COUNT_LIMIT`, and the backend's estimate beyond, where each row's origin is one more."""
        time = rows.time
        found = list(islice(rows.scan(*self.live_rows(time)), EXACT_COUNT_LIMIT + 1))
        live = sum(self.is_live(key, row, time) for key, row in found)
        if len(found) <= EXACT_COUNT_LIMIT:
            return live
        return max(live, backend.estimate_rows() // (self.local_rows_per_entry + has_origins))

    def changelog_key(self, row_key: bytes) -> bytes:
        """The reverse of `row_key`."""
        return row_key[len(ROWS) :]

    def live_rows(self, time: int) -> Range:
        """The rows that have not expired when the store's time is `time`, give or take a segment."""
        return ROWS, END_OF_ROWS

    def is_live(self, row_key: bytes, row: bytes, time: int) -> bool:
        """Whether a row within `live_rows` counts as one of the store's entries."""
        return True

    def expired(self, before: int, now: int) -> Sequence[Range]:
        """What can be dropped because the store's time has moved from `before` to `now`."""
        return ()


class QueueLayout(Layout):
    """Rows by key, and an index that orders them by when each is due."""

    local_rows_per_entry = 2

    def due(self, key: bytes, value: bytes, timestamp: int) -> int:
        raise NotImplementedError

    def lane(self, value: bytes) -> int:
        """Which of the store's indexes a row belongs in."""
        return 0

    def apply(self, writer: RowWriter, key: bytes, value: bytes | None, timestamp: int) -> None:
        old = writer.row(ROWS + key)
        if old is not None:
            old_value = old[TIME_BYTES:]
            writer.indexes[self.lane(old_value)].remove(self.due(key, old_value, time_at(old)), key)
        super().apply(writer, key, value, timestamp)
        if value is not None:
            writer.indexes[self.lane(value)].add(self.due(key, value, timestamp), key)
