"""What people and Jobs do to an application from outside. Each call blocks, and works with or without running workers.

A change is made as a leader makes one (rule 5): open the leader's id, read the last plan, write the next. That fences
the leader, which reads the new plan and carries on.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from tailrace.config import Config
from tailrace.coordination import edits
from tailrace.coordination.formats import Plan, Reset, Skip, decode, encode
from tailrace.coordination.key_moves import may_have_moved
from tailrace.coordination.neighbours import claimed_by_others
from tailrace.coordination.offset_notes import notes_of, tag
from tailrace.coordination.planning import growth_advice
from tailrace.coordination.rewinding import Uses, afresh, goes_back, moved, staying, without_sort_times
from tailrace.coordination.saved_offsets import each_partition, reconciled, still_valid, to_save
from tailrace.errors import TailraceError
from tailrace.kafka.records import partition_counts
from tailrace.kafka.supplier import ConfluentKafka
from tailrace.ports import (
    Admin,
    Committed,
    Kafka,
    Partition,
    PlanReader,
    PlanWriter,
    Ports,
    Superseded,
    TopicInfo,
    plan_topic,
    report_topic,
    require_deletable,
)

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

Position = Literal["earliest", "latest", "committed", "processed"] | int

MAX_SKIPS = 1000  # a plan must fit in one record
_TIME_LIMIT = 60.0
PRODUCTION = Ports(ConfluentKafka)


class AdministrationError(TailraceError):
    """A reset, a skip or a deletion was refused, or could not be finished."""


class OffsetChange(NamedTuple):
    topic: str
    partition: int
    old: int | None
    new: int


class ParkedRecord(NamedTuple):
    topic: str
    partition: int
    offset: int
    cause: str
    """The exception's type, and where it was raised."""
    is_retried: bool
    """Whether the fault lies with a service or a global table's row, so that the record may well be good."""

    def __str__(self) -> str:
        return f"{self.topic}/{self.partition}@{self.offset}"


@dataclass(frozen=True, slots=True)
class ResetOutcome:
    """What a reset did or, after a dry run, would do."""

    already_done: bool = False
    offsets: tuple[OffsetChange, ...] = ()
    deleted_topics: tuple[str, ...] = ()


def read_plan(config: Config, *, ports: Ports = PRODUCTION) -> Plan | None:
    """The application's plan, or None if it has never run."""
    with connect(config, ports) as app:
        return app.published_plan()


def parked(config: Config, *, ports: Ports = PRODUCTION) -> list[ParkedRecord]:
    """The records at which tasks are parked, or were when the application stopped, and that nobody has skipped."""
    with connect(config, ports) as app:
        plan = app.published_plan()
        if plan is None:
            raise AdministrationError(f"Application {app.id} has not run on this Kafka. Check --application-id.")
        return _parked(app, plan)


def skip(config: Config, topic: str, partition: int, offset: int, *, ports: Ports = PRODUCTION) -> None:
    """Have the task that is parked at this record pass over it. Any other record is refused, since it may be good."""
    order = Skip(topic, partition, offset)
    with connect(config, ports) as app:
        plan = app.published_plan()
        if plan is None or plan.layout is None:
            raise AdministrationError(f"Application {app.id} has not run yet, so it has nothing to skip.")
        if not 0 <= partition < plan.layout.partitions.get(topic, 0):
            inputs = ", ".join(f"{name} (0 to {count - 1})" for name, count in sorted(plan.layout.partitions.items()))
            raise AdministrationError(f"Application {app.id} does not read {topic}/{partition}. It reads {inputs}.")
        end = app.admin.end_offsets([(topic, partition)])[topic, partition]
        if not 0 <= offset < end:
            raise AdministrationError(f"{topic}/{partition} has no offset {offset}: its next record will be {end}.")

        def add(latest: Plan) -> None:
            if (edited := _with_skip(app, latest, order)) is not None:
                app.write(edited)

        if _with_skip(app, plan, order) is not None:  # or the leader would be disturbed for nothing
            # This waits for a task that has only just parked, and is still committing its note.
            app.admin.committed(app.id, [(topic, partition)])
            require_parked(_parked(app, plan), topic, partition, offset)
            app.as_leader(add)


