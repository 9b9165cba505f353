"""A store of every layout, on three partitions, with the changelogs that a backlog gives them."""

from contextlib import closing, contextmanager
from functools import cache

from confluent_kafka import Message

from tailrace import JoinWindows, Processor, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tailrace.state import MemoryBudget, TaskState
from tailrace.state.keys import ROWS
from tailrace.testing import TopologyTestDriver
from tailrace.topology import Blueprint
from tests.harness.backlog import PARTITIONS
from tests.harness.driving import as_one_batch, ms


class Alarm(Processor):
    def process(self, record):
        self.context.set_timer(record.key, record.timestamp + 900)

    def on_timer(self, key, timestamp):
        raise AssertionError


def _topology():
    builder, memory = StreamsBuilder(), {"store": "memory"}
    stream, rows = builder.stream("in"), builder.table("rows", versioned=ms(900), name="rows", **memory)
    grouped = stream.group_by_key()
    counts = grouped.count(name="counts")
    counts.suppress(ms(900), name="calm", **memory).to_stream()
    grouped.count(name="expiring", ttl=ms(900), **memory)
    grouped.windowed_by(TimeWindows(ms(900), grace=ms(0))).count(name="closing", emit="close", **memory)
    grouped.windowed_by(TimeWindows(ms(900), grace=ms(0))).count(name="windows", **memory)
    grouped.windowed_by(SlidingWindows(ms(900), grace=ms(0))).count(name="sliding", **memory)
    grouped.windowed_by(SessionWindows(ms(900), grace=ms(0))).count(name="sessions", **memory)
    stream.left_join(builder.stream("other"), max, JoinWindows(ms(900), grace=ms(0)), name="pair", **memory)
    stream.join(rows, max, grace=ms(800), name="patient", **memory)
    counts.join(rows, max, on=lambda key, _count: key, name="foreign", **memory)
    stream.process(Alarm, name="alarm")
    return builder.build()


SCHEMAS = Blueprint(_topology(), "test").stores


@cache
def changelogs():
    """By store, each partition's (key, value, timestamp) records."""
    keys = "abcdefghijkl"
    with TopologyTestDriver(_topology(), partitions=PARTITIONS) as driver:
        as_one_batch(driver, " ".join(f"{key}@1" for key in keys), "rows")
        as_one_batch(driver, " ".join(f"{key * 2}@1" for key in keys), "other")
        as_one_batch(driver, " ".join(f"{key}@{time}" for time in (2, 3, 4) for key in keys))
        logs = {name: [[] for _ in range(PARTITIONS)] for name in SCHEMAS}
        for name, schema in SCHEMAS.items():
            for partition, record in driver.output(schema.changelog).read_with_partitions(raw=True):
                logs[name][partition].append((record.key, record.value, record.timestamp))
    assert all(len(log) > 1 for partitions in logs.values() for log in partitions)
    return logs


@contextmanager
def opened(schema, directory):
    with closing(TaskState(directory, [schema], MemoryBudget())) as state:
        yield state.stores[schema.name]


def restore(store, changelog):
    """Gives the store all that lies beyond its position."""
    unread = changelog[store.position or 0 :]
    store.restore([Message(key=key, value=value, timestamp=(1, time)) for key, value, time in unread], len(changelog))


def rows_of(store):
    """Its rows and indexes, uncommitted ones included."""
    return list(store.scan(ROWS, b"\xff"))
