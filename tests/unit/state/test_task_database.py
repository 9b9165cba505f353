"""A task's stores share one database, in which a small one is cheap and a large one has files of its own."""

import random
import threading
from contextlib import ExitStack, closing

import psutil
import pytest

from tailrace import StateError, stores
from tailrace.state import CorruptStoreError, DiskFullError, MemoryBudget, TaskState
from tailrace.state.budget import MIB
from tailrace.state.rocks import LARGE_BYTES, RocksDatabase
from tailrace.state.task_disk import DATABASE
from tailrace.topology import Blueprint, Topology
from tests.unit.state.test_contract import Unused


def schemas(*names, unlogged=()):
    specs = [stores.key_value(name, key=bytes, value=bytes, changelog=name not in unlogged) for name in names]
    topology = Topology().add_source("in", "in").add_processor("p", Unused, ["in"], specs)
    return Blueprint(topology, "app").subtopologies[0].stores


def opened(directory, *names, unlogged=(), budget=None):
    return closing(TaskState(directory, schemas(*names, unlogged=unlogged), budget or MemoryBudget()))


def commit(state, **rows_by_store):
    for name, rows in rows_by_store.items():
        store = state.stores[name]
        for key, value in rows.items():
            store.put(key, value, 0)
        store.note_logged((store.position or 0) + len(rows) - 1)
    state.commit()


def contents(state):
    return {name: dict(store.reader().all()) for name, store in state.stores.items()}


def flushes(directory):
    return sum(log.read_text().count('"flush_started"') for log in directory.rglob("LOG*"))