def require_parked(records: Collection[ParkedRecord], topic: str, partition: int, offset: int) -> ParkedRecord:
    for record in records:
        if record[:3] == (topic, partition, offset):
            return record
    instead = f"Parked: {', '.join(map(str, records))}." if records else "No record is parked."
    raise AdministrationError(f"No task is parked at {topic}/{partition}@{offset}, so nothing was skipped. {instead}")


def reset(
    config: Config,
    id: str,
    *,
    to: Position = "earliest",
    state: Literal["clear", "keep"] = "clear",
    uses: Uses | None = None,
    owner: str | None = None,
    dry_run: bool = False,
    ports: Ports = PRODUCTION,
) -> ResetOutcome:
    """Move the inputs to `to` and perhaps clear all state, once for each `id`. If it is interrupted, run it again.

    Given an `owner`, it refuses to touch another's application.
    """
    if not id.strip():
        raise AdministrationError("A reset needs an id, such as today's date. It runs once for each id.")
    uses = uses or Uses()
    if to == "committed" or to == "processed":
        request = Reset(id, "latest", state, "started", stays=to)
    else:
        request = Reset(id, to, state, "started")
    with connect(config, ports) as app:
        published = app.published_plan()
        plan = published or edits.first_plan(owner or "", app.wall_ms())
        app.require_owner(plan, owner)
        if _is_done(plan, id):
            return ResetOutcome(already_done=True)
        partition_counts(app.admin, uses.inputs)  # a misspelt input must stop it before anything has changed
        begun = edits.begin_reset(plan, request)
        doomed = _to_delete(app, begun, uses)
        require_deletable(doomed)
        _require_internal_offsets(app, begun)
        outcome, offsets = _foresee(app, begun, uses, fenced=False)
        if request.stays is None:
            _require_keys_in_place(app, begun, uses, offsets)
        if dry_run:
            return outcome
        if doomed and published is None and app.admin.members(app.id):
            raise AdministrationError(
                f"Group {app.id} has members that no plan lists, such as a Java application, and a reset cannot stop "
                "them. Nothing was changed. Stop them first."
            )
        app.admin.create([app.plan_topic], inputs=uses.inputs)
        return app.as_leader(lambda latest: _reset(app, latest, request, uses), owner or "")


def delete_topics(config: Config, *, owner: str | None = None, dry_run: bool = False) -> list[str]:
    """Delete the topics that the plan records, the consumer group, and last the plan itself. Return the topics."""
    with connect(config, PRODUCTION) as app:
        plan = app.published_plan()
        if plan is None:
            return []
        app.require_owner(plan, owner)
        recorded = sorted({*app.own(plan.topics), *app.admin.describe([report_topic(app.id).name])})
        if not dry_run:
            # Workers that were killed stay in the group until their sessions time out.
            deadline = time.monotonic() + config.session_timeout_ms / 1000 + 2
            while app.admin.members(app.id):
                if time.monotonic() > deadline:
                    raise AdministrationError(f"Application {app.id} still has running workers. Stop them first.")
                time.sleep(0.1)
            # With its offsets kept and its state gone, a new application under this id would count from the middle.
            app.admin.delete_group(app.id)
            app.admin.delete(recorded)
            app.admin.delete([app.plan_topic.name])
        return [*recorded, app.plan_topic.name]


