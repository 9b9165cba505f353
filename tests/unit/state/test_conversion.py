"""A directory of release 0.1.0, with a database for each store, becomes one database whatever interrupts that."""

import logging
import resource
import shutil
import signal
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

import msgspec
import pytest
from rocksdict import Options, Rdict

from tailrace import StateError
from tailrace.cli.store_copies import from_directory, stored_partitions
from tailrace.config import Config
from tailrace.state import DiskFullError, MemoryBudget, Provenance, TaskState, conversion
from tailrace.state.header import Header
from tailrace.state.keys import END_OF_KEYS, META, ROWS, pack_time
from tailrace.state.task_disk import DATABASE, LOCK_FILE
from tailrace.topology import Blueprint
from tests.harness.archives import unpack
from tests.unit.releases.keeping import FIXTURES, topology
from tests.unit.state.test_task_database import LARGE, SMALL, commit, contents, opened, schemas, spoil

OLD = {"small": SMALL, "large": LARGE}
ORIGIN = Provenance(0, "topic", 0)


def write_old(directory, rows, position=7, provenance=ORIGIN):
    """As 0.1.0 does. With no rows, it has made the database and written nothing."""
    with closing(Rdict(str(directory), Options(raw_mode=True))) as database:
        for key, value in rows.items():
            database[ROWS + key] = pack_time(0) + value
        if rows:
            positions = {} if position is None else {0: position}
            database[META] = msgspec.json.encode(Header(1, "key_value", positions, provenance=provenance))


@pytest.fixture
def task(tmp_path):
    directory = tmp_path / "app" / "0_0"
    for name, rows in OLD.items():
        write_old(directory / name, rows)
    return directory


def assert_converted(directory):
    with opened(directory, *OLD) as state:
        assert contents(state) == OLD
        assert [(store.position, store.damage) for store in state.stores.values()] == [(7, None)] * 2
    assert {entry.name for entry in directory.iterdir()} == {DATABASE, LOCK_FILE}


@pytest.mark.slow
def test_every_byte_that_the_release_stored_is_carried_over(tmp_path):
    unpack(tmp_path, name=FIXTURES / "state-0.1.0" / "stores.tar.xz")
    for sub in Blueprint(topology(), "test").subtopologies:
        directory, before = tmp_path / f"{sub.id}_0", {}
        for old in filter(lambda entry: entry.is_dir(), directory.glob("*")):
            with closing(Rdict(str(shutil.copytree(old, tmp_path / "copies" / old.name)), Options(True))) as database:
                before[old.name] = list(database.items())
        with closing(TaskState(directory, sub.stores, MemoryBudget())) as state:
            assert {name: list(state.stores[name].backend.scan(b"", END_OF_KEYS)) for name in before} == before
        assert not any((directory / name).exists() for name in before)
    assert len(list((tmp_path / "copies").iterdir())) > 10


def copy_unless_gone(source, target):
    with suppress(FileNotFoundError):  # RocksDB deletes its obsolete files in the background
        shutil.copy(source, target)


@pytest.mark.slow
def test_a_kill_after_any_step_loses_nothing(task, tmp_path, caplog):
    """A copy of the open directory is what a kill would leave."""
    caplog.set_level(logging.INFO)
    images = []
    with closing(TaskState(task, schemas(*OLD), MemoryBudget(), stepwise=True)) as state:
        while not state.open_further():
            images.append(shutil.copytree(task, tmp_path / str(len(images)), copy_function=copy_unless_gone))
    assert len(images) >= 3 + 2 * len(OLD)  # the large store's pieces, and each store's sync and deletion
    assert "Converted store large: 100 rows" in caplog.text
    for image in [*images, task]:
        assert_converted(image)


def test_part_of_a_copy_is_never_taken_for_a_store(task):
    with closing(TaskState(task, schemas("large"), MemoryBudget(), stepwise=True)) as state:
        assert not state.open_further()
    shutil.rmtree(task / "large")
    with opened(task, "large") as state:
        assert contents(state) == {"large": {}}