def noise(size, count=100, seed=0):
    rng = random.Random(seed)
    return {b"%d-%d" % (seed, number): rng.randbytes(size // count) for number in range(count)}


SMALL, LARGE = {b"k": b"v"}, noise(5 * LARGE_BYTES)


def test_more_small_stores_open_no_more_files(tmp_path):
    def files_of(count):
        names, before = [f"s{number}" for number in range(count)], psutil.Process().num_fds()
        for _ in range(2):
            with opened(tmp_path / str(count), *names) as state:
                commit(state, **dict.fromkeys(names, SMALL))
                held = psutil.Process().num_fds() - before
        assert psutil.Process().num_fds() == before
        return held

    assert files_of(30) == files_of(1) <= 8


@pytest.mark.slow
def test_a_trickle_into_many_stores_flushes_nothing(tmp_path):
    names, budget = [f"s{number}" for number in range(8)], MemoryBudget(64 * MIB)
    with ExitStack() as tasks:
        states = [tasks.enter_context(opened(tmp_path / str(task), *names, budget=budget)) for task in range(16)]
        for turn in range(100):
            for state in states:
                commit(state, **{name: {b"%d" % (turn % 10): b"v"} for name in names})
        assert flushes(tmp_path) == 0


@pytest.mark.slow
def test_idle_tasks_that_fill_the_memtables_do_not_make_a_busy_one_flush(tmp_path):
    budget = MemoryBudget(64 * MIB)
    with ExitStack() as tasks:
        busy, *idle = (tasks.enter_context(opened(tmp_path / str(task), "s", budget=budget)) for task in range(7))
        for state in idle:
            commit(state, s=LARGE)
        for _ in range(200):
            commit(busy, s=SMALL)
    assert flushes(tmp_path / "0") == 1  # as it closed


def test_a_commit_that_the_disk_refuses_leaves_every_store_where_it_was(tmp_path, monkeypatch):
    def refuse(*_):
        raise DiskFullError("no room")

    with opened(tmp_path, "small", "large", "last") as state:
        commit(state, small=SMALL, large=LARGE, last=SMALL)
        monkeypatch.setattr(state.stores["last"].backend, "write", refuse)
        with pytest.raises(DiskFullError):
            commit(state, **{name: {b"lost": b"v"} for name in state.stores})
        assert [store.position for store in state.stores.values()] == [1, 100, 1]
    with opened(tmp_path, "small", "large", "last") as state:
        assert contents(state) == {"small": SMALL, "large": LARGE, "last": SMALL}
        assert [store.position for store in state.stores.values()] == [1, 100, 1]


@pytest.mark.parametrize("wiped", ["small", "large"])
def test_a_store_is_wiped_alone_and_one_that_the_topology_leaves_out_is_kept(tmp_path, wiped):
    rows = {"small": SMALL, "large": LARGE, "left-out": SMALL, "large-left-out": LARGE}
    with opened(tmp_path, *rows) as state:
        commit(state, **rows)
    with opened(tmp_path, "small", "large") as state:
        state.stores[wiped].wipe()
        commit(state, **{wiped: {b"new": b"v"}})
    with opened(tmp_path, *rows) as state:
        assert contents(state) == rows | {wiped: {b"new": b"v"}}
    assert sum(file.stat().st_size > LARGE_BYTES for file in tmp_path.rglob("*.sst")) == (1 if wiped == "large" else 2)


@pytest.mark.slow
def test_a_reader_misses_nothing_while_a_store_moves_to_its_own_files(tmp_path):
    found, is_done = set(), threading.Event()

    def read(reader):
        while not is_done.is_set():
            found.add(reader.get(b"k"))

    for attempt in range(5):
        with opened(tmp_path / str(attempt), "s") as state:
            commit(state, s=SMALL)
            thread = threading.Thread(target=read, args=[state.stores["s"].reader()])
            is_done.clear()
            thread.start()
            commit(state, s=LARGE)
            is_done.set()
            thread.join()
    assert found == {b"v"}


def test_a_move_that_was_cut_short_is_made_again(tmp_path, monkeypatch):
    def refuse(*_):
        raise DiskFullError("no room")

    with opened(tmp_path, "s") as state, monkeypatch.context() as patch:
        commit(state, s=SMALL)
        patch.setattr(RocksDatabase, "_write", refuse)
        with pytest.raises(DiskFullError):
            commit(state, s=LARGE)
    for expected in (SMALL, SMALL | LARGE):
        with opened(tmp_path, "s") as state:
            assert contents(state) == {"s": expected}
            commit(state, s=LARGE)


def test_a_store_that_only_replaces_its_rows_stays_small(tmp_path):
    with opened(tmp_path, "s") as state:
        for _ in range(20):
            commit(state, s=noise(LARGE_BYTES // 3))
        assert state.stores["s"].backend.size_bytes() <= 3 * LARGE_BYTES
    assert "store:s" not in (tmp_path / DATABASE / "LOG").read_text()


def test_the_figures_of_a_tasks_stores_add_up_to_its_files(tmp_path):
    with opened(tmp_path, "a", "b", "c") as state:
        commit(state, a=SMALL, b=SMALL, c=LARGE)
    with opened(tmp_path, "a", "b", "c") as state:
        a, b, c = (store.statistics() for store in state.stores.values())
    assert (a.entries, b.entries, c.entries) == (1, 1, 100)
    assert a.bytes == b.bytes < 1000 < 5 * LARGE_BYTES < c.bytes
    on_disk = sum(file.stat().st_size for file in tmp_path.rglob("*.sst"))
    assert sum(each.rocksdb.get("total-sst-files-size", 0) for each in (a, b, c)) == on_disk


def spoil(file):
    data = bytearray(file.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 64] = b"\xaa" * 64
    file.write_bytes(data)


def test_damage_to_a_large_stores_file_costs_no_other_store(tmp_path):
    with opened(tmp_path, "large", "other", unlogged=["other"]) as state:
        commit(state, large=LARGE, other=SMALL)
    spoil(max(tmp_path.rglob("*.sst"), key=lambda file: file.stat().st_size))
    with opened(tmp_path, "large", "other", unlogged=["other"]) as state:
        with pytest.raises(CorruptStoreError, match="store large in") as raised:
            contents(state)
        state.note_damage(raised.value)
        assert state.stores["other"].damage is None
        state.stores["large"].wipe()
        assert contents(state) == {"large": {}, "other": SMALL}


def test_damage_to_the_shared_files_is_mended_only_if_every_store_has_a_changelog(tmp_path):
    with opened(tmp_path, "one", "other") as state:
        commit(state, one=SMALL, other=LARGE)
    (manifest,) = tmp_path.rglob("MANIFEST-*")
    manifest.write_bytes(b"damage" * 100)

    with pytest.raises(StateError, match=f"Store other has no changelog: .* delete {tmp_path}$"):
        opened(tmp_path, "one", "other", unlogged=["other"])
    assert manifest.read_bytes() == b"damage" * 100

    with opened(tmp_path, "one", "other") as state:
        for store in state.stores.values():
            assert store.damage is not None
            store.wipe()
        commit(state, one=SMALL, other=SMALL)
    with opened(tmp_path, "one", "other") as state:
        assert contents(state) == {"one": SMALL, "other": SMALL}
