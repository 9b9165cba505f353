"""Decide whether new code may take over an application's state, and keep out the releases that it leaves behind."""

import logging
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import msgspec
from msgspec.structs import replace

from tailrace.coordination import edits
from tailrace.coordination.formats import Layout, Plan, Verdict, decode, encode
from tailrace.errors import SerdeError, UnavailableError
from tailrace.ports import Admin, Kafka, KafkaTrouble, Message, partition_of, read_committed, require_deletable
from tailrace.spec.status import Reason
from tailrace.topology import Blueprint, Lock, Partitioning
from tailrace.topology.differences import Difference, differences
from tailrace.topology.samples import Sample, samples_for

log = logging.getLogger(__name__)

SAMPLE_OFFSETS = 100  # from the end of each partition


def lock_document(lock: Lock) -> dict[str, Any]:
    """The lock as it will come back from the plan."""
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(lock))
    return document


def layout_of(blueprint: Blueprint, partitioning: Partitioning) -> Layout:
    lock = blueprint.lock()
    return Layout(
        fingerprint=lock.fingerprint,
        lock=lock_document(lock),
        tasks=dict(partitioning.tasks),
        stateful=tuple(sub.id for sub in blueprint.subtopologies if any(s.changelog is not None for s in sub.stores)),
        partitions={topic: partitioning.topics[topic] for topics in partitioning.inputs.values() for topic in topics},
    )


def check_upgrade(
    kafka: Kafka, admin: Admin, blueprint: Blueprint, plan: Plan, *, left_over: bool, at_work: bool = False
) -> Verdict:
    """Compare the locks, and decode a sample of what is stored, since a lock cannot see inside a serde.

    A worker that is `left_over` from before a switch finds the new topics empty only because it looks so soon. One that
    is `at_work` when newer code joins it does not stop for rows that it might fail to decode, only for those that it
    does fail to, or would misread in silence. Otherwise one more value in an enum would stop every old pod at once.
    """
    assert plan.layout is not None
    old, new, against = msgspec.convert(plan.layout.lock, Lock), blueprint.lock(), plan.layout.fingerprint
    is_joined = at_work and new.fingerprint == against
    losses = [each for each in differences(old, new, blueprint) if each.loses_state and not (is_joined and each.raises)]
    recorded = plan.topics.keys() & {name for name, t in blueprint.internal_topics.items() if t.kind == "changelog"}
    going_back, as_of = new.fingerprint in plan.retired, None
    # No task of a topology runs until its keys are placed, so one that never got that far has written nothing.
    never_ran = bool(old.placements.keys() & plan.topics.keys() - plan.placements.keys())
    if going_back or never_ran:
        orphans = {each.orphan for each in losses if each.orphan is not None and not left_over}
        if empty := orphans - _with_records(kafka, admin, orphans):
            losses = [each for each in losses if each.orphan not in empty]
            as_of = plan.number if plan.is_idle else 0
    if not going_back:
        leftovers = _with_records(kafka, admin, recorded - {store.changelog for store in old.stores.values()})
        losses += [
            Difference(f"store {name} would not start empty, but from what an earlier one left in {topic}", True, topic)
            for name, store in new.stores.items()
            if (topic := store.changelog) in leftovers
        ]
    samples = samples_for(blueprint, old, new)
    sampled = (samples.keys() & plan.topics.keys()) - {each.topic for each in losses}
    losses += _misread(samples, _sample(kafka, admin, sampled))
    if not losses:
        return Verdict(against, as_of=as_of)
    objections = tuple(f"{each.message[0].upper()}{each.message[1:].rstrip('.')}." for each in losses)
    if new.fingerprint == against:
        # Old and new workers would run side by side, each writing what the other cannot read.
        remedy = "Undo the change, reset the application, or give the store a new name."
    elif going_back:
        # A worker keeps the permission for life, and so may have it from an earlier upgrade.
        remedy = "This topology has been replaced, and allowStateLoss never applies to going back: that needs a reset."
    elif any(each.needs_reset for each in losses):
        remedy = "Undo the change, or reset the application: allowStateLoss is not enough."
    elif not kafka.config.allow_state_loss:
        remedy = "Undo the change, reset the application, or set upgrade.allowStateLoss (tailrace.allow.state.loss)."
    else:
        discards = {each.topic for each in losses if each.topic is not None}
        require_deletable(admin.describe(discards))
        log.warning("State loss is allowed, so this topology will take over all the same. %s", " ".join(objections))
        return Verdict(against, discards=tuple(sorted(discards)))
    return Verdict(against, (*objections, remedy))


def raise_plan_version(kafka: Kafka, admin: Admin, cancelled: threading.Event, least: int) -> None:
    """In the leader's place, and by its rule 5. Raises `Superseded` if someone else writes first."""
    with closing(kafka.plan_reader(admin, cancelled)) as reader:
        writer = kafka.plan_writer(cancelled)
        if (data := reader.latest(stable=False)) is None:
            return
        plan = decode(data, Plan)
        if plan.unfinished_reset is None and (raised := edits.with_version_raised(plan, least)) != plan:
            log.info("Raising the plan to version %d, which stops the workers of earlier releases", raised.version)
            writer.write(encode(replace(raised, number=plan.number + 1)), {}, reader.group_metadata)


def _with_records(kafka: Kafka, admin: Admin, topics: Collection[str]) -> set[str]:
    """Those that hold a committed record. Offsets cannot tell, since aborted records and markers take some too."""
    return {topic for topic in topics if next(read_committed(kafka, admin, [topic]), None) is not None}


def _sample(kafka: Kafka, admin: Admin, topics: Iterable[str]) -> list[Message]:
    """The present values of the keys that were written last."""
    messages = read_committed(kafka, admin, topics, last=SAMPLE_OFFSETS)
    latest = {(partition_of(each), each.key()): each for each in messages}
    return [message for message in latest.values() if message.value() is not None]


def _misread(samples: Mapping[str, Sample], messages: Iterable[Message]) -> Iterator[Difference]:
    """At most one difference for each topic. It names the place or the field, never the contents."""
    readable = dict(samples)
    for message in messages:
        topic, partition = partition_of(message)
        if (sample := readable.get(topic)) is None:
            continue
        try:
            sample.add(message.key(), message.value() or b"")
        except UnavailableError as error:
            # A serde's own words may quote a record or a credential, and the status is open to all.
            log.warning("Cannot check %s yet: %s", sample.name, error)
            problem = f"A service that the serdes of {sample.name} need is unavailable. The log says why."
            raise KafkaTrouble(Reason.SERVICE_UNAVAILABLE, problem) from None
        except SerdeError as error:
            place = f"{topic}/{partition}@{message.offset()}"
            log.error("Cannot decode %s: %s", place, error)
            del readable[topic]
            yield Difference(f"{sample.name} holds a record that its serdes cannot decode, at {place}", True, topic)
    for topic, sample in readable.items():
        if (reason := sample.misreading()) is not None:
            yield Difference(f"{sample.name} is retyped: {reason}", True, topic)
