"""A write that the disk refuses costs a second reading of the changelog, and never a row."""

from contextlib import contextmanager

import pytest

from tailrace.state import DiskFullError
from tailrace.state.header import read_header
from tests.harness.layouts import SCHEMAS, changelogs, opened, restore, rows_of


@contextmanager
def full_disk(store):
    def refuse(*_batch):
        raise DiskFullError("no room")

    with pytest.MonkeyPatch.context() as patch, pytest.raises(DiskFullError):
        patch.setattr(store.backend, "write", refuse)
        yield


def commit(store, changelog):
    """Writes what lies beyond the store's position as a task would, after one attempt that is aborted."""
    for is_aborted in (True, False):
        store.attach(lambda _changes: None, fold=True, largest_record=10**6)
        for change in changelog[store.position or 0 :]:
            store.put(*change)
        store.flush()
        store.note_logged(len(changelog) - 1)
        if is_aborted:
            store.detach()
    try:
        store.commit()
    finally:
        store.detach()


@pytest.mark.slow
@pytest.mark.parametrize("write", [commit, restore])
@pytest.mark.parametrize("name", SCHEMAS)
def test_a_position_is_never_saved_without_its_rows(name, write, tmp_path):
    schema = SCHEMAS[name]
    for partition, changelog in enumerate(changelogs()[name]):
        path = tmp_path / str(partition)
        with opened(schema, path) as store:
            write(store, changelog[:1])
            before = rows_of(store)
            with full_disk(store):
                write(store, changelog)
            store.save()
            saved = read_header(store.backend, name, path, schema.layout.signature)
            assert (saved.positions, saved.written_to, rows_of(store)) == ({0: 1}, 1, before)

            restore(store, changelog)
            with opened(schema, tmp_path / f"whole-{partition}") as whole:
                restore(whole, changelog)
                assert rows_of(store) == rows_of(whole) != before


def test_a_count_is_whole_after_a_restart(tmp_path):
    changelog = [(b"a", count.to_bytes(8), count) for count in range(1, 12)]
    with opened(SCHEMAS["counts"], tmp_path) as store:
        commit(store, changelog[:3])
        with full_disk(store):
            commit(store, changelog)
        store.save()

    with opened(SCHEMAS["counts"], tmp_path) as store:
        restore(store, changelog)
        assert store.reader().get("a") == 11
