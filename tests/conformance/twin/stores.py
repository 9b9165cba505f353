"""Java's stores: their definitions, and Tailrace's methods on them."""

from .serdes import key_serde, value_serde
from .values import Record, Windowed, common, duration, java, kstream, streams, to_java, to_python

Stores = streams.state.Stores


def materialized(key, value, *, name=None, store="rocksdb", cache=True, changelog=True, retention=None, versioned=None):
    """A step's `**store` options."""
    if versioned is not None:
        result = kstream.Materialized.as_(Stores.persistentVersionedKeyValueStore(name, duration(versioned)))
    else:
        result = kstream.Materialized.with_(key, value) if name is None else kstream.Materialized.as_(name)
    result = result.withKeySerde(key).withValueSerde(value)
    if store == "memory":
        result = result.withStoreType(kstream.Materialized.StoreType.IN_MEMORY)
    if not cache:
        result = result.withCachingDisabled()
    if not changelog:
        result = result.withLoggingDisabled()
    return result if retention is None else result.withRetention(duration(retention))


class Definition:
    def __init__(self, builder, supplier, view, key=None, value=None, changelog=True):
        self.name = supplier.name()
        self.key, self.value = key_serde(key), value_serde(value)
        self.java = builder(supplier, self.key, self.value)
        if not changelog:
            self.java = self.java.withLoggingDisabled()
        self.view = view


def key_value(name, *, store="rocksdb", **options):
    supply = Stores.inMemoryKeyValueStore if store == "memory" else Stores.persistentKeyValueStore
    return Definition(Stores.keyValueStoreBuilder, supply(name), KeyValueView, **options)


def lru(name, max_entries, **options):
    return Definition(Stores.keyValueStoreBuilder, Stores.lruMap(name, max_entries), KeyValueView, **options)


def window(name, size, *, retention, store="rocksdb", **options):
    supply = Stores.inMemoryWindowStore if store == "memory" else Stores.persistentWindowStore
    supplier = supply(name, duration(retention), duration(size), False)
    milliseconds = int(duration(size).toMillis())
    return Definition(Stores.windowStoreBuilder, supplier, lambda java: WindowView(java, milliseconds), **options)


def session(name, *, retention, store="rocksdb", **options):
    supply = Stores.inMemorySessionStore if store == "memory" else Stores.persistentSessionStore
    return Definition(Stores.sessionStoreBuilder, supply(name, duration(retention)), SessionView, **options)


def versioned(name, history, **options):
    supplier = Stores.persistentVersionedKeyValueStore(name, duration(history))
    return Definition(Stores.versionedKeyValueStoreBuilder, supplier, VersionedView, **options)


def _rows(iterator):
    rows = []
    while iterator.hasNext():
        row = iterator.next()
        rows.append((to_python(row.key), to_python(row.value)))
    iterator.close()
    return rows


class KeyValueView:
    def __init__(self, store):
        self.java = store

    def get(self, key):
        return to_python(self.java.get(key))

    def put(self, key, value):
        self.java.put(key, to_java(value))

    def put_if_absent(self, key, value):
        return to_python(self.java.putIfAbsent(key, to_java(value)))

    def delete(self, key):
        return to_python(self.java.delete(key))

    def range(self, low, high, reverse=False):
        return _rows((self.java.reverseRange if reverse else self.java.range)(low, high))

    def prefix(self, prefix):
        return _rows(self.java.prefixScan(prefix, common.serialization.StringSerializer()))

    def all(self):
        return _rows(self.java.all())


class WindowView:
    def __init__(self, store, size):
        self.java = store
        self.size = size

    def get(self, key, start):
        return to_python(self.java.fetch(key, start))

    def put(self, key, value, start):
        self.java.put(key, to_java(value), start)

    def fetch(self, key, low, high, reverse=False):
        instant = java.time.Instant.ofEpochMilli
        rows = _rows((self.java.backwardFetch if reverse else self.java.fetch)(key, instant(low), instant(high)))
        return [(Windowed(key, start, start + self.size), value) for start, value in rows]

    def all(self):
        return _rows(self.java.all())


class SessionView:
    def __init__(self, store):
        self.java = store

    def fetch(self, key):
        return _rows(self.java.fetch(key))

    def find(self, key, earliest_end, latest_start):
        return _rows(self.java.findSessions(key, earliest_end, latest_start))

    def put(self, session, value):
        self.java.put(to_java(session), to_java(value))

    def delete(self, session):
        self.java.remove(to_java(session))


class VersionedView:
    def __init__(self, store):
        self.java = store

    def get(self, key, as_of=None):
        found = self.java.get(key) if as_of is None else self.java.get(key, as_of)
        return None if found is None else Record(key, to_python(found.value()), int(found.timestamp()))

    def put(self, key, value, timestamp):
        self.java.put(key, to_java(value), timestamp)

    def delete(self, key, timestamp):
        self.java.delete(key, timestamp)