class Application:
    def __init__(self, kafka: Kafka, admin: Admin, reader: PlanReader, wall_ms: Callable[[], int]) -> None:
        self.id = kafka.config.application_id
        self.kafka, self.admin, self.wall_ms = kafka, admin, wall_ms
        self.plan_topic = plan_topic(kafka.config)
        self._reader = reader
        self._writer: PlanWriter | None = None

    def published_plan(self) -> Plan | None:
        data = self._reader.latest(stable=True) if self.admin.describe([self.plan_topic.name]) else None
        return None if data is None else decode(data, Plan)

    def own(self, topics: Collection[str]) -> dict[str, TopicInfo]:
        """Those that exist, but for any that another application uses under the same name."""
        found = self.admin.describe(topics)
        claimed = claimed_by_others(self.kafka, self.admin, found)
        return {name: topic for name, topic in found.items() if name not in claimed}

    def require_owner(self, plan: Plan, owner: str | None) -> None:
        if owner is not None and owner != plan.owner:
            raise AdministrationError(
                f"Application id {self.id} belongs to {plan.owner or 'workers outside Kubernetes'}, not to "
                f"{owner or 'this command'}, so nothing was changed."
            )

    def as_leader(self, change: Callable[[Plan], _Result], first_owner: str = "") -> _Result:
        """Call `change` with the last plan, and again whenever someone else takes the log from under it."""
        deadline = time.monotonic() + _TIME_LIMIT
        while time.monotonic() < deadline:
            self._writer = self.kafka.plan_writer(threading.Event())
            data = self._reader.latest(stable=False)
            try:
                return change(edits.first_plan(first_owner, self.wall_ms()) if data is None else decode(data, Plan))
            except Superseded:
                log.debug("The leader wrote first; starting over")
        raise AdministrationError(f"Others keep writing to {self.plan_topic.name}. Run the command again.")

    def write(self, plan: Plan, offsets: Mapping[Partition, Committed] | None = None) -> None:
        assert self._writer is not None
        self._writer.write(encode(plan), offsets or {}, self._reader.group_metadata)


@contextmanager
def connect(config: Config, ports: Ports) -> Iterator[Application]:
    kafka = ports.connect(config)
    admin = kafka.admin()
    with closing(kafka.plan_reader(admin, threading.Event())) as reader:
        yield Application(kafka, admin, reader, ports.clock.wall_ms)


def _parked(app: Application, plan: Plan) -> list[ParkedRecord]:
    topics = app.admin.describe(() if plan.layout is None else plan.layout.partitions)
    partitions = each_partition({name: range(topic.partitions) for name, topic in topics.items()})
    offsets = reconciled(plan.saved, app.admin.committed(app.id, partitions, stable=False), topics)
    skipped, records = plan.skips_in({name: topic.id for name, topic in topics.items()}), []
    for (topic, number), committed in sorted(offsets.items()):
        notes = notes_of(committed)
        if notes is None or notes.parked is None or notes.topic != tag(topics[topic].id):
            continue
        if Skip(topic, number, notes.parked.offset) not in skipped:
            records.append(ParkedRecord(topic, number, *notes.parked))
    return records


def _with_skip(app: Application, plan: Plan, order: Skip) -> Plan | None:
    """None if the plan has it already. Earlier skips last as long as their records, which a reset may bring round."""
    topics = app.admin.describe(each.topic for each in (*plan.skips, order))
    ids = {name: topic.id for name, topic in topics.items()}
    if order.topic not in ids:
        raise AdministrationError(f"Topic {order.topic} has just been deleted.")
    earlier = plan.skips_in(ids)
    if order in earlier:
        return None
    starts = app.admin.start_offsets({(each.topic, each.partition) for each in earlier})
    kept = [each for each in earlier if each.offset >= starts[each.topic, each.partition]]
    if len(kept) >= MAX_SKIPS:
        raise AdministrationError(
            f"Application {app.id} already skips {len(kept):,} records, which is all that its plan may hold. "
            "Give the topology an on_error, or move past them with a reset that keeps the state."
        )
    return edits.with_skips(plan, [*kept, order], ids)


def _is_done(plan: Plan, id: str) -> bool:
    return any(each.id == id and each.phase == "done" for each in plan.resets)


