"""Topologies with a repartition, and ways to look at them as they run on the ports in memory."""

from datetime import timedelta

from tailrace import Processor, StreamsBuilder, TimeWindows, stores
from tailrace.times import DAY_MS
from tests.harness.stepped import START_MS

SECOND = timedelta(seconds=1)
THEN = START_MS - DAY_MS
TOPIC = "app-all-repartition"


def checked(_key, value):
    if value == "poison":
        raise ValueError(value)
    return True


def gathered(builder, topic="in", name="all", **source):
    """Every record under one key. It parks its writer if its value is "poison"."""
    stream = builder.stream(topic, key=str, value=str, **source).filter(checked)
    return stream.select_key(lambda _key, _value: "all", key=str).repartition(name=name)


class Logs(Processor):
    """Fails on a value that starts with "bad", once it has changed its store."""

    def process(self, record):
        self.context.store("latest").put(record.key, record.value)
        if record.value.startswith("bad"):
            raise ValueError(record.value)
        self.context.forward(record)


def logged(stream):
    stream.process_values(Logs, stores=[stores.key_value("latest", key=str, value=str)], value=str).to("out")


def in_order_taken(on_error="fail"):
    """Writes its records to "out" in the order in which the repartition's reader takes them."""
    builder = StreamsBuilder(on_error=on_error)
    logged(gathered(builder))
    return builder


def by_second(grouped, name, **store):
    totals = grouped.windowed_by(TimeWindows(SECOND, grace=timedelta(0))).count(name=name, **store)
    return totals.to_stream().map(lambda window, count: (str(window.start - THEN), str(count)), key=str, value=str)


def send(app, partition, *times, topic="in", value=None, **options):
    """Each record's value is its time, in milliseconds from `THEN`."""
    for time in times:
        app.send(topic, f"key-{partition}", value or time, THEN + time, partition=partition, **options)


def values(app):
    return [value for _, value in app.read()]


def taken(app):
    return list(map(int, values(app)))


def run_for(app, seconds, *only):
    until = app.cluster.clock.monotonic() + seconds
    app.run_until(lambda: app.cluster.clock.monotonic() >= until, *only)


def withhold(app, partition, topic="in"):
    """Its records are not fetched, until the function that this returns is called."""
    for worker in app.workers:
        worker.faults.withheld.add((topic, partition))
    return lambda: [worker.faults.withheld.discard((topic, partition)) for worker in app.workers]


def tasks(app):
    statuses = (worker.worker.status() for worker in app.workers if worker.is_alive)
    return {task.id: task for status in statuses for task in status.tasks if task.role == "active"}


def waits(app):
    return {id: (task.waiting.task, task.waiting.reason) for id, task in tasks(app).items() if task.waiting}


def unread(app, topic=TOPIC):
    """How many records lie beyond its readers' committed offsets."""
    offsets, logs = app.cluster.offsets["app"], app.cluster.topics[topic].logs if topic in app.cluster.topics else ()
    return sum(len(log.read(offsets.get((topic, n), (0,))[0])) for n, log in enumerate(logs))


def dropped(app):
    return sum(worker.worker.counters.dropped.get("late", 0) for worker in app.workers)
