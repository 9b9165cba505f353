"""A task's directory, which one worker at a time may hold, and the database in it."""

from __future__ import annotations

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

from tailrace.errors import StateError
from tailrace.state.backend import Backend, CorruptStoreError, Database
from tailrace.state.budget import MemoryBudget

LOCK_FILE = ".lock"
DATABASE = "@stores"
"""No store can have this name, so it is never the directory that release 0.1.0 gives to one."""


class StateLockedError(StateError):
    """Another worker has the task's directory open."""


class TaskDisk:
    """Nothing is made or locked until a store is opened. A `read_only` one takes no lock."""

    def __init__(self, directory: Path, budget: MemoryBudget, *, read_only: bool = False) -> None:
        self.directory, self.budget, self.read_only = directory, budget, read_only
        self.path = directory / DATABASE
        self.damage: CorruptStoreError | None = None
        """To the files that all its stores share. Then wiping one store wipes them all."""
        self.damaged_stores: dict[str, CorruptStoreError] = {}
        """Those that were found so before they were opened, as in a directory of release 0.1.0."""
        self._database: Database | None = None
        self._lock: ExitStack | None = None

    def open(self, store: str) -> Backend:
        if (damage := self.damage or self.damaged_stores.get(store)) is not None:
            raise damage
        return self.database.backend(store)

    @property
    def database(self) -> Database:
        if self._database is None:
            from tailrace.state.rocks import RocksDatabase

            self._hold()
            try:
                self._database = RocksDatabase(self.path, self.budget, read_only=self.read_only)
            except CorruptStoreError as error:
                self.damage = error
                raise
        return self._database

    def one_write(self) -> AbstractContextManager[None]:
        return nullcontext() if self._database is None else self._database.one_write()

    def wipe(self, store: str) -> None:
        if self.damaged_stores.pop(store, None) is not None:
            delete_directory(self.directory / store)
        if self.damage is not None:
            self._close_database()
            delete_directory(self.path)
            self.damage = None
        self.database.remove(store)

    def close(self) -> None:
        self._close_database()
        if self._lock is not None:
            self._lock.close()

    def _close_database(self) -> None:
        database, self._database = self._database, None
        if database is not None:
            database.close()

    def _hold(self) -> None:
        if self._lock is not None or self.read_only:
            return
        try:
            with ExitStack() as held:
                self.directory.mkdir(parents=True, exist_ok=True)
                fcntl.flock(held.enter_context((self.directory / LOCK_FILE).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lock = held.pop_all()
        except BlockingIOError:
            raise StateLockedError(f"another worker holds {self.directory}: give each its own state.dir") from None
        except OSError as error:
            raise StateError(f"cannot use {self.directory}: {error.strerror}. Check state.dir and its volume") from None


def delete_directory(path: Path) -> None:
    for _ in deleting(path):
        pass


def deleting(path: Path) -> Iterator[None]:
    """Deletes a database, or what an earlier attempt has left of it, and yields after each large file."""
    doomed = path.with_name(f"{path.name}~")
    shutil.rmtree(doomed, ignore_errors=True)
    if path.exists():
        path.rename(doomed)  # first, so that a crash midway cannot leave part of a database to be taken for the whole
        for table in list(doomed.glob("*.sst")):
            table.unlink()
            yield
        shutil.rmtree(doomed)