def _reset(app: Application, plan: Plan, request: Reset, uses: Uses) -> ResetOutcome:
    if _is_done(plan, request.id):
        return ResetOutcome(already_done=True)
    plan = edits.begin_reset(plan, request)
    app.write(plan)
    log.info("Reset %s: stopping %d workers", request.id, len(plan.members))
    app.kafka.fence([member.incarnation for member in plan.members], threading.Event())
    outcome, offsets = _foresee(app, plan, uses, fenced=True)

    if outcome.deleted_topics:
        # Deleting is not fenced, so first make sure that nobody has finished this reset meanwhile.
        plan = replace(plan, number=plan.number + 1)
        app.write(plan)
        log.info("Reset %s: deleting %s", request.id, ", ".join(outcome.deleted_topics))
        app.admin.delete_with_offsets(app.id, outcome.deleted_topics)
    saved = to_save(offsets, app.admin.describe(topic for topic, _ in offsets))
    app.write(edits.finish_reset(plan, saved, app.wall_ms()), offsets)
    return outcome


def _to_delete(app: Application, plan: Plan, uses: Uses) -> dict[str, TopicInfo]:
    assert plan.unfinished_reset is not None
    return app.own({*plan.topics, *uses.internal} if plan.unfinished_reset.state == "clear" else ())


def _internal_offsets(app: Application, plan: Plan) -> dict[Partition, Committed]:
    """Those of the repartition topics, if the reset keeps them. No worker may be left to save them."""
    request = plan.unfinished_reset
    assert request is not None
    if request.state == "clear" or plan.layout is None:
        return {}
    topics = app.admin.describe(plan.layout.partitions.keys() & plan.topics.keys())
    partitions = each_partition({name: range(topic.partitions) for name, topic in topics.items()})
    offsets = {}
    for (topic, number), old in reconciled(plan.saved, app.admin.committed(app.id, partitions), topics).items():
        if (offset := staying(old, topics[topic].id, as_processed=request.stays != "committed")) is not None:
            offsets[topic, number] = moved(old, offset, topics[topic].id, consumed_before=True)
    return offsets


def _require_internal_offsets(app: Application, plan: Plan) -> None:
    assert plan.unfinished_reset is not None
    if plan.unfinished_reset.state == "clear":
        return
    internal = app.admin.describe(plan.consumed.keys() & plan.topics.keys())
    saved = still_valid(plan.saved, internal)
    # One at a time: under many running workers, all the offsets are seldom stable at once.
    for topic, number in each_partition({topic: plan.consumed[topic] for topic in sorted(internal)}):
        if (topic, number) not in saved and not app.admin.committed(app.id, [(topic, number)]):
            raise AdministrationError(
                f"The committed offset of {topic}/{number} is gone, so nobody can tell which of its records the "
                "state already holds. Nothing was changed. Reset with the state cleared."
            )


def _require_keys_in_place(app: Application, plan: Plan, uses: Uses, offsets: Mapping[Partition, Committed]) -> None:
    """Records from before an input gained partitions lie where their keys used to go."""
    first_counts = ({} if plan.layout is None else plan.layout.partitions) | plan.first_counts
    for name, topic in app.admin.describe(first_counts.keys() & uses.keyed).items():
        first = first_counts[name]
        partitions = [(name, number) for number in range(topic.partitions) if (name, number) in offsets]
        if not 0 < first < topic.partitions:
            continue
        ranges = {p[1]: (offsets[p].offset, end) for p, end in app.admin.end_offsets(partitions, stable=True).items()}
        if may_have_moved(app.kafka, name, ranges, range(first, topic.partitions + 1)):
            raise AdministrationError(
                f"Topic {name} has grown from {first} to {topic.partitions} partitions, and the records to be read "
                f"again do not all lie where their keys now go. Nothing was changed. {growth_advice(first)}"
            )


