"""What a topology stores that an earlier release of Tailrace would misread, and so which releases may run it.

A release ignores the fields that it does not know, so a new field alone keeps no old worker away. Two things do. A lock
with another fingerprint takes over by a switch, so old and new never run tasks together. And no task of that lock runs
until the plan has the lock's `plan_version`, which earlier releases refuse to read.

To store something new:

1. Give the lock a field for it. Its default must mean the old way, so that other topologies keep their fingerprints.
2. List it in `novelties`, with a version that no release so far can read, and raise `spec.plan_version` to that.

A lock cannot show what only some runs of a topology store. There a task that is about to store it names the version
that it needs, in its worker's `Holdings`, and does not start until the plan has it.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from tailrace.state.subscriptions import SubscriptionLayout
from tailrace.topology.lock import Lock

FILLING_VERSION = 2
"""For giving a store its table's earlier rows. Version 1 would take a store that is partly filled for a whole one."""


class Novelty(NamedTuple):
    plan_version: int
    description: str


def novelties(lock: Lock) -> Iterator[Novelty]:
    for topic, repartition in lock.repartitions.items():
        # Version 1 does not know which records beyond the committed offset were released, and would repeat them.
        if repartition.ordered:
            yield Novelty(2, f"repartition topic {topic} is read in order of time")
    for name, store in lock.stores.items():
        # Version 1 has no grace unless one is stated, and believes a row that is dated ahead, so it would expire rows
        # that are still needed. It also drops the notes that tell a trimmed changelog from a damaged one.
        if store.timed:
            yield Novelty(2, f"store {name} goes by stream time")
        # Version 1 would never send the rest of an update's answers, if they were going out in pieces.
        if store.holds == SubscriptionLayout().shape:
            yield Novelty(2, f"store {name} may hold an update that is part way through a foreign-key join")
    for topic in lock.placements:
        # Version 1 would look for a key under other bytes, or in another partition.
        yield Novelty(2, f"the keys of {topic} are spelt or placed so that equal ones meet")
    for topic in lock.schemaless:
        # Version 1 would take them for bad records, which `on_error` may leave out.
        yield Novelty(2, f"{topic} may hold records that name no schema")


def with_plan_version(lock: Lock) -> Lock:
    return replace(lock, plan_version=max((each.plan_version for each in novelties(lock)), default=1))
