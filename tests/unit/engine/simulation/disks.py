"""A stand-in for RocksDB, whose opening would be most of a schedule's cost, and a way to make either one fail."""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from tailrace.state.backend import BackendError, MemoryBackend
from tailrace.state.keys import END_OF_KEYS
from tailrace.state.rocks import RocksDatabase


class Volume:
    """Holds the stand-ins' rows. A database's real directory names them, so they are renamed and deleted with it."""

    def __init__(self):
        self._databases = []

    def open(self, path, _budget, *, read_only=False):
        name = path / "rows"
        if not name.is_symlink():
            path.mkdir(parents=True, exist_ok=True)
            name.symlink_to(str(len(self._databases)))
            self._databases.append(_Database(path))
        return StandIn(self._databases[int(name.readlink().name)], path, read_only)

    def lose_power(self, directory, rng):
        """RocksDB never syncs its log, so each task may come back without its last few batches."""
        for database in self._databases:
            if database.path.is_relative_to(directory):
                database.keep_batches(max(len(database.batches) - rng.randrange(4), 0))


class _Database:
    """A batch is a list of (store, rows, dropped)."""

    def __init__(self, path):
        self.path, self.stores, self.batches, self.is_locked = path, defaultdict(MemoryBackend), [], False
        self.synced = 0

    def keep_batches(self, count):
        del self.batches[max(count, self.synced) :]
        self.stores = self.copy()

    def copy(self):
        stores = defaultdict(MemoryBackend)
        for batch in self.batches:
            for store, rows, dropped in batch:
                stores[store].write(rows, dropped)
        return stores


class StandIn:
    """tests/unit/state/test_backends.py holds it to what RocksDB does."""

    def __init__(self, database, path, read_only):
        if database.is_locked and not read_only:
            raise BackendError(f"the database at {path} cannot be used: it is locked")
        database.is_locked |= not read_only
        self._database, self.path, self._read_only = database, path, read_only
        self.stores = database.copy() if read_only else database.stores
        self.backends, self._batch, self._is_closed = {}, None, False

    def backend(self, store):
        return self.backends.setdefault(store, _Backend(self, store))

    @contextmanager
    def one_write(self):
        batch = self._batch = []
        try:
            yield
        finally:
            self._batch = None
        if batch:
            self.write(batch)

    def write(self, batch):
        if self._read_only:
            raise BackendError(f"the database at {self.path} cannot be used: it is read-only")
        if self._batch is not None:
            self._batch += batch
            return
        for store, rows, dropped in batch:
            self.stores[store].write(rows, dropped)
        self._database.batches.append(batch)

    def remove(self, store):
        self.backends.pop(store, None)
        self.write([(store, {}, [(b"", END_OF_KEYS)])])

    def sync(self):
        self._database.synced = len(self._database.batches)

    def close(self):
        if not self._is_closed and not self._read_only:
            self._database.is_locked = False
        self.backends, self._is_closed = {}, True


class _Backend:
    def __init__(self, database, store):
        self._database, self._store = database, store

    def __getattr__(self, name):
        self._check_open()
        return getattr(self._database.stores[self._store], name)

    def write(self, rows, dropped=()):
        self._check_open()
        self._database.write([(self._store, dict(rows), tuple(dropped))])

    def _check_open(self):
        if self._database.backends.get(self._store) is not self:
            raise BackendError(f"store {self._store} in {self._database.path} is closed")


class _FallibleDatabase:
    def __init__(self, database, reach):
        self._database, self._reach = database, reach

    def __getattr__(self, name):
        return getattr(self._database, name)

    def backend(self, store):
        return _Fallible(self._database.backend(store), self._database.path / store, self._reach)


class _Fallible:
    def __init__(self, backend, path, reach):
        self._backend, self._path, self._reach = backend, path, reach

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def get(self, key, /):
        self._reach("disk read", self._path)
        return self._backend.get(key)

    def write(self, rows, dropped=()):
        self._reach("disk write", self._path)
        self._backend.write(rows, dropped)


@contextmanager
def disks(volume, reach):
    """Databases open on the volume, or with None on RocksDB.

    `reach(point, path)` comes before each read and write. The path is the database's, and then the store's name.
    """

    def open_database(path, budget, *, read_only=False):
        return _FallibleDatabase(
            (RocksDatabase if volume is None else volume.open)(path, budget, read_only=read_only), reach
        )

    with patch("tailrace.state.rocks.RocksDatabase", open_database):
        yield
