"""A stand-in for RocksDB, whose opening would be most of a schedule's cost, and a way to make either one fail."""

from contextlib import contextmanager
from unittest.mock import patch

from tailrace.state.backend import BackendError, MemoryBackend
from tailrace.state.rocks import RocksBackend


class Volume:
    """Holds the stand-ins' rows. A store's real directory names them, so they are renamed and deleted with it."""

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
        """RocksDB never syncs its log, so each store may come back without its last few batches."""
        for database in self._databases:
            if database.path.is_relative_to(directory):
                database.keep_batches(max(len(database.batches) - rng.randrange(4), 0))


class _Database:
    def __init__(self, path):
        self.path, self.rows, self.batches, self.is_locked = path, MemoryBackend(), [], False

    def keep_batches(self, count):
        del self.batches[count:]
        self.rows = self.copy()

    def copy(self):
        rows = MemoryBackend()
        for batch in self.batches:
            rows.write(*batch)
        return rows


class StandIn:
    """tests/unit/state/test_backends.py holds it to what RocksDB does."""

    def __init__(self, database, path, read_only):
        if database.is_locked and not read_only:
            raise BackendError(f"the store at {path} cannot be used: it is locked")
        database.is_locked |= not read_only
        self._database, self._path, self._read_only = database, path, read_only
        self._open_rows = database.copy() if read_only else database.rows

    @property
    def _rows(self):
        if self._open_rows is None:
            raise BackendError(f"the store at {self._path} is closed")
        return self._open_rows

    def get(self, key, /):
        return self._rows.get(key)

    def scan(self, low, high, reverse=False):
        return self._rows.scan(low, high, reverse)

    def write(self, rows, dropped=()):
        if self._read_only:
            raise BackendError(f"the store at {self._path} cannot be used: it is read-only")
        self._rows.write(rows, dropped)
        self._database.batches.append((dict(rows), tuple(dropped)))

    def estimate_rows(self):
        return self._rows.estimate_rows()

    def size_bytes(self):
        return self._rows.size_bytes()

    def properties(self):
        return {}

    def close(self):
        if self._open_rows is not None and not self._read_only:
            self._database.is_locked = False
        self._open_rows = None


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
    """Stores open on the volume, or with None on RocksDB. `reach(point, path)` comes before each read and write."""

    def open_store(path, budget, *, read_only=False):
        backend = (RocksBackend if volume is None else volume.open)(path, budget, read_only=read_only)
        return _Fallible(backend, path, reach)

    with patch("tailrace.state.rocks.RocksBackend", open_store):
        yield
