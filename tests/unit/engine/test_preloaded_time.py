"""The rows of a `preload=True` table do not age the state of the streams beside it."""

from datetime import timedelta

import pytest

from tailrace import Processor, Record, StreamsBuilder
from tailrace.times import DAY_MS
from tests.harness.stepped import START_MS

HOUR = timedelta(hours=1)
YESTERDAY = START_MS - DAY_MS
IDS = [f"id{number}" for number in range(50)]


class Reminder(Processor):
    """Passes an id's first record, unless its timer has made it forget the id."""

    def init(self, context):
        self.seen = set()
        context.schedule(2 * HOUR, lambda now: now > YESTERDAY + 60_000 and context.forward(Record("aged", "", now)))

    def process(self, record):
        if record.key not in self.seen:
            self.seen.add(record.key)
            self.context.set_timer(record.key, record.timestamp + 3_600_000)
            self.context.forward(record)

    def on_timer(self, key, _timestamp):
        self.seen.discard(key)


def first_by_count(events):
    counts = events.group_by_key().count(ttl=HOUR, name="counts")
    return counts.to_stream().filter(lambda _id, count: count == 1)


FIRSTS = {
    "deduplicate": lambda events: events.deduplicate(within=HOUR, name="seen"),
    "ttl": first_by_count,
    "timers and schedules": lambda events: events.process_values(Reminder, name="reminder"),
    "after map_batch": lambda events: events.map_batch(list, size=7, value=str).deduplicate(within=HOUR, name="seen"),
}


def regrouped(table):
    return table.group_by(lambda _key, value: (value, value), key=str, value=str).count(name="groups")


@pytest.mark.parametrize(
    ("firsts", "derive"),
    [
        (FIRSTS["deduplicate"], None),
        pytest.param(FIRSTS["deduplicate"], regrouped, marks=pytest.mark.slow),
        *(pytest.param(FIRSTS[name], None, marks=pytest.mark.slow, id=name) for name in list(FIRSTS)[1:]),
    ],
)
def test_each_id_passes_once_though_the_table_is_a_day_newer(stepped, firsts, derive):
    builder = StreamsBuilder()
    table = builder.table("rows", key=str, value=str, preload=True)
    events = firsts(builder.stream("events", key=str, value=str))
    events.left_join(table if derive is None else derive(table), lambda *_: "passed").to("out", value=str)
    app = stepped(builder, partitions=2)

    def send(since):
        for number, id in enumerate(IDS):
            app.send("events", id, "", since + 2 * number)
            app.send("events", id, "", since + 2 * number + 1)

    for key in "abcd":
        app.send("rows", key, key)
    send(YESTERDAY)
    worker = app.start()
    app.settle()
    assert sorted(app.read()) == sorted((id, "passed") for id in IDS)

    if firsts is not FIRSTS["timers and schedules"]:  # which remembers in memory
        worker.kill(noticed=True)
        app.start()
    for key in "abcd":
        app.send("rows", key, key)
    app.settle()
    send(YESTERDAY + 1000)
    app.settle()
    assert len(app.read()) == len(IDS)
