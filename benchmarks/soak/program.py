"""A topology with every kind of store, all of bounded size. `audit.py` works out what it must give.

Every result goes to one topic. Its key starts with its step's name, and its value with the number of a record.
"""

import os
from datetime import timedelta

from benchmarks.soak.records import BURST, KEYS, START, STEP_MS, group_of, raises
from tailrace import JoinWindows, Processor, Record, SessionWindows, StreamsBuilder, TimeWindows, Windowed, stores

SECOND = timedelta(seconds=1)


class EveryStore(Processor):
    """Gives what each of its stores remembers of the key, and sets a timer for every tenth record."""

    def process(self, record):
        key, number, time, store = record.key, record.value, record.timestamp, self.context.store
        start, earlier = time - time % 10_000, str(number - KEYS)
        count, _ = store("disk").get(key) or (0, 0)
        in_window = store("window").get(key, start) or 0
        version = store("versioned").get(key, as_of=time - 1)
        sessions = list(store("session").find(key, time - 5000, time))
        memories = [store("memory").get(key), store("ttl").get(earlier), store("lru").get(earlier)]
        seen = [count, in_window, version and version.value, len(sessions), *memories]
        store("disk").put(key, [count + 1, number])
        store("window").put(key, in_window + 1, start)
        store("versioned").put(key, number, time)
        store("session").put(Windowed(key, time, time), number)
        store("memory").put(key, number)
        store("ttl").put(str(number), number)
        store("lru").put(str(number), number)
        if number % 10 == 0:
            self.context.set_timer(str(number), time + 5000)
        self.context.forward(Record(f"stores {key}", [number, *seen], time))

    def on_timer(self, key, timestamp):
        self.context.forward(Record("timer", [int(key)], timestamp))


def refuse_bad(_key, number):
    if raises(number):
        raise ValueError(number)


def number_at(time):
    return (time - START) // STEP_MS


def write(name, results):
    results.select_key(lambda key, _: f"{name} {key}", key=str).to(os.environ["OUTPUT"])


builder = StreamsBuilder(on_error="dead_letter")
numbers = builder.stream(os.environ["INPUT"], key=str, value=int)
own = [
    stores.key_value("disk"),
    stores.window("window", 10 * SECOND, retention=30 * SECOND),
    stores.versioned("versioned", 30 * SECOND),
    stores.session("session", 30 * SECOND),
    stores.key_value("memory", store="memory"),
    stores.key_value("ttl", ttl=30 * SECOND),
    stores.lru("lru", 1000),
]
numbers.process(EveryStore, stores=own, name="stores").to(os.environ["OUTPUT"], key=str, value=list)

by_group = numbers.group_by(lambda _, number: group_of(number), key=str)
windows = by_group.windowed_by(TimeWindows(10 * SECOND, grace=SECOND)).count(name="windows", emit="close")
write("windows", windows.to_stream().map(lambda window, count: (window.key, [number_at(window.start), count])))

by_burst = numbers.group_by(lambda _, number: str(number // BURST), key=str)
sessions = by_burst.windowed_by(SessionWindows(SECOND, grace=SECOND)).count(name="sessions", emit="close")
write("sessions", sessions.to_stream().map(lambda window, count: (window.key, [number_at(window.start), count])))

even, odd = numbers.branch(lambda _, number: number // KEYS % 2 == 0)
write("pairs", even.join(odd, lambda *pair: sorted(pair), window=JoinWindows(3 * SECOND, grace=SECOND), name="pairs"))

firsts = numbers.deduplicate(within=9 * SECOND, name="firsts")
names = builder.global_table(os.environ["NAMES"], key=str, value=str, name="names")
write("firsts", firsts.join(names, lambda number, name: [number, name], on=lambda _, number: group_of(number)))

totals = numbers.group_by_key().aggregate(
    lambda: [0, 0], lambda _, number, total: [number, total[1] + 1], name="totals"
)
write("totals", totals.suppress(for_=5 * SECOND, name="held").to_stream())

groups = builder.table(os.environ["GROUPS"], key=str, value=str, name="groups")
latest = firsts.to_table(name="latest")
grouped = latest.join(groups, lambda number, name: [number, name], on=lambda _, n: group_of(n), name="grouped")
write("grouped", grouped.to_stream())

numbers.foreach(refuse_bad, name="refuse-bad")
