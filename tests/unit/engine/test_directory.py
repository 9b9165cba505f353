import fcntl

import pytest

from tailrace.config import Config
from tailrace.engine.restore.state_directory import DirectoryInUse, StateDirectory, Summary
from tailrace.topology import TaskId

TASK = TaskId(1, 2)


@pytest.fixture
def directory(tmp_path):
    return StateDirectory(Config.parse({"application.id": "app", "bootstrap.servers": "k", "state.dir": tmp_path}))


def ids(directory, slot=0):
    with directory.claim(slot) as claimed:
        return claimed


def test_ids_last_and_siblings_share_only_the_pods(directory):
    (first, pod), (second, same_pod) = ids(directory), ids(directory, 1)
    assert (first != second, pod, ids(directory)) == (True, same_pod, (first, pod))


def test_an_id_that_was_cut_short_is_made_again(directory):
    before = ids(directory)
    (directory.path / "worker-0.id").write_bytes(b"\0\xff")
    assert before != ids(directory) == ids(directory)


def test_a_slot_has_one_holder(directory):
    with directory.claim(0), pytest.raises(DirectoryInUse):
        ids(directory)


def test_summaries_are_only_hints(directory):
    for task in (TASK, TaskId(0, 0)):
        directory.of_task(task).mkdir(parents=True)
        directory.summarize(task, Summary(7, 42))
    (directory.path / "0_0" / ".summary.json").write_text("{")
    directory.summarize(TaskId(9, 9), Summary(7, 1))
    assert directory.summaries() == {TASK: Summary(7, 42)}


def test_a_task_that_is_open_is_not_deleted(directory):
    directory.of_task(TASK).mkdir(parents=True)
    with (directory.of_task(TASK) / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert not directory.delete(TASK)
    assert directory.delete(TASK)
    assert list(directory.path.iterdir()) == []


def test_deleting_all_state_keeps_the_ids(directory):
    before = ids(directory)
    for path in (directory.of_task(TASK), directory.of_global_stores(0)):
        (path / "store").mkdir(parents=True)
    directory.delete_all_state()
    assert ids(directory) == before
    assert not any(entry.is_dir() for entry in directory.path.iterdir())
