"""The versioned store over a long run: history is pruned, and neither pruning nor compaction changes an answer."""

import random

import pytest

from tailrace import StateError, StreamsBuilder
from tailrace.testing import TopologyTestDriver
from tests.harness.driving import FOLDING, ms, pipe

HISTORY = 500


def versions():
    builder = StreamsBuilder()
    builder.table("in", name="rows", versioned=ms(HISTORY))
    return builder


def local_rows(driver):
    (task,) = driver._worker.tasks
    return len(list(task.state.stores["rows"].backend.scan(b"\x01", b"\xff")))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_reads_agree_with_a_model_that_forgets_nothing(seed):
    chance, model, latest = random.Random(seed), {}, 1000
    with TopologyTestDriver(versions(), FOLDING) as driver:
        store = driver.store("rows")
        for number in range(1500):
            key, value = chance.choice(["a", "a", "a\0", f"k{number // 100}"]), chance.choice([None, number])
            time = latest + 10 * chance.randrange(-60, 20)
            driver.input("in").write(key, value, time)
            if number == 0 or time >= latest - HISTORY:
                model[key, time], latest = value, time if number == 0 else max(latest, time)
            if number % 10 == 0:
                driver.process()
                driver.commit()
                if number == 800:
                    driver.restart()
                for key in {key for key, _ in model}:
                    as_of = latest - chance.randrange(HISTORY + 1)
                    time = max((t for k, t in model if k == key and t <= as_of), default=None)
                    found, value = store.get(key, as_of), model.get((key, time))
                    assert (found and (found.value, found.timestamp)) == (None if value is None else (value, time))
        assert local_rows(driver) < 300


def test_deleted_keys_leave_nothing_behind():
    with TopologyTestDriver(versions()) as driver:
        for number in range(50):
            driver.input("in").write(f"k{number}", 1, number)
            driver.input("in").write(f"k{number}", None, number + 1)
        pipe(driver, "last@10000")
        assert local_rows(driver) == 1
        assert driver.store("rows").approximate_count() == 1


def test_the_newest_version_survives_compaction_of_the_changelog():
    with TopologyTestDriver(versions()) as driver:
        pipe(driver, "a=2@1000 b=9@1400 a=1@950 c=1@1300 a=0@100")
        driver.input("in").pipe("c", None, 1350)
        pipe(driver, "c=0@1320 b=9@5000")
        compacted = {r.key: (r.value, r.timestamp) for r in driver.output("test-rows-changelog").read()}
        assert compacted == {"a": (2, 1000), "b": (9, 5000), "c": (None, 1350)}


def test_a_query_cannot_write():
    with TopologyTestDriver(versions()) as driver, pytest.raises(StateError, match="read-only"):
        driver.store("rows").put("a", 1, 5)
