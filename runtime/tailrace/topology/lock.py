"""The lock: all of a topology that stored data depends on.

It is stored in the plan and in users' repositories. Fields are only ever added, with a default, and a field at its
default is left out of the fingerprint, so that an upgrade of Tailrace changes it only where `releases` says that it
must. For the same reason the shapes' outlines are left out: two locks with one fingerprint may differ below their
types' top level.
"""

from __future__ import annotations

import hashlib
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tailrace.serdes.shapes import Shape

FORMAT_VERSION = 1


class StoreLock(Struct, frozen=True, omit_defaults=True):
    holds: str
    key: Shape
    value: Shape
    inputs: tuple[str, ...] = ()
    """The topics whose partitions it is split by."""
    changelog: str | None = None
    is_global: bool = False
    numbered: bool = False
    timed: bool = False
    """Whether its rows expire, or fall due, by stream time."""


class RepartitionLock(Struct, frozen=True, omit_defaults=True):
    key: Shape
    value: Shape
    partitions: int | None = None
    weighted: bool = False
    """Whether one record may stand for several."""
    ordered: bool = False
    """Whether its reader puts its writers' records in order of time."""


class Lock(Struct, frozen=True, omit_defaults=True):
    version: int
    subtopologies: tuple[tuple[str, ...], ...]
    """The topics and patterns that each reads."""
    stores: dict[str, StoreLock] = {}
    repartitions: dict[str, RepartitionLock] = {}
    plan_version: int = 1
    """The least that the plan must have before a task of this topology runs."""
    placements: dict[str, str] = {}
    """For each topic whose keys are not spelt and placed as Java's would be, what they go by."""
    schemaless: tuple[str, ...] = ()
    """The internal topics, and stores with none, in which a registry's serde may write records with no schema's id."""

    @property
    def fingerprint(self) -> str:
        stores = {name: summarized(store) for name, store in self.stores.items()}
        repartitions = {topic: summarized(each) for topic, each in self.repartitions.items()}
        covered = replace(self, stores=stores, repartitions=repartitions)
        return hashlib.sha256(msgspec.json.encode(covered, order="sorted")).hexdigest()[:16]


Entry = TypeVar("Entry", StoreLock, RepartitionLock)


def summarized(entry: Entry) -> Entry:
    return replace(entry, key=entry.key.summary, value=entry.value.summary)
