"""When a store that time does not trim is written to its changelog anew."""

from types import SimpleNamespace

from tailrace.coordination.offset_notes import Extent
from tailrace.engine.notes.changelogs import ChangelogKeeper
from tailrace.state.versioned import VersionedLayout
from tailrace.state.window import WindowLayout

ROWS = 20_000


class UnderestimatedStore:
    """As RocksDB reports one from which much history has been pruned."""

    schema = SimpleNamespace(layout=VersionedLayout(1000))
    backend = SimpleNamespace(estimate_rows=lambda: 0)
    committed_time = 0
    position = 5 * ROWS

    def log_again(self, _low, _limit_bytes):
        self.position += ROWS


def test_a_row_that_is_dated_ahead_is_not_trimmed_away_and_does_not_let_the_changelog_grow_for_ever():
    store = UnderestimatedStore()
    store.schema, store.committed = SimpleNamespace(layout=WindowLayout(10, 10)), SimpleNamespace(furthest=10**12)
    store.position, store.is_time_held = 5, True
    keeper = ChangelogKeeper(store, Extent(), 0, 0)
    for store.committed_time in (0, 1_000_000):
        assert keeper.prepare().whole_from == 0
        keeper.finish()

    store.position = ROWS
    keeper.look(0)
    assert keeper.prepare().whole_from == ROWS


def test_a_store_is_not_written_anew_again_until_its_changelog_has_grown():
    store = UnderestimatedStore()
    keeper = ChangelogKeeper(store, Extent(), 0, 0)
    assert keeper.prepare() == Extent(5 * ROWS)
    keeper.finish()

    keeper.look(0)
    assert not keeper.has_work
    store.position += 2 * ROWS
    keeper.look(0)
    assert keeper.has_work
