"""When a versioned store is written to its changelog anew."""

from types import SimpleNamespace

from tailrace.coordination.offset_notes import Extent
from tailrace.engine.notes.changelogs import ChangelogKeeper
from tailrace.state.versioned import VersionedLayout

ROWS = 20_000


class UnderestimatedStore:
    """As RocksDB reports one from which much history has been pruned."""

    schema = SimpleNamespace(layout=VersionedLayout(1000))
    backend = SimpleNamespace(estimate_rows=lambda: 0)
    committed_time = 0
    position = 5 * ROWS

    def log_again(self, _low, _limit_bytes):
        self.position += ROWS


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