@contextmanager
def files_limited_to(size):
    """Writes beyond it fail in the kernel, as on a disk that has filled."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.slow
@pytest.mark.parametrize("size", [0, 1000, 100_000, 1_500_000, 2_000_000])
def test_a_disk_that_fills_meanwhile_loses_nothing(task, size):
    with pytest.raises(StateError), files_limited_to(size):
        opened(task, *OLD)
    assert_converted(task)


def test_a_disk_with_too_little_room_is_told_how_much_it_takes(task, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(DiskFullError, match=r"takes 3 MiB .* has 1 MiB free"):
        patch.setattr(conversion.shutil, "disk_usage", lambda _: SimpleNamespace(used=0, free=1 << 20))
        opened(task, *OLD)
    assert_converted(task)


@pytest.mark.slow
@pytest.mark.parametrize(("used", "at_once"), [(60 << 20, 1), (40 << 20, 3)], ids=["over half full", "with room"])
def test_tasks_take_turns_unless_the_disk_has_room_for_a_second_copy_of_all(tmp_path, monkeypatch, used, at_once):
    monkeypatch.setattr(conversion.shutil, "disk_usage", lambda _: SimpleNamespace(used=used, free=50 << 20))
    directories = [tmp_path / f"0_{number}" for number in range(3)]
    for directory in directories:
        write_old(directory / "large", LARGE)

    def has_two_copies(state):
        return any(state.directory.glob("large*")) and any(state._disk.open("large").scan(b"", END_OF_KEYS))

    states = [TaskState(directory, schemas("large"), MemoryBudget(), stepwise=True) for directory in directories]
    most = 0
    while sum(state.open_further() for state in states) < len(states):
        most = max(most, sum(map(has_two_copies, states)))
    for state in states:
        with closing(state):
            assert contents(state) == {"large": LARGE}
    assert most == at_once


@pytest.mark.parametrize("pattern", ["MANIFEST-*", "*.sst"])
def test_a_damaged_store_stays_until_it_is_wiped_and_the_others_are_converted(task, pattern):
    (file,) = (task / "large").glob(pattern)
    spoil(file)
    with pytest.raises(StateError, match="Store large has no changelog"):
        opened(task, "large", unlogged=["large"])
    with opened(task, "large", "small") as state:
        assert (state.stores["large"].damage is None, file.exists()) == (False, True)
        state.stores["large"].wipe()
        assert (contents(state), file.exists()) == ({"large": {}, "small": SMALL}, False)


LATER = {b"later": b"v"}


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ({"rows": LATER, "position": 20}, LATER),
        ({"rows": LATER, "position": 3, "provenance": Provenance(1, "another", 0)}, LATER),
        ({"rows": LATER, "position": 3}, SMALL | {b"new": b"v"}),
        ({"rows": {}}, SMALL | {b"new": b"v"}),
    ],
    ids=["it went on", "it was reset", "it was still restoring", "it wrote nothing"],
)
def test_after_a_rollback_the_better_copy_is_kept(task, old, expected):
    with opened(task, "small") as state:
        commit(state, small={b"new": b"v"})
    write_old(task / "small", **old)
    with opened(task, "small") as state:
        assert contents(state) == {"small": expected}
    assert not (task / "small").exists()


def test_after_a_rollback_a_store_with_no_changelog_has_the_later_rows(tmp_path):
    for rows in (SMALL, LATER):
        write_old(tmp_path / "s", rows, position=None)
        with opened(tmp_path, "s", unlogged=["s"]) as state:
            assert contents(state) == {"s": rows}


def test_a_command_reads_either_format_and_changes_neither(task, tmp_path):
    def files():
        return {file: file.read_bytes() for file in task.rglob("*") if file.is_file()}

    with opened(task, "small"):
        pass
    config = Config.parse({"application.id": "app", "bootstrap.servers": "k", "state.dir": tmp_path})
    before, known = files(), schemas(*OLD, "absent")
    assert stored_partitions(config, known) == {"small": [0], "large": [0], "absent": []}
    for schema in (schema for schema in known if schema.name in OLD):
        with from_directory(config, schema, None, tmp_path / schema.name) as copies:
            assert dict(copies[0].reader().all()) == OLD[schema.name]
    assert files() == before
