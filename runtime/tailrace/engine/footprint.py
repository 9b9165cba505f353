"""What a worker's tasks take before they hold a single row, and whether its limits leave room for that. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from tailrace.config import Config
from tailrace.config.memory import MIB, MemoryShares
from tailrace.spec.status import Problem, Reason, Severity
from tailrace.state import StoreSchema

# The bytes are measured, as the growth of a worker with the number of its tasks and stores.
_TASK_BYTES, _DATABASE_BYTES, _STORE_BYTES = 32 << 10, 320 << 10, 24 << 10
_DATABASE_FILES = 12  # seven for as long as it is open, and the tables that gather between two compactions
_OTHER_FILES = 128
_BUDGET_STEP = 64 * MIB


class Footprint(NamedTuple):
    tasks: int = 0
    stores: int = 0
    databases: int = 0

    @classmethod
    def of(cls, stores_by_task: Iterable[Sequence[StoreSchema]]) -> "Footprint":
        tasks = list(stores_by_task)
        databases = sum(any(not store.spec.in_memory for store in stores) for stores in tasks)
        return cls(len(tasks), sum(map(len, tasks)), databases)

    @property
    def memory_bytes(self) -> int:
        return self.tasks * _TASK_BYTES + self.databases * _DATABASE_BYTES + self.stores * _STORE_BYTES

    @property
    def files(self) -> int:
        return _OTHER_FILES + self.databases * _DATABASE_FILES

    def problems(self, config: Config, file_limit: int) -> Iterator[Problem]:
        held = f"A worker holds {self.tasks:,} tasks with {self.stores:,} stores"
        if self.files > file_limit:
            yield _warning(
                f"The limit on open files is too low, at {file_limit:,}. ({held}.) Raise the hard limit to "
                f"{self.files:,} or more, or add workers."
            )
        if not self._fits(config.memory):
            enough = next(each for each in count(_BUDGET_STEP, _BUDGET_STEP) if self._fits(MemoryShares.of(each)))
            yield _warning(
                f"The memory budget is too low, so the pod may run out of memory. ({held}.) Raise its memory limit, or "
                f"tailrace.memory.bytes if that is set, to {enough * (config.workers or 1) // MIB}Mi, or add pods."
            )

    def _fits(self, shares: MemoryShares) -> bool:
        """The caches give way by up to half of the stores' share, and the headroom can spare another quarter."""
        return self.memory_bytes <= shares.stores * 3 // 4


def _warning(message: str) -> Problem:
    return Problem(reason=Reason.LIMITS_TOO_LOW, message=message, severity=Severity.WARNING)
