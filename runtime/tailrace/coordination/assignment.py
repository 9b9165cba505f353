"""What passes between a worker's data loop and its coordinator."""

from dataclasses import dataclass
from typing import Literal

from tailrace.coordination.formats import FIRST_VERSION, Copy, Plan
from tailrace.topology import TaskId

RefusalReason = Literal["OwnedByAnother", "IncompatibleTopology", "PartitionsChanged", "Resetting"]


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a worker may run nothing for now. It holds no keys, values or exception text."""

    reason: RefusalReason
    message: str


@dataclass(frozen=True, slots=True)
class Assignment:
    """What one incarnation is to run. A new object is made for every change, so `is` tells whether there was one."""

    plan: Plan
    """For its epoch, topic ids, pinned partition counts, consumed inputs, skips and everyone's placement."""
    incarnation: str | None
    active: frozenset[TaskId] = frozenset()
    standby: frozenset[TaskId] = frozenset()
    """Copies to keep up to date: standbys, and tasks that are about to move here."""
    fenced: bool = False
    """The incarnation is finished: drop its tasks, and open another."""
    refusal: Refusal | None = None
    """While there is one, create no topics and delete no state."""
    has_successor: bool = False
    """Another worker could take this one's tasks, so a drain is worth waiting for."""
    warnings: tuple[str, ...] = ()
    rivalry: str | None = None
    """What another program is doing under this application id, if that does not keep this one from running."""


@dataclass(frozen=True, slots=True)
class Holdings:
    """What a data loop holds, having acted on an assignment."""

    assignment: Assignment
    """The one last acted on. The loop will start no task on the strength of an earlier one."""
    active: frozenset[TaskId] = frozenset()
    """Restoring, running and parked tasks. A task leaves this set only once its last commit is known to have ended."""
    copies: tuple[Copy, ...] = ()
    """Active tasks, standbys and idle task directories of the plan's epoch."""
    consumed: frozenset[tuple[str, int]] = frozenset()
    """The input partitions for which the active tasks have a committed offset."""
    unrestorable: frozenset[TaskId] = frozenset()
    clockless: frozenset[TaskId] = frozenset()
    with_clocks: frozenset[TaskId] = frozenset()
    plan_version: int = FIRST_VERSION
    """The least that the plan must have before all its active tasks can start."""
