"""The users' classes that the simulation runs."""

from datetime import timedelta

from tailrace import Processor, Record, StateError, Windowed, stores
from tests.unit.engine.simulation.flow import TICK, TICK_MS, mixed, number

STORES = {
    "key_value": stores.key_value,
    "ttl": lambda name, **options: stores.key_value(name, ttl=6 * TICK, **options),
    "lru": lambda name, store: stores.lru(name, 100),
    "window": lambda name, **options: stores.window(name, 3 * TICK, retention=12 * TICK, **options),
    "session": lambda name, **options: stores.session(name, retention=12 * TICK, **options),
    "versioned": lambda name, **options: stores.versioned(name, 8 * TICK, **options),
}
SOON = timedelta(milliseconds=60)


class Remembers(Processor):
    """Gives a value that depends on all that its store holds for the key."""

    def __init__(self, name, kind):
        self._name, self._update = name, getattr(self, f"_update_{kind}", self._update_rows)

    def process(self, record):
        if record.key is None:
            return
        if record.timestamp // TICK_MS % 7 == 0:
            self.context.commit()
        try:
            seen = self._update(self.context.store(self._name), record.key, record.timestamp, record.value)
        except StateError:  # what it makes of a failed disk must never be committed
            seen = [-1]
        self.context.forward(record.replace(value=mixed(*seen, record.value, self.context.stream_time // TICK_MS)))

    def _update_rows(self, store, key, _time, value):
        before = store.get(key)
        store.put(key, None if value is None else mixed(before, value))
        scans = store.all(), store.range("b", "g1", reverse=True), store.prefix("g")
        return [before, *(row for scan in scans for _, row in scan)]

    def _update_window(self, store, key, time, value):
        start = time - time % (3 * TICK_MS)
        store.put(key, mixed(store.get(key, start), value), start)
        return [row for _, row in store.fetch(key, start - 9 * TICK_MS, start)]

    def _update_session(self, store, key, time, value):
        near = list(store.find(key, time - 2 * TICK_MS, time + 2 * TICK_MS))
        for session, _ in near:
            store.delete(session)
        times = [time, *(edge for session, _ in near for edge in (session.start, session.end))]
        store.put(Windowed(key, min(times), max(times)), mixed(value, *(row for _, row in near)))
        return [row for _, row in near]

    def _update_versioned(self, store, key, time, value):
        earlier = store.get(key, as_of=time - 2 * TICK_MS)
        store.put(key, None if value is None else mixed(value), time)
        return [None if earlier is None else earlier.value]


class RemembersAndWaits(Remembers):
    def process(self, record):
        super().process(record)
        if record.key is not None and record.value is None:
            self.context.cancel_timer(record.key)
        elif record.key is not None:
            self.context.set_timer(record.key, record.timestamp + 3 * TICK_MS)

    def on_timer(self, key, timestamp):
        self.context.forward(Record(key, mixed(timestamp // TICK_MS) | {"timer": True}, timestamp))


class Routes(Processor):
    """Gives a record to one of its children or to them all, with what a global store has for its key."""

    def __init__(self, children, global_store):
        self._children, self._global_store = (None, *children), global_store

    def process(self, record):
        row = None if record.key is None else self.context.store(self._global_store).get(record.key)
        child = self._children[number(record.value) % len(self._children)]
        self.context.forward(record.replace(value=record.value and mixed(record.value, row)), to=child)


class PutsInOrder(Processor):
    """Dates each record later than the one before it."""

    def __init__(self, name):
        self._name = name

    def process(self, record):
        store = self.context.store(self._name)
        store.put("latest", timestamp := max(record.timestamp, (store.get("latest") or 0) + 1))
        self.context.forward(record.replace(timestamp=timestamp))


class ExpectsTime(Processor):
    """Passes on each record if `expected(context)` is its timestamp."""

    def __init__(self, expected):
        self._expected = expected

    def process(self, record):
        assert record.timestamp == self._expected(self.context)
        self.context.forward(record)


class Ignores(Processor):
    def process(self, record):
        pass


class Ticks(Processor):
    """Reports each firing of a stream schedule, which `init` makes, or else the task's first record ever."""

    def __init__(self, name, made_by, cancels):
        self._name, self._made_by, self._cancels, self._schedule = name, made_by, cancels, None

    def init(self, context):
        if self._made_by == "init":
            context.schedule(4 * TICK, self._tick)

    def process(self, record):
        if self._made_by == "record" and self.context.store(self._name).put_if_absent("scheduled", 1) is None:
            self._schedule = self.context.schedule(4 * TICK, self._tick)

    def _tick(self, now):
        if self._cancels and self._schedule is not None and now // TICK_MS % 3 == 0:
            self._schedule.cancel()
        self.context.forward(Record(f"task {self.context.task_id[1]}", now, now))


class Delays(Processor):
    """Keeps each key's values until the wall clock says so. Whenever that is, each must come out once."""

    def __init__(self, name):
        self._name = name

    def _keep(self, record):
        store = self.context.store(self._name)
        store.put(record.key, [*(store.get(record.key) or ()), [number(record.value), record.timestamp]])

    def _release(self, key):
        for n, timestamp in self.context.store(self._name).delete(key):
            self.context.forward(Record(key, n, timestamp))


class DelaysByTimer(Delays):
    def process(self, record):
        if record.key is not None:
            self._keep(record)
            self.context.set_timer(record.key, self.context.wall_time + SOON // timedelta(milliseconds=1), "wall")

    def on_timer(self, key, timestamp):
        self._release(key)


class DelaysBySchedule(Delays):
    def init(self, context):
        context.schedule(SOON, self._release_all, "wall")

    def process(self, record):
        if record.key is not None:
            self._keep(record)

    def _release_all(self, _now):
        for key, _ in list(self.context.store(self._name).all()):
            self._release(key)
