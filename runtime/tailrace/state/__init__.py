"""Stores: typed views over rows of bytes, which wait in a write buffer until their transaction has committed."""

from tailrace.state.backend import CorruptStoreError, DiskFullError
from tailrace.state.budget import MemoryBudget
from tailrace.state.header import Checkpoint, Provenance
from tailrace.state.logged import LoggedStore
from tailrace.state.schema import StoreSchema, StoreSpec
from tailrace.state.task_disk import StateLockedError
from tailrace.state.task_state import TaskState

__all__ = [
    "Checkpoint",
    "CorruptStoreError",
    "DiskFullError",
    "LoggedStore",
    "MemoryBudget",
    "Provenance",
    "StateLockedError",
    "StoreSchema",
    "StoreSpec",
    "TaskState",
]
