"""One contract for RocksDB and for the simulation's stand-in, so that they cannot drift apart."""

import random
import shutil

import pytest

from tailrace.state import MemoryBudget, rocks
from tailrace.state.backend import BackendError
from tailrace.state.keys import END_OF_KEYS
from tests.unit.engine.simulation.disks import Volume

EVERYTHING = b"", END_OF_KEYS
NAMES = ["default", "default-2", "s"]


@pytest.fixture(params=["small stores", "large stores", "stand-in"])
def open_at(request, tmp_path, monkeypatch):
    make, opened = Volume().open if request.param == "stand-in" else rocks.RocksDatabase, []
    if request.param == "large stores":
        monkeypatch.setattr(rocks, "LARGE_BYTES", 1)
        monkeypatch.setattr(rocks, "_MEASURE_AT_BYTES", 1)

    def open_at(name="task", **options):
        opened.append(make(tmp_path / name, MemoryBudget(), **options))
        return opened[-1]

    yield open_at
    for database in opened:
        database.close()


def test_each_store_agrees_with_a_dict_across_writes_removals_and_reopenings(open_at):
    rng, database, models = random.Random(1), open_at(), {name: {} for name in NAMES}
    keys = [bytes([first, *rest]) for first in (0, 1, 254) for rest in ((), (0,), (0, 0), (1,), (7,), (255,))]
    for turn in range(60):
        with database.one_write():
            for name in rng.sample(NAMES, 2):
                rows = {key: rng.choice([None, b"", b"x", b"y"]) for key in rng.sample(keys, 8)}
                dropped = [tuple(sorted(rng.sample(keys, 2)))] if turn % 5 == 0 else []
                database.backend(name).write(rows, dropped)
                kept = (item for item in (models[name] | rows).items() if item[1] is not None)
                models[name] = {key: value for key, value in kept if not any(a <= key < b for a, b in dropped)}
                rows.clear()  # as a store does with its buffer
        if turn % 12 == 0:
            database.remove(name)
            models[name] = {}
        if turn % 25 == 24:
            database.close()
            database = open_at()
        for name, model in models.items():
            backend, (low, high) = database.backend(name), sorted(rng.sample(keys, 2))
            between = sorted(item for item in model.items() if low <= item[0] < high)
            assert [backend.get(key) for key in keys] == [model.get(key) for key in keys]
            assert list(backend.scan(low, high)) == between
            assert list(backend.scan(low, high, True)) == between[::-1]
            assert list(backend.scan(*EVERYTHING, True)) == sorted(model.items(), reverse=True)


def test_a_shared_write_is_all_or_nothing(open_at):
    database = open_at()
    one, other = database.backend("one"), database.backend("other")
    with pytest.raises(ZeroDivisionError), database.one_write():
        one.write({b"k": b"lost"})
        other.write({b"k": 1 / 0})
    with database.one_write():
        other.write({b"k": b"kept"})
        assert other.get(b"k") is None
    assert (one.get(b"k"), other.get(b"k")) == (None, b"kept")


def test_the_rows_go_with_their_directory(open_at, tmp_path):
    database = open_at()
    database.backend("s").write({b"k": b"v"})
    database.close()
    (tmp_path / "task").rename(tmp_path / "moved")
    moved = open_at("moved")
    assert (open_at().backend("s").get(b"k"), moved.backend("s").get(b"k")) == (None, b"v")
    moved.close()
    shutil.rmtree(tmp_path / "moved")
    assert open_at("moved").backend("s").get(b"k") is None


def test_it_has_one_writer_and_a_reader_sees_it_as_it_was(open_at):
    writer = open_at().backend("s")
    writer.write({b"k": b"old"})
    with pytest.raises(BackendError):
        open_at()
    reader = open_at(read_only=True).backend("s")
    writer.write({b"k": b"new"})
    assert reader.get(b"k") == b"old"
    with pytest.raises(BackendError):
        reader.write({b"k": b"mine"})


@pytest.mark.parametrize("end", [lambda database: database.close(), lambda database: database.remove("s")])
def test_a_store_that_is_closed_or_removed_refuses_everything(open_at, end):
    database = open_at()
    backend = database.backend("s")
    backend.write({b"k": b"v"})
    end(database)
    end(database)
    for use in (lambda: backend.get(b"k"), lambda: backend.write({b"k": b"v"}), lambda: [*backend.scan(*EVERYTHING)]):
        with pytest.raises(BackendError, match="closed"):
            use()
