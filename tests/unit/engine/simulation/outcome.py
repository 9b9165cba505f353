"""What a run has left in its outputs and its stores, in a form that two runs can be compared in."""

from typing import NamedTuple

from tailrace.serdes.subscriptions import SubscriptionSerde
from tailrace.state.browsing import Selection
from tailrace.state.segments import SegmentedLayout
from tailrace.state.subscriptions import SubscriptionLayout
from tailrace.times import DAY_MS
from tests.unit.engine.simulation.feeder import START_MS
from tests.unit.engine.simulation.flow import TICK_MS


class Result(NamedTuple):
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: tuple


class Row(NamedTuple):
    key: object
    value: object
    timestamp: int


def _time(timestamp):
    """A result that state has dated far ahead is written at the wall clock's time, which no two runs share.

    That clock may have been set back by some hours. Ordinary records are weeks older.
    """
    return min(timestamp, START_MS - DAY_MS)


def results(world, topic):
    """Since the last reset that cleared the state."""
    history = world.cluster.topics[topic].history[world.results_from.get(topic, 0) :]
    return [
        Result(each.key(), each.value(), _time(each.timestamp()[1]), tuple(each.headers() or ())) for each in history
    ]


def copies(world):
    """Each store's name, partition, role and rows. A copy that follows a changelog counts if it has read it all."""
    for machine in world.machines:
        for id, managed in machine.held.items():
            for name, store in managed.state_manager.stores.items():
                if managed.task is not None:
                    yield name, id.partition, "active", rows(store)
                elif managed.state_manager.trusted and _has_read_all(world, store, id.partition):
                    yield name, id.partition, "standby", rows(store)


def _has_read_all(world, store, partition):
    log = world.cluster.log((store.schema.changelog, partition))
    return log is not None and (store.position or 0) >= log.end


def rows(store):
    """Those that a step can still see. When the others leave the disk is not promised."""
    layout, time = store.schema.layout, store.committed_time
    if layout.is_browsable:
        found = list(_browse(store, Selection()))
        if layout.kind == "versioned":
            for as_of in range(time, max(layout.horizon(time), 0), -TICK_MS):
                found += [row._replace(key=(row.key, as_of)) for row in _browse(store, Selection(latest=as_of))]
        return found
    # The steps' own buffers are decoded, since their bytes also hold offsets and sequence numbers.
    records = [record for _, records in layout.export(store.committed, b"") for record in records]
    if isinstance(layout, SegmentedLayout):
        records = [record for record in records if layout.time_of(record[0]) >= layout.oldest_visible(time)]
    if isinstance(layout, SubscriptionLayout):  # whether a row had to ask twice depends on the pace of the answers
        return [Row(key, SubscriptionSerde().deserialize(value).fingerprint, at) for key, value, at in records]
    return [Row(*store.schema.decode_changelog(key, value), timestamp) for key, value, timestamp in records]


def _browse(store, selection):
    entries = (entry for entry in store.browse(selection) if entry.value is not None)
    return (Row((entry.key, entry.window), entry.value, _time(entry.timestamp)) for entry in entries)
