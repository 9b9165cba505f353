"""A processor that catches an error of the disk cannot go on as though the row were not there."""

from contextlib import suppress

import pytest

from tailrace import Processor, Record, StateError, StreamsBuilder, Windowed, stores
from tailrace.state.backend import BackendError, MemoryBackend
from tailrace.state.rocks import RocksBackend
from tests.harness.backlog import POISON, one_quick, open_driver, poison, take_all, with_aborts
from tests.harness.driving import FOLDING, ms, pairs, pipe

KEYS = "abcdef"
MEMORY = {"store": "memory"}


@pytest.fixture
def disk(monkeypatch):
    """While `armed`, its next read fails, once."""

    class Disk:
        armed, failures = False, 0

    def failing(read):
        def attempt(*arguments):
            if Disk.armed and Disk.failures == 0:
                Disk.failures += 1
                raise BackendError("the disk cannot be read")
            return read(*arguments)

        return attempt

    for backend in (MemoryBackend, RocksBackend):
        monkeypatch.setattr(backend, "get", failing(backend.get))
        monkeypatch.setattr(backend, "_page", failing(backend._page))
    return Disk


def count_by_key(store, key):
    store.put(key, count := (store.get(key) or 0) + 1)
    return count


def count_by_scan(store, key):
    store.put(key, count := dict(store.all()).get(key, 0) + 1)
    return count


def count_after_counting_rows(store, key):
    store.approximate_count()
    return count_by_key(store, key)


def count_in_a_window(store, key):
    store.put(key, count := (store.get(key, 0) or 0) + 1, 0)
    return count


def count_in_a_session(store, key):
    store.put(Windowed(key, 0, 0), count := sum(value for _, value in store.fetch(key)) + 1)
    return count


def count_in_versions(store, key):
    store.put(key, count := getattr(store.get(key), "value", 0) + 1)
    return count


def count_after_a_write(store, key):
    store.put(key.upper(), 0)  # which reads the row that it replaces, to move it in the index
    return count_by_key(store, key)


USES = {
    "get": (stores.key_value("s", **MEMORY), count_by_key),
    "scan": (stores.key_value("s", **MEMORY), count_by_scan),
    "count": (stores.key_value("s", **MEMORY), count_after_counting_rows),
    "put": (stores.key_value("s", ttl=ms(1000), **MEMORY), count_after_a_write),
    "window": (stores.window("s", ms(10), ms(1000), **MEMORY), count_in_a_window),
    "session": (stores.session("s", ms(1000), **MEMORY), count_in_a_session),
    "versioned": (stores.versioned("s", ms(1000), **MEMORY), count_in_versions),
}


def ignore(_context, _record):
    pass


def make_something_up(context, record):
    context.forward(record.replace(value=-1))


def blame_the_record(_context, _record):
    raise ValueError("a bad record")


def run_through_a_failure(builder, disk):
    """Three records of each key. No poison follows the disk's failure, as its abort would undo the damage."""
    with open_driver(builder, FOLDING) as driver:
        for value in (1, 2, 3):
            for key in KEYS:
                driver.input("in").write(key, value)
            if value == 1:
                poison(driver)
                take_all(driver, None)
        with suppress(StateError):  # the driver may report the disk's failure
            take_all(driver, None)
        driver.restart()
        take_all(driver, None)
        assert disk.failures == 1
        return sorted(pairs(driver))


EXACT = [(key, count) for key in KEYS for count in (1, 2, 3)]


@pytest.mark.parametrize("handler", [ignore, make_something_up, blame_the_record])
@pytest.mark.parametrize("use", one_quick(USES))
def test_every_record_is_counted_whatever_the_processor_does_about_it(disk, use, handler):
    spec, count = USES[use]

    class Careless(Processor):
        def process(self, record):
            disk.armed = record.value == 2
            try:
                result = record.replace(value=count(self.context.store("s"), record.key))
            except StateError:
                handler(self.context, record)
                return
            finally:
                disk.armed = False
            self.context.forward(result)

    builder = StreamsBuilder(on_error="skip")
    with_aborts(builder.stream("in")).process(Careless, stores=[spec]).to("out")
    assert run_through_a_failure(builder, disk) == EXACT


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda context, key: context.store("everywhere").get(key),
        lambda context, key: context.set_timer(key, 1000),
        lambda context, key: context.cancel_timer(key),
    ],
    ids=["a global store", "set_timer", "cancel_timer"],
)
def test_nor_is_a_record_lost_to_the_other_stores_that_it_reaches(disk, call):
    class Careless(Processor):
        def process(self, record):
            disk.armed = record.value == 2
            with suppress(StateError):
                call(self.context, record.key)
                disk.armed = False
                self.context.forward(record)

        def on_timer(self, key, timestamp):
            raise AssertionError

    builder = StreamsBuilder(on_error="skip")
    builder.global_table("rows", name="everywhere", **MEMORY)
    with_aborts(builder.stream("in")).process(Careless).to("out")
    assert run_through_a_failure(builder, disk) == EXACT


def test_a_processor_does_not_start_from_a_row_that_it_could_not_read(disk):
    class Careless(Processor):
        def init(self, context):
            self.count, disk.armed = 0, is_restarting
            with suppress(StateError):
                self.count = context.store("s").get("count") or 0
            disk.armed = False

        def process(self, record):
            self.count += 1
            self.context.store("s").put("count", self.count)
            self.context.forward(Record(record.key, self.count, record.timestamp))

    builder, is_restarting = StreamsBuilder(on_error="skip"), False
    with_aborts(builder.stream("in")).process(Careless, stores=[stores.key_value("s", **MEMORY)]).to("out")
    with open_driver(builder, FOLDING) as driver:
        pipe(driver, "a a")
        is_restarting = True
        pipe(driver, f"a {POISON}", batched=True)  # its abort starts the processor again
        with suppress(StateError):  # the driver may report the disk's failure
            take_all(driver, None)
        driver.restart()
        take_all(driver, None)
        assert (disk.failures, pairs(driver)) == (1, [("a", 1), ("a", 2), ("a", 3)])


def test_a_refused_write_may_be_caught():
    class Trimming(Processor):
        def process(self, record):
            try:
                self.context.store("s").put(record.key, "x" * 2_000_000)
            except StateError:
                self.context.store("s").put(record.key, "too long")

    builder = StreamsBuilder()
    builder.stream("in").process(Trimming, stores=[stores.key_value("s", **MEMORY)])
    with open_driver(builder, FOLDING) as driver:
        pipe(driver, "a")
        assert driver.store("s").get("a") == "too long"
