"""What is particular to stores on disk, and to long scans."""

import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace import StateError, stores
from tailrace.state import MemoryBudget, StateLockedError, TaskState
from tailrace.state.keys import END_OF_ROWS, META, ROWS, delimit, undelimit
from tailrace.state.task_disk import DATABASE
from tailrace.testing.memory.log import Message
from tests.unit.state.test_contract import Subject


@pytest.fixture
def subject(tmp_path):
    subject = Subject(stores.key_value("s"), tmp_path)
    yield subject
    subject.state.close()


def test_restoration_applies_raw_bytes_in_order(subject):
    changes = [(b"a", b"1"), (b"a", None), (b"a", b"2"), (b"b", b"1"), (b"b", None), (b"c", b"not json"), (None, b"1")]
    subject.store.restore([Message("t", 0, key, value, 5, None) for key, value in changes], 9)

    assert (subject.view.get("a"), subject.view.get("b"), subject.store.position) == (2, None, 9)


def test_the_disk_holds_only_what_was_committed_with_its_position(subject):
    subject.view.put("kept", 1)
    subject.commit()
    subject.view.put("lost", 2)
    subject.state.close()

    subject.state = TaskState(subject.directory, subject.schemas, MemoryBudget())
    store = subject.state.stores["s"]
    assert (list(store.view().all()), store.position) == ([("kept", 1)], 1)


def test_a_scan_longer_than_a_page_survives_deleting_as_it_goes(subject):
    for number in range(2000):
        subject.view.put(f"{number:04}", number)
        if number == 1200:
            subject.commit()

    assert [value for _, value in subject.view.all(reverse=True)] == list(range(1999, -1, -1))
    assert [subject.view.delete(key) for key, _ in subject.view.all()] == list(range(2000))
    assert subject.view.approximate_count() == 0


def test_a_second_worker_is_refused_the_directory(subject):
    with pytest.raises(StateLockedError, match="another worker holds"):
        TaskState(subject.directory, subject.schemas, MemoryBudget())


def test_damaged_files_stay_until_the_store_is_wiped(subject):
    subject.view.put("a", 1)
    subject.commit()
    subject.state.close()
    (manifest,) = (subject.directory / DATABASE).glob("MANIFEST-*")
    manifest.write_bytes(b"damage" * 100)
    subject.open()
    assert str(subject.directory / DATABASE) in str(subject.store.damage)
    assert manifest.read_bytes() == b"damage" * 100

    subject.store.wipe()
    subject.state.close()
    subject.open()
    assert subject.store.damage is None
    assert subject.view.get("a") == 1


def test_a_newer_format_is_refused_and_left_whole(subject):
    subject.store.backend.write({META: json.dumps({"version": 2}).encode()})
    subject.state.close()

    for _ in range(2):
        with pytest.raises(StateError, match="newer Tailrace"):
            subject.open()


def test_a_value_that_outgrows_a_record_names_its_store_and_not_its_key(subject):
    with pytest.raises(StateError, match=r"^a value in store s has grown to 1,000,005 bytes") as raised:
        subject.view.put("ada", "x" * 10**6)

    assert "ada" not in str(raised.value)


def test_expired_segments_leave_the_disk(tmp_path):
    subject = Subject(stores.window("s", timedelta(seconds=1), timedelta(seconds=10)), tmp_path)
    for second in range(2000):
        subject.view.put("key", second, second * 1000)
        if second % 100 == 99:
            subject.commit()

    assert [value for _, value in subject.view.fetch("key")] == list(range(1990, 2000))
    assert len(list(subject.store.backend.scan(ROWS, END_OF_ROWS))) < 80  # the retention, and one segment
    subject.state.close()


def test_an_lru_store_evicts_what_was_used_least_recently(tmp_path):
    subject = Subject(stores.lru("s", 2), tmp_path)
    subject.view.put("a", 1)
    subject.view.put("b", 2)
    subject.view.get("a")
    subject.view.put("c", 3)
    subject.commit()
    subject.crash()

    assert dict(subject.view.all()) == {"a": 1, "c": 3}


@pytest.mark.parametrize("batch", [1, 3])
def test_a_restored_lru_store_evicts_the_oldest_write_however_it_was_batched(tmp_path, batch):
    subject = Subject(stores.lru("s", 2), tmp_path)
    changelog = [Message("t", 0, key, b"1", time, None) for time, key in enumerate([b"a", b"b", b"a"])]
    for start in range(0, 3, batch):
        subject.store.restore(changelog[start : start + batch], start + batch)
    view = subject.store.view()
    view.put("c", 1)

    assert dict(view.all()) == {"a": 1, "c": 1}


_TRICKY = st.lists(st.sampled_from([0, 1, 97, 255]), max_size=4).map(bytes)


@settings(derandomize=True, deadline=None, database=None)
@given(_TRICKY, _TRICKY, _TRICKY, _TRICKY)
def test_delimited_keys_sort_as_they_do_whatever_follows(one, other, suffix, other_suffix):
    assert undelimit(delimit(one)) == one
    assert (delimit(one) + suffix < delimit(other) + other_suffix) == ((one, suffix) < (other, other_suffix))


def test_a_large_stores_entries_follow_its_growth_with_no_further_scan(subject):
    def grow(start, end):
        subject.store.restore([Message("t", 0, b"%d" % n, b"1", 5, None) for n in range(start, end)], end)
        return subject.store.statistics().entries

    assert (grow(0, 21_000), grow(21_000, 22_000)) == pytest.approx((21_000, 22_000), abs=5)  # and headers
