"""One contract for RocksDB and for the simulation's stand-in, so that they cannot drift apart."""

import random
import shutil

import pytest

from tailrace.state import MemoryBudget
from tailrace.state.backend import BackendError
from tailrace.state.rocks import RocksBackend
from tests.unit.engine.simulation.disks import Volume

EVERYTHING = b"", b"\xff" * 4


@pytest.fixture(params=["rocksdb", "stand-in"])
def open_at(request, tmp_path):
    make, opened = RocksBackend if request.param == "rocksdb" else Volume().open, []

    def open_at(name="store", **options):
        opened.append(make(tmp_path / name, MemoryBudget(), **options))
        return opened[-1]

    yield open_at
    for backend in opened:
        backend.close()


def test_it_agrees_with_a_dict_across_writes_and_reopenings(open_at):
    rng, backend, model = random.Random(1), open_at(), {}
    keys = [bytes([first, *rest]) for first in (0, 1, 255) for rest in ((), (0,), (0, 0), (1,), (7,), (255,))]
    for turn in range(60):
        rows = {key: rng.choice([None, b"", b"x", b"y"]) for key in rng.sample(keys, 8)}
        dropped = [tuple(sorted(rng.sample(keys, 2)))] if turn % 5 == 0 else []
        backend.write(rows, dropped)
        model = {k: v for k, v in (model | rows).items() if v is not None and not any(a <= k < b for a, b in dropped)}
        rows.clear()  # as a store does with its buffer
        if turn % 25 == 24:
            backend.close()
            backend = open_at()
        low, high = sorted(rng.sample(keys, 2))
        between = sorted(item for item in model.items() if low <= item[0] < high)
        assert [backend.get(key) for key in keys] == [model.get(key) for key in keys]
        assert list(backend.scan(low, high)) == between
        assert list(backend.scan(low, high, True)) == between[::-1]


def test_the_rows_go_with_their_directory(open_at, tmp_path):
    backend = open_at()
    backend.write({b"k": b"v"})
    backend.close()
    (tmp_path / "store").rename(tmp_path / "moved")
    moved = open_at("moved")
    assert (open_at().get(b"k"), moved.get(b"k")) == (None, b"v")
    moved.close()
    shutil.rmtree(tmp_path / "moved")
    assert open_at("moved").get(b"k") is None


def test_it_has_one_writer_and_a_reader_sees_it_as_it_was(open_at):
    writer = open_at()
    writer.write({b"k": b"old"})
    with pytest.raises(BackendError):
        open_at()
    reader = open_at(read_only=True)
    writer.write({b"k": b"new"})
    assert reader.get(b"k") == b"old"
    with pytest.raises(BackendError):
        reader.write({b"k": b"mine"})


def test_a_closed_one_refuses_everything_but_closing(open_at):
    backend = open_at()
    backend.close()
    backend.close()
    for use in (lambda: backend.get(b"k"), lambda: backend.write({b"k": b"v"}), lambda: [*backend.scan(*EVERYTHING)]):
        with pytest.raises(BackendError, match="closed"):
            use()
