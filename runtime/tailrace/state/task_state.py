"""All the stores of one task, in a directory that one worker at a time may hold."""

from __future__ import annotations

import fcntl
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from tailrace.errors import StateError
from tailrace.state.budget import MemoryBudget
from tailrace.state.logged import LoggedStore
from tailrace.state.schema import StoreSchema

LOCK_FILE = ".lock"


class StateLockedError(StateError):
    """Another worker has the task's directory open."""


class TaskState:
    """A standby or a restoring task is just this; an active one has a `Task` on top.

    A `read_only` one takes no lock and sees the stores as they were when it opened them.
    """

    def __init__(
        self, directory: Path, schemas: Iterable[StoreSchema], budget: MemoryBudget, *, read_only: bool = False
    ) -> None:
        self.directory = directory
        self.budget = budget
        self.stores: dict[str, LoggedStore] = {}
        schemas = list(schemas)
        with ExitStack() as opened:
            if not read_only and any(not schema.spec.in_memory for schema in schemas):
                self._lock(opened)
            for schema in schemas:
                store = self.stores[schema.name] = LoggedStore(
                    schema, directory / schema.name, budget, read_only=read_only
                )
                opened.callback(store.close)
            self._opened = opened.pop_all()

    def _lock(self, opened: ExitStack) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            fcntl.flock(opened.enter_context((self.directory / LOCK_FILE).open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StateLockedError(f"another worker holds {self.directory}: give each its own state.dir") from None
        except OSError as error:
            raise StateError(f"cannot use {self.directory}: {error.strerror}. Check state.dir and its volume") from None

    def close(self) -> None:
        self._opened.close()
