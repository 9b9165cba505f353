"""Puts a task's notes on the offsets that it commits."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from tailrace.coordination.offset_notes import Notes, Ordering, Parked, Replayed, notes_of, tag, with_notes
from tailrace.engine.notes.changelogs import ChangelogKeeper
from tailrace.engine.notes.tables import TableAccount, Tombstone
from tailrace.ports import Committed
from tailrace.state import Checkpoint, LoggedStore

Offsets: TypeAlias = Mapping[str, tuple[int, str]]
"""By topic: the next offset to process, and the metadata that is committed with it."""


@dataclass(frozen=True)
class Fill:
    """New stores are being given a table's rows up to its committed offset, which meanwhile stays as it is."""

    committed: Committed
    start: int
    stores: Collection[str]
    """Their changelogs."""


@dataclass
class NoteWriter:
    topic_ids: Mapping[str, str]
    keepers: Mapping[str, ChangelogKeeper]
    """By changelog."""
    row_stores: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By input, the changelogs of the stores that hold its rows."""
    tables: Mapping[str, TableAccount] = field(default_factory=dict)
    fills: Mapping[str, Fill] = field(default_factory=dict)
    replayed: dict[str, Replayed] = field(default_factory=dict)
    """By input, as last committed."""

    @property
    def has_work(self) -> bool:
        return any(keeper.has_work for keeper in self.keepers.values())

    def missed(self, offset_of: Callable[[str], int]) -> Iterator[tuple[str, list[Tombstone]]]:
        """What the task must be given before it reads on from its last commit."""
        for topic, table in self.tables.items():
            if unapplied := table.unapplied(offset_of(topic)):
                yield topic, [tombstone for tombstone in unapplied if not tombstone.is_applied]

    def real_offset(self, topic: str, position: int) -> int:
        """A task that stands at a missed tombstone is at no real offset, and commits that of the record after it."""
        table = self.tables.get(topic)
        return max(position, table.missed_before if table is not None and table.missed else 0)

    def prepare(
        self,
        offsets: Offsets,
        orderings: Mapping[str, Ordering],
        parked: Mapping[str, Parked],
        replayed: Mapping[str, Replayed],
    ) -> dict[str, Committed]:
        """Call when the task has flushed. It may add to the transaction."""
        extents = {self._tag(changelog): keeper.prepare() for changelog, keeper in self.keepers.items()}
        noted = {}
        for topic, (offset, metadata) in offsets.items():
            filled: dict[int, int | None] = dict.fromkeys(map(self._tag, self.row_stores.get(topic, ())))
            caught_up_at, doubt, inherited, ordering = None, None, False, orderings.get(topic)
            if (fill := self.fills.get(topic)) is not None:
                filled |= dict.fromkeys(
                    map(self._tag, fill.stores), None if offset >= fill.committed.offset else offset
                )
                offset, metadata = fill.committed
                if (before := notes_of(fill.committed)) is not None:
                    caught_up_at, doubt, inherited = before.caught_up_at, before.doubt, before.inherited
                    ordering = before.ordering
            elif (table := self.tables.get(topic)) is not None:
                caught_up_at, doubt, inherited = table.caught_up_at, table.doubt, table.inherited
                if table.unapplied(offset):  # so that whoever runs the task next scans all the keys again
                    caught_up_at, doubt = 0, (0, offset)
            notes = Notes(
                offset,
                self._tag(topic),
                extents,
                filled,
                caught_up_at,
                doubt,
                inherited=inherited,
                ordering=ordering,
                parked=parked.get(topic),
                replayed=replayed.get(topic, self.replayed.get(topic)),
            )
            noted[topic] = Committed(offset, with_notes(metadata, notes))
        return noted

    def finish(self, committed: Mapping[str, Committed]) -> None:
        """Call when the stores have committed."""
        for keeper in self.keepers.values():
            keeper.finish()
        for topic, table in self.tables.items():
            table.missed = table.unapplied(committed[topic].offset)
        stores = [keeper.store for keeper in self.keepers.values()]
        if not self.fills and (home := checkpoint_home(stores)) is not None:
            metadata = {topic: each.metadata for topic, each in committed.items()}
            home.checkpoint = Checkpoint(metadata, sum(store.written_to for store in stores))
            home.save()

    def _tag(self, topic: str) -> int:
        return tag(self.topic_ids[topic])


def latest_checkpoint(stores: Collection[LoggedStore]) -> Checkpoint | None:
    """None unless the task last ran on these stores."""
    logged = [store for store in stores if store.schema.changelog is not None]
    saved = None if (home := checkpoint_home(logged)) is None else home.checkpoint
    return saved if saved is not None and saved.written_to == sum(store.written_to for store in logged) else None


def checkpoint_home(logged: Collection[LoggedStore]) -> LoggedStore | None:
    """The store that keeps a copy of the task's clocks, if any of them goes by those."""
    return next((store for store in logged if store.schema.layout.keeps_time), None)