def _foresee(
    app: Application, plan: Plan, uses: Uses, *, fenced: bool
) -> tuple[ResetOutcome, dict[Partition, Committed]]:
    request, admin = plan.unfinished_reset, app.admin
    assert request is not None
    # Just after a reset that cleared the state, only its saved offsets tell which topics a pattern has matched.
    read = {*uses.inputs, *plan.consumed, *plan.saved_topics, *(() if plan.layout is None else plan.layout.partitions)}
    topics = admin.describe(read - plan.topics.keys())
    partitions = each_partition({name: range(topic.partitions) for name, topic in sorted(topics.items())})
    # Under many running workers, all the offsets are seldom stable at once.
    old = reconciled(plan.saved, admin.committed(app.id, partitions, stable=fenced), topics)
    consumed = set(each_partition(plan.consumed))
    if request.stays is None:
        targets = _targets(app, request, partitions, uses, old, topics)
        targets |= _intermediate_targets(app, request, partitions, uses, old, topics, consumed)
    else:
        # The plan remembers inputs that an upgrade has dropped, whose offsets expire with nobody to commit them.
        needed = consumed if plan.layout is None else {p for p in consumed if p[0] in plan.layout.partitions}
        targets = _stays(request, [p for p in partitions if p in old or p in needed], old, topics)
    offsets = {
        p: afresh(target, topics[p[0]].id)
        if request.state == "clear"
        else moved(old.get(p), target, topics[p[0]].id, consumed_before=p in consumed)
        for p, target in targets.items()
    }
    internal = _internal_offsets(app, plan) if fenced else {}
    offsets |= internal
    if any(goes_back(old.get(p), target, topics[p[0]].id) for p, target in targets.items()):
        ends = admin.end_offsets(internal)
        offsets = {partition: without_sort_times(each, ends.get(partition, 0)) for partition, each in offsets.items()}
    changes = tuple(OffsetChange(*p, old[p].offset if p in old else None, targets[p]) for p in sorted(targets))
    return ResetOutcome(False, changes, tuple(sorted(_to_delete(app, plan, uses)))), offsets


def _targets(
    app: Application,
    request: Reset,
    partitions: Collection[Partition],
    uses: Uses,
    old: Mapping[Partition, Committed],
    topics: Mapping[str, TopicInfo],
) -> dict[Partition, int]:
    starts = app.admin.start_offsets(partitions)
    if request.to == "earliest":
        return starts
    if request.to == "latest":
        targets = app.admin.end_offsets(partitions, stable=True)
    else:
        targets = app.admin.offsets_at(partitions, request.to)
    for partition in (partition for partition in partitions if partition[0] in uses.tables):
        # A table passes over no row that its store does not have.
        held = (
            None
            if request.state == "clear"
            else staying(old.get(partition), topics[partition[0]].id, as_processed=True)
        )
        targets[partition] = max(starts[partition], min(targets[partition], held or 0))
    return targets


def _intermediate_targets(
    app: Application,
    request: Reset,
    partitions: Collection[Partition],
    uses: Uses,
    old: Mapping[Partition, Committed],
    topics: Mapping[str, TopicInfo],
    consumed: Collection[Partition],
) -> dict[Partition, int]:
    """A topic of `through` is filled again from the inputs, so reading it again too would give each record twice.

    Like a repartition topic, it is passed over if the state is cleared, and otherwise goes on from where it was.
    """
    # Unless the inputs are read from their start, a table has only this topic to get its older rows from.
    names = set(uses.intermediate).difference(() if request.to == "earliest" else uses.tables)
    partitions = [partition for partition in partitions if partition[0] in names]
    if not partitions:
        return {}
    ends = app.admin.end_offsets(partitions, stable=True)
    if request.state == "clear":
        return ends
    return {
        p: max(start, min(staying(old.get(p), topics[p[0]].id, as_processed=True) or 0, ends[p]))
        for p, start in app.admin.start_offsets(partitions).items()
        if p in old or p not in consumed  # once its offset has expired, only the request can say where it goes on
    }


def _stays(
    request: Reset,
    partitions: Collection[Partition],
    old: Mapping[Partition, Committed],
    topics: Mapping[str, TopicInfo],
) -> dict[Partition, int]:
    if request.state == "clear":
        raise AdministrationError(
            f"A reset to the {request.stays} offsets goes on with the state as it is, so it cannot clear it, or follow "
            "an unfinished reset that does. Nothing was changed. Keep the state, or choose another place."
        )
    targets = {}
    for topic, number in partitions:
        offset = staying(old.get((topic, number)), topics[topic].id, as_processed=request.stays == "processed")
        if offset is None:
            raise AdministrationError(
                f"Nothing records the {request.stays} offset of {topic}/{number} any more. Nothing was changed. "
                "Choose another place, such as a time."
            )
        targets[topic, number] = offset
    return targets
