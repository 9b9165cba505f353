"""Every stateful operator in one topology. Each writes to the one output, under keys that start with its name.

All inputs are branches of one topic, so that the order in which a task takes records is the same on every run.
"""

from datetime import timedelta

from tailrace import (
    JoinWindows,
    Processor,
    Record,
    SessionWindows,
    SlidingWindows,
    StreamsBuilder,
    TimeWindows,
    Windowed,
    stores,
)

SECOND = timedelta(seconds=1)
TABLES = set()
"""The operators whose updates may be folded, or reordered by a repartition, so that only their last one counts."""


class Stores(Processor):
    """Uses every kind of store, and a timer."""

    def process(self, record):
        key, number, store = record.key, record.value["n"], self.context.store
        seen = [store("disk").get(key), store("memory").get(key)]
        for name in ("disk", "memory"):
            store(name).put(key, (store(name).get(key) or 0) + number)
        start = record.timestamp // 5000 * 5000
        store("windows").put(key, (store("windows").get(key, start) or 0) + 1, start)
        seen.append([count for _, count in store("windows").fetch(key, start - 10_000, start)])
        earlier = store("versions").get(key, as_of=record.timestamp - 2000)
        store("versions").put(key, number, record.timestamp)
        self.context.set_timer(key, record.timestamp + 3000)
        self.context.forward(record.replace(value=[*seen, earlier and earlier.value]))

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, "quiet", timestamp))


def add(_key, value, total):
    return total + value["n"]


def subtract(_key, value, total):
    return total - value["n"]


def pair(left, right):
    return [left, right]


def build(source, sink):
    builder = StreamsBuilder()
    events = builder.stream(source)
    left, right, rows, others, _ = events.branch(*(lambda _, v, kind=kind: v["kind"] == kind for kind in range(4)))

    def stream(name, results):
        def label(key, value):
            return f"{name} {(key.key, key.start, key.end) if isinstance(key, Windowed) else key}", value

        results.map(label).to(sink)

    def table(name, results):
        TABLES.add(name)
        stream(name, results.to_stream())

    def as_table(records, **store):
        return records.map_values(lambda value: None if value["n"] == 0 else value).to_table(**store)

    grouped, grace = events.group_by_key(), 2 * SECOND
    table("count", grouped.count(name="count"))
    table("regrouped", events.group_by(lambda _, value: f"n{value['n']}").count(name="regrouped"))
    table("reduce", grouped.reduce(lambda total, value: {"n": total["n"] + value["n"]}, name="reduce"))
    table("aggregate", grouped.aggregate(int, add, name="aggregate", store="memory"))
    table("ttl", grouped.count(name="ttl", ttl=3 * SECOND))
    cogrouped = left.group_by_key().cogroup(add).cogroup(right.group_by_key(), subtract)
    table("cogroup", cogrouped.aggregate(int, name="cogroup"))
    windows = {
        "tumbling": TimeWindows(5 * SECOND, grace=grace),
        "hopping": TimeWindows(6 * SECOND, advance=2 * SECOND, grace=grace),
        "sliding": SlidingWindows(3 * SECOND, grace=grace),
        "session": SessionWindows(SECOND, grace=grace),
    }
    for name, kind in windows.items():
        table(name, grouped.windowed_by(kind).count(name=name))
        stream(f"closed-{name}", grouped.windowed_by(kind).count(name=f"closed-{name}", emit="close").to_stream())
    stream("suppress", grouped.count(name="held").suppress(for_=4 * SECOND, name="suppress").to_stream())
    stream("deduplicate", events.deduplicate(within=2 * SECOND, name="deduplicate"))

    one, other = as_table(rows, name="one"), as_table(others, name="other")
    history = as_table(rows, name="history", versioned=60 * SECOND)
    near = JoinWindows(2 * SECOND, grace=grace)
    stream("stream-join", left.join(right, pair, window=near, name="inner"))
    stream("stream-outer-join", left.outer_join(right, pair, window=near, name="outer"))
    stream("table-lookup", left.left_join(one, pair))
    stream("versioned-lookup", left.left_join(history, pair, grace=grace, name="graceful"))
    table("table-join", one.outer_join(other, pair, name="table-join"))
    # In tasks of its own: its answers come from other partitions, at the pace of commits, and move stream time.
    referring, referred = (as_table(side.repartition(name=name)) for side, name in [(rows, "from"), (others, "to")])
    table(
        "foreign-key", referring.left_join(referred, pair, on=lambda _, value: f"key{value['n']}", name="foreign-key")
    )
    by_parity = one.group_by(lambda _, value: (f"parity{value['n'] % 2}", value))
    table("table-aggregate", by_parity.aggregate(int, add, subtractor=subtract, name="table-aggregate"))

    own = [
        stores.key_value("disk"),
        stores.key_value("memory", store="memory"),
        stores.window("windows", 5 * SECOND, retention=30 * SECOND),
        stores.versioned("versions", 30 * SECOND),
    ]
    stream("processor", events.process(Stores, stores=own, name="processor"))
    return builder
