"""One contract for every kind of store, on every backend: it agrees with a plain dict, whatever happens in between."""

import random
from datetime import timedelta

import pytest

from tailrace import StateError, Topology, Windowed, stores
from tailrace.state import MemoryBudget, TaskState
from tailrace.testing.memory.log import Message
from tailrace.topology import Blueprint

FOREVER = timedelta(days=1)
KEYS = [b"", b"a", b"a\x00", b"a\x00\x01", b"a\xff", b"ab", b"b", b"\xff", b"\xff\xff"]
TIMES = [0, 1, 2, 70_000, 70_001, 50_000_000]


class Unused:
    def process(self, record):
        raise AssertionError


class Subject:
    """A store with its changelog, and the model that it must match."""

    def __init__(self, spec, directory):
        topology = Topology().add_source("in", "in").add_processor("p", Unused, ["in"], [spec])
        self.schemas, self.directory = Blueprint(topology, "app").subtopologies[0].stores, directory
        self.changelog, self.sent, self.model, self.committed = [], [], {}, {}
        self.open()

    def open(self):
        self.state = TaskState(self.directory, self.schemas, MemoryBudget())
        self.store = self.state.stores["s"]
        unread = self.changelog[self.store.position or 0 :]
        self.store.restore([Message("t", 0, *change, None) for change in unread], len(self.changelog))
        self.store.attach(self.sent.extend, fold=True, largest_record=10**6)
        self.view = self.store.view()

    def commit(self):
        self.store.flush()
        self.changelog += self.sent
        self.sent.clear()
        self.store.note_logged(len(self.changelog) - 1)
        self.store.commit()
        self.committed = dict(self.model)

    def rollback(self):
        self.store.rollback()
        self.model, self.view = dict(self.committed), self.store.view()

    def crash(self):
        self.state.close()
        self.model = dict(self.committed)
        self.open()

    def lose_disk(self):
        self.store.wipe()
        self.crash()


class KeyValue:
    @staticmethod
    def write(view, model, rng):
        key, value = rng.choice(KEYS), rng.choice([None, b"", b"x", b"y"])
        if value is None:
            assert view.delete(key) == model.pop(key, None)
        elif rng.random() < 0.3:
            assert view.put_if_absent(key, value) == model.get(key)
            model.setdefault(key, value)
        else:
            view.put(key, value)
            model[key] = value

    @staticmethod
    def check(view, model, rng):
        rows, (lo, hi) = sorted(model.items()), (rng.choice(KEYS), rng.choice(KEYS))
        within = [row for row in rows if lo <= row[0] <= hi]
        assert list(view.all()) == rows
        assert list(view.range(lo, hi)) == within
        assert list(view.range(lo, hi, reverse=True)) == within[::-1]
        assert list(view.prefix(lo)) == [row for row in rows if row[0].startswith(lo)]
        assert view.get(lo) == model.get(lo)
        assert view.approximate_count() == len(model)


class Window:
    @staticmethod
    def write(view, model, rng):
        key, start, value = rng.choice(KEYS), rng.choice(TIMES), rng.choice([None, b"", b"x"])
        view.put(key, value, start)
        model[Windowed(key, start, start + 10)] = value

    @staticmethod
    def check(view, model, rng):
        rows = sorted(row for row in model.items() if row[1] is not None)
        key, lo, hi = rng.choice(KEYS), rng.choice(TIMES), rng.choice(TIMES)
        within = [row for row in rows if row[0].key == key and lo <= row[0].start <= hi]
        assert list(view.all()) == rows
        assert list(view.fetch(key, lo, hi)) == within
        assert list(view.fetch(key, lo, hi, reverse=True)) == within[::-1]
        assert view.get(key, lo) == model.get(Windowed(key, lo, lo + 10))
        assert view.approximate_count() == len(rows)


class Session:
    @staticmethod
    def write(view, model, rng):
        session = Windowed(rng.choice(KEYS[:4]), *sorted(rng.choices(TIMES, k=2)))
        if rng.random() < 0.3:
            assert view.delete(session) == model.pop(session, None)
        else:
            view.put(session, b"x")
            model[session] = b"x"

    @staticmethod
    def check(view, model, rng):
        rows = sorted(model.items(), key=lambda row: (row[0].key, row[0].end, row[0].start))
        key, earliest, latest = rng.choice(KEYS[:4]), rng.choice(TIMES), rng.choice(TIMES)
        own = [row for row in rows if row[0].key == key]
        assert list(view.all()) == rows
        assert list(view.fetch(key)) == own
        assert list(view.find(key, earliest, latest)) == [
            r for r in own if r[0].end >= earliest and r[0].start <= latest
        ]
        assert view.approximate_count() == len(rows)


class Versioned:
    @staticmethod
    def write(view, model, rng):
        key, time, value = rng.choice(KEYS[:4]), rng.choice(TIMES), rng.choice([None, b"", b"x"])
        view.put(key, value, time)
        model[key, time] = value

    @staticmethod
    def check(view, model, rng):
        key, as_of = rng.choice(KEYS[:4]), rng.choice([None, *TIMES])
        versions = [time for other, time in model if other == key and (as_of is None or time <= as_of)]
        value = model[key, max(versions)] if versions else None
        found = view.get(key, as_of=as_of)
        assert (found and (found.value, found.timestamp)) == (None if value is None else (value, max(versions)))


BYTES = {"key": bytes, "value": bytes}
KINDS = {
    "key_value": (KeyValue, lambda **options: stores.key_value("s", **BYTES, **options)),
    "expiring": (KeyValue, lambda **options: stores.key_value("s", ttl=FOREVER, **BYTES, **options)),
    "window": (Window, lambda **options: stores.window("s", timedelta(milliseconds=10), FOREVER, **BYTES, **options)),
    "session": (Session, lambda **options: stores.session("s", FOREVER, **BYTES, **options)),
    "versioned": (Versioned, lambda **options: stores.versioned("s", FOREVER, **BYTES, **options)),
    "lru": (KeyValue, lambda **options: stores.lru("s", 100, **BYTES, **options)),
}
STORES = [(kind, medium) for kind in KINDS for medium in ("rocksdb", "memory") if (kind, medium) != ("lru", "rocksdb")]


@pytest.fixture(params=STORES, ids="-".join)
def tested(request, tmp_path):
    kind, medium = request.param
    contract, make = KINDS[kind]
    subject = Subject(make(store=medium), tmp_path)
    yield contract, subject
    subject.state.close()


def test_it_agrees_with_a_dict_through_commits_rollbacks_crashes_and_lost_disks(tested):
    contract, subject = tested
    rng = random.Random(7)
    events = [lambda: None, subject.commit, subject.rollback, subject.crash, subject.lose_disk]
    for _ in range(250):
        contract.write(subject.view, subject.model, rng)
        rng.choices(events, weights=[70, 20, 6, 2, 2])[0]()
        contract.check(subject.view, subject.model, rng)
        contract.check(subject.store.reader(), subject.committed, rng)


def test_a_reader_cannot_write(tested):
    contract, subject = tested
    with pytest.raises(StateError, match="read-only"):
        contract.write(subject.store.reader(), {}, random.Random(1))
