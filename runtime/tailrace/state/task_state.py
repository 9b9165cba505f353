"""All the stores of one task, which reach its disk together."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from pathlib import Path

from tailrace.errors import StateError
from tailrace.state.backend import CorruptStoreError
from tailrace.state.budget import MemoryBudget
from tailrace.state.conversion import convert
from tailrace.state.logged import LoggedStore
from tailrace.state.schema import StoreSchema
from tailrace.state.task_disk import TaskDisk


class TaskState:
    """A standby or a restoring task is just this; an active one has a `Task` on top.

    A `read_only` one takes no lock and sees the stores as they were when it opened them. A `stepwise` one is not to be
    used until `open_further` says so, since converting a directory of release 0.1.0 can take long.
    """

    def __init__(
        self,
        directory: Path,
        schemas: Iterable[StoreSchema],
        budget: MemoryBudget,
        *,
        read_only: bool = False,
        stepwise: bool = False,
    ) -> None:
        self.directory = directory
        self.budget = budget
        self.stores: dict[str, LoggedStore] = {}
        self._disk = TaskDisk(directory, budget, read_only=read_only)
        self._on_disk: list[LoggedStore] = []
        self._opening = self._open(list(schemas))
        while not stepwise and not self.open_further():
            pass

    def open_further(self) -> bool:
        """Works for a few milliseconds, and says whether the stores are open. If it raises, it has closed them."""
        try:
            return next(self._opening, True) is True
        except BaseException:
            self.close()
            raise

    def _open(self, schemas: list[StoreSchema]) -> Generator[None, None, None]:
        if not self._disk.read_only:
            yield from convert(self._disk, [schema.name for schema in schemas if not schema.spec.in_memory])
        self.stores |= {schema.name: LoggedStore(schema, self._disk) for schema in schemas}
        self._on_disk = [store for store in self.stores.values() if not store.schema.spec.in_memory]
        if not self._disk.read_only:
            try:
                for store in self._on_disk:
                    yield from store.respell()
            except CorruptStoreError as error:
                self.note_damage(error)
        for damage in [store.damage for store in self._on_disk if store.damage is not None]:
            if self._disk.read_only:
                raise damage
            self.note_damage(damage)

    def commit(self) -> None:
        """Call once the transaction has committed. If it raises, the stores are behind: restore them."""
        with self._disk.one_write():
            written = [store for store in self._on_disk if store.write_commit()]
        for store in written:
            store.finish_commit()
        for store in self.stores.values():
            if store.schema.spec.in_memory:
                store.commit()

    def note_damage(self, error: CorruptStoreError) -> None:
        """Marks the stores that it affects for the rules to judge. Raises if one has no changelog to replace it."""
        damaged = [store for store in self._on_disk if error.store in (None, store.name)]
        if lost := [store.name for store in damaged if store.schema.changelog is None]:
            raise StateError(
                f"{error}. Store {lost[0]} has no changelog: to go on without its rows, delete {self.directory}"
            )
        if error.store is None:
            self._disk.damage = error
        for store in damaged:
            store.damage = error

    def close(self) -> None:
        self._opening.close()
        for store in self.stores.values():
            store.close()
        self._disk.close()
