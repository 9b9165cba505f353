"""What it means for stored data when one lock takes the place of another."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from tailrace.serdes.shapes import changes, is_unchecked
from tailrace.topology.blueprint import Blueprint
from tailrace.topology.lock import Entry, Lock, RepartitionLock, StoreLock, summarized
from tailrace.topology.releases import FILLING_VERSION, Novelty, novelties
from tailrace.topology.table_sources import refillable_stores, row_stores, stores_behind


class Difference(Struct, frozen=True):
    message: str
    loses_state: bool = False
    topic: str | None = None
    """An internal topic whose records the new topology would misread."""
    orphan: str | None = None
    """An internal topic that is left behind, where its records are all that is lost."""
    needs_reset: bool = False
    """Whether allowing state loss is not enough."""
    raises: bool = False
    """Whether all that is wrong is that some rows may fail to decode, which cannot pass unnoticed."""


def differences(old: Lock, new: Lock, blueprint: Blueprint | None = None) -> list[Difference]:
    """What going from `old` to `new` changes, with all that loses or misreads state first.

    Only the `blueprint` of `new` shows what its added stores are made from.
    """
    beginnings = {} if blueprint is None else dict(_beginnings(old, blueprint))
    found = [
        *_store_differences(old, new, beginnings),
        *_repartition_differences(old, new),
        *_input_differences(old, new),
        *_release_differences(old, new, blueprint),
    ]
    if not found and old.fingerprint != new.fingerprint:
        found.append(Difference("the sub-topologies or types are arranged differently, and all state still fits"))
    return sorted(found, key=lambda difference: not difference.loses_state)


def unchecked_stores(old: Lock, new: Lock) -> list[str]:
    """The stores with fields that `old` does not record, so that only their rows can tell whether they fit."""
    return [
        name
        for name, after in new.stores.items()
        if (before := old.stores.get(name)) is not None
        and not after.is_global
        and (is_unchecked(before.key, after.key) or is_unchecked(before.value, after.value))
    ]


def _beginnings(old: Lock, blueprint: Blueprint) -> Iterator[tuple[str, Difference]]:
    for name, topic in refillable_stores(blueprint).items():
        yield name, Difference(f"store {name} is added, and is filled from {topic}")
    read = {topic for topics in old.subtopologies for topic in topics}
    for name, table in stores_behind(blueprint, read, old.stores).items():
        yield name, Difference(f"store {name} is added, and would lack the rows that table {table} already has", True)


def _store_differences(old: Lock, new: Lock, beginnings: Mapping[str, Difference]) -> Iterator[Difference]:
    added = [name for name in new.stores if name not in old.stores]
    for name, before in old.stores.items():
        after = new.stores.get(name)
        durable = before.changelog is not None and not before.is_global
        if after is None:
            twins = [other for other in added if _alike(before, new.stores[other])]
            hint = f" If {twins[0]} is the same store, give it name={name!r}." if twins else ""
            if before.numbered:
                hint = f" If its step is still there, it would take an unnamed twin's state: give it name={name!r}."
            yield Difference(
                f"store {name} is removed{', which orphans its state.' + hint if durable else ''}",
                durable,
                orphan=before.changelog if durable and not before.numbered else None,
            )
        elif (reason := _store_misreading(before, after)) is not None:
            topic = before.changelog if durable else None
            yield Difference(f"store {name} {reason}", not before.is_global, topic, raises=_only_raises(before, after))
        elif dropped := changes(before.value, after.value).dropped:
            yield Difference(f"store {name} no longer reads field {', '.join(dropped)}, and the rest still fits")
        elif summarized(replace(before, timed=after.timed)) != summarized(after):
            yield Difference(f"store {name} changes, in a way that its state still fits")
    for name in added:
        first = name.rpartition("-")[0]
        if new.stores[name].numbered and any(other.startswith(first) for other in old.stores):
            yield Difference(
                f"store {name} is added beside an unnamed one like it, and only their order tells whose the state "
                f"is. Give the older step name={first!r}, and the new one a name of its own",
                True,
            )
        else:
            yield beginnings.get(name) or Difference(f"store {name} is added, and starts empty")


def _alike(one: StoreLock, other: StoreLock) -> bool:
    return (one.holds, one.key.summary, one.value.summary) == (other.holds, other.key.summary, other.value.summary)


def _store_misreading(before: StoreLock, after: StoreLock) -> str | None:
    if before.holds != after.holds:
        return f"changes from {before.holds} to {after.holds}"
    if before.is_global != after.is_global:
        return "changes between global and partitioned"
    if before.changelog is None and after.changelog is not None:
        return "gains a changelog, which would lack the rows that it has now"
    if before.changelog is not None and after.changelog is None:
        return "loses its changelog"
    if not set(before.inputs) & set(after.inputs) and before.inputs:
        return f"was partitioned like {', '.join(before.inputs)}, and would be like {', '.join(after.inputs)}"
    return _serde_misreading(before, after)


def _serde_misreading(before: StoreLock | RepartitionLock, after: StoreLock | RepartitionLock) -> str | None:
    if (reason := changes(before.key, after.key, exactly=True).objection) is not None:
        return f"is retyped: in its keys, {reason}"
    if (reason := changes(before.value, after.value).objection) is not None:
        return f"is retyped: in its values, {reason}"
    return None


def _only_raises(before: Entry, after: Entry) -> bool:
    found = changes(before.key, after.key, exactly=True) + changes(before.value, after.value)
    return summarized(before) == summarized(after) and found.silent_loss is None


def _repartition_differences(old: Lock, new: Lock) -> Iterator[Difference]:
    for topic, before in old.repartitions.items():
        after = new.repartitions.get(topic)
        if after is None:
            message = f"repartition topic {topic} is removed, with any records still on their way"
            yield Difference(message, True, orphan=topic)
        elif before.partitions != after.partitions:
            message = f"repartition topic {topic} changes its partition count, which needs a reset"
            yield Difference(message, True, topic, needs_reset=True)
        elif (reason := _serde_misreading(before, after)) is not None:
            yield Difference(f"repartition topic {topic} {reason}", True, topic, raises=_only_raises(before, after))
        elif before.weighted and not after.weighted:
            yield Difference(f"repartition topic {topic} holds folded counts, which only count() reads", True, topic)
        elif before.ordered != after.ordered:
            yield Difference(f"repartition topic {topic} is {'now' if after.ordered else 'no longer'} put in order")
    for topic in sorted(new.repartitions.keys() - old.repartitions.keys()):
        yield Difference(f"repartition topic {topic} is added")


def _fills(old: Lock, blueprint: Blueprint) -> Iterator[Novelty]:
    read = {topic for topics in old.subtopologies for topic in topics}
    for node, source in blueprint.graph.sources():
        if not read.isdisjoint(blueprint.topics_of(source)):
            added = (name for name in row_stores(blueprint, node) if name not in old.stores)
            yield from (Novelty(FILLING_VERSION, f"store {name} is given rows that were read before") for name in added)


def _release_differences(old: Lock, new: Lock, blueprint: Blueprint | None) -> Iterator[Difference]:
    found = [*novelties(new), *(() if blueprint is None else _fills(old, blueprint))]
    if reasons := [each.description for each in found if each.plan_version > old.plan_version]:
        version = max(each.plan_version for each in found)
        others = f" (and {len(reasons) - 1} more)" if len(reasons) > 1 else ""
        yield Difference(
            f"the plan goes to version {version}, since {reasons[0]}{others}. A release of Tailrace that "
            f"reads only version {old.plan_version} can then run the application again only after a reset"
        )


def _input_differences(old: Lock, new: Lock) -> Iterator[Difference]:
    before, after = (
        {topic for topics in lock.subtopologies for topic in topics} - lock.repartitions.keys() for lock in (old, new)
    )
    yield from (Difference(f"topic {topic} is no longer read") for topic in sorted(before - after))
    yield from (Difference(f"topic {topic} is now read") for topic in sorted(after - before))
