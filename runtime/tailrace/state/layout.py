"""How a kind of store lays its changelog records out as local rows.

A store is a function of its changelog: live writes and restoration both go through `Layout.apply`, so they cannot
disagree, and restoration never decodes a user's bytes. A row's value is its record's timestamp, then its value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from tailrace.records import Headers
from tailrace.serdes.base import Serde
from tailrace.serdes.builtin import Bytes
from tailrace.state.backend import Range
from tailrace.state.keys import END_OF_ROWS, ROWS, TIME_BYTES, pack_time, time_at

if TYPE_CHECKING:
    from tailrace.state.logged import LoggedStore
    from tailrace.state.rows import Rows
    from tailrace.state.schema import StoreSchema

ChangelogRecord: TypeAlias = tuple[bytes, bytes | None, int]
"""Its key, value and timestamp."""


class Layout:
    """Rows by key. Subclasses change the key, keep the store's time, or add an index of when each row is due."""

    kind: ClassVar[str]
    """What the upgrade check and queries call this: key_value, window, session, versioned, ..."""
    changelog_headers: ClassVar[Headers | None] = None
    folds_by_key: ClassVar[bool] = True
    """Whether the last write of a key in a transaction makes the earlier ones needless."""
    local_rows_per_entry = 1
    may_be_global: ClassVar[bool] = False
    keeps_time: ClassVar[bool] = True
    """Whether its step goes by the task's clocks."""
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

    def decode_changelog(self, schema: StoreSchema, key: bytes, value: bytes | None) -> tuple[object, object]:
        return self.changelog_key_serde(schema.keys.serde).deserialize(key), schema.values.decode(value)

    def row_key(self, key: bytes) -> bytes:
        return ROWS + key

    def apply(self, store: LoggedStore, key: bytes, value: bytes | None, timestamp: int) -> None:
        store.buffer.writes[ROWS + key] = None if value is None else pack_time(timestamp) + value

    def apply_all(self, store: LoggedStore, changes: Iterable[ChangelogRecord]) -> None:
        apply = self.apply
        for key, value, timestamp in changes:
            apply(store, key, value, timestamp)

    def records(self, store: LoggedStore, low: bytes) -> Iterator[tuple[bytes, Sequence[ChangelogRecord]]]:
        """The local keys from `low` on, each with the changelog records that would put its row back."""
        for row_key, row in store.scan(max(low, ROWS), END_OF_ROWS):
            yield row_key, [(self.changelog_key(row_key), row[TIME_BYTES:], time_at(row))]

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

    def apply(self, store: LoggedStore, key: bytes, value: bytes | None, timestamp: int) -> None:
        old = store.buffer.get(ROWS + key)
        if old is not None:
            old_value = old[TIME_BYTES:]
            store.indexes[self.lane(old_value)].remove(self.due(key, old_value, time_at(old)), key)
        super().apply(store, key, value, timestamp)
        if value is not None:
            store.indexes[self.lane(value)].add(self.due(key, value, timestamp), key)
