"""A worker's status and problems, from what its data loop holds. No text of a user's exception gets in."""

import time
from collections.abc import Iterator, Mapping

import msgspec

from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Layout, Plan
from tailrace.engine.copies.mirror import Mirror
from tailrace.engine.processing import Runner
from tailrace.engine.replicas import Replica
from tailrace.engine.stage import Stage
from tailrace.engine.upkeep.key_placement import KeyPlacement
from tailrace.errors import StateError
from tailrace.kafka.clients import Partition
from tailrace.serdes.losses import LostTypeError
from tailrace.spec import status
from tailrace.spec.status import Problem, Reason, Role, Severity, State, TaskState
from tailrace.topology import Blueprint, Lock, Partitioning, TaskId
from tailrace.topology.differences import differences
from tailrace.topology.graph import sources_of

_REFUSALS = {
    "OwnedByAnother": Reason.APPLICATION_ID_IN_USE,
    "IncompatibleTopology": Reason.INCOMPATIBLE_TOPOLOGY,
    "PartitionsChanged": Reason.PARTITIONS_CHANGED,
    "Resetting": Reason.RESET_IN_PROGRESS,
}
_NEEDS_A_PERSON = (
    Reason.APPLICATION_ID_IN_USE,
    Reason.INCOMPATIBLE_TOPOLOGY,
    Reason.PARTITIONS_CHANGED,
    Reason.TOPIC_MISMATCH,
    Reason.INVALID_CONFIG,
)


def state_given(problems: list[Problem], otherwise: str) -> str:
    """A problem of the whole worker, as against one task's, outweighs what it would be doing."""
    blocking = [p.reason for p in problems if p.severity == Severity.ERROR and p.task is None]
    if not blocking or otherwise in (State.DRAINING, State.STOPPED):
        return otherwise
    return State.FAILED if any(reason in _NEEDS_A_PERSON for reason in blocking) else State.WAITING


def assignment_problems(assignment: Assignment) -> Iterator[Problem]:
    if assignment.refusal is not None:
        yield Problem(reason=_REFUSALS[assignment.refusal.reason], message=assignment.refusal.message)
    if assignment.rivalry is not None:
        yield Problem(reason=Reason.APPLICATION_ID_IN_USE, message=assignment.rivalry, severity=Severity.WARNING)
    for warning in assignment.warnings:
        yield Problem(reason=Reason.STANDBYS_MISSING, message=warning, severity=Severity.WARNING)


def is_settled(plan: Plan, standbys: int) -> bool | None:
    if plan.layout is None:
        return None
    copies = [task for member in plan.members for task in member.standby]
    return (
        {task for member in plan.members for task in member.active} >= set(plan.layout.task_ids())
        and not any(member.revoked or member.draining for member in plan.members)
        and len(copies) <= standbys * sum(plan.layout.tasks.get(sub, 0) for sub in plan.layout.stateful)
    )


def lock_differences(layout: Layout, own: Lock, blueprint: Blueprint) -> list[status.Difference]:
    if layout.fingerprint == own.fingerprint:
        return []
    found = differences(msgspec.convert(layout.lock, Lock), own, blueprint)
    return [status.Difference(message=each.message, loses_state=each.loses_state) for each in found]


def placement(plan: Plan) -> dict[TaskId, status.Placement]:
    places = {task: status.Placement() for task in ([] if plan.layout is None else plan.layout.task_ids())}
    for member in plan.members:
        if (endpoint := member.identity.endpoint) is None or plan.layout is None:
            continue
        for task in places.keys() & member.active:
            places[task].active = endpoint
        for task in places.keys() & member.standby if member.fingerprint == plan.layout.fingerprint else ():
            places[task].standbys.append(endpoint)
    return places


def role_of(replica: Replica, plan: Plan, standbys: int) -> Role:
    if replica.active:
        return Role.ACTIVE
    return Role.STANDBY if 0 < len(plan.standby_members(replica.id)) <= standbys else Role.WARMUP


def task_status(replica: Replica, role: Role, stage: Stage | None, ends: Mapping[Partition, int]) -> status.Task:
    mirror, runner = replica.mirror, replica.runner
    if mirror.halt is not None or (runner is not None and runner.task.failure is not None):
        state = TaskState.PARKED
    elif (runner is not None and not runner.ledger.fills) or (mirror.caught_up and not replica.active):
        state = TaskState.RUNNING
    else:
        state = TaskState.RESTORING
    return status.Task(
        id=str(replica.id),
        role=role,
        state=state,
        inputs=[_input(replica, partition, stage, ends) for partition in replica.inputs],
        restoration=restoration_of(mirror) if state == TaskState.RESTORING else None,
        changelog_lag=None if replica.active or mirror.progress is None else mirror.progress.lag,
        stores=store_statistics(mirror),
        steps={} if runner is None else runner.task.step_times(),
    )


def restoration_of(mirror: Mirror) -> status.Restoration:
    return status.Restoration() if mirror.progress is None else mirror.progress.status()


def store_statistics(mirror: Mirror) -> list[status.Store]:
    try:
        return [store.statistics(may_scan=not mirror.is_new) for store in mirror.stores.values()]
    except StateError:
        return []  # whoever next reads or writes there deals with it


def task_problems(replica: Replica) -> Iterator[Problem]:
    name, halt = str(replica.id), replica.mirror.halt
    if halt is not None:
        severity = Severity.ERROR if replica.active else Severity.WARNING
        yield Problem(reason=halt.reason, message=halt.message, severity=severity, task=name)
    if replica.runner is not None and replica.runner.task.failure is not None:
        yield _record_problem(replica.runner)
    keepers = {} if replica.runner is None else replica.runner.ledger.keepers
    cut = (
        replica.mirror.cut if halt is None and not replica.active else [c for c, k in keepers.items() if not k.is_whole]
    )
    for changelog in cut:
        message = f"Changelog {changelog} has lost records. Keep this disk until the task has written them again."
        yield Problem(reason=Reason.CHANGELOG_LOST, message=message, severity=Severity.WARNING, task=name)
    for gap, until in replica.gaps.items():
        if time.monotonic() < until:
            yield Problem(reason=Reason.OFFSETS_LOST, message=gap, severity=Severity.WARNING, task=name)


def joined_topics(blueprint: Blueprint, partitioning: Partitioning) -> list[set[str]]:
    """The groups of topics whose equal keys must reach the same task."""
    groups = [
        {
            topic
            for sub in blueprint.subtopologies
            for topic in partitioning.inputs[sub.id]
            if any(sub.source(topic) is source for source in sources_of(nodes))
        }
        for nodes in blueprint.graph.copartitioned
    ]
    return [group for group in groups if len(group) > 1]


def misplaced_keys(samples: KeyPlacement, blueprint: Blueprint, groups: list[set[str]]) -> Iterator[Problem]:
    for message in dict.fromkeys(w for group in groups for w in samples.warnings(group, blueprint.internal_topics)):
        yield Problem(reason=Reason.KEYS_MISPLACED, message=message, severity=Severity.WARNING)


def _input(replica: Replica, partition: Partition, stage: Stage | None, ends: Mapping[Partition, int]) -> status.Input:
    (topic, number), runner, found = partition, replica.runner, replica.mirror.found
    offset, end, oldest = None, ends.get(partition), None
    if runner is not None and stage is not None and (cursor := stage.processing.feed.cursors.get(partition)):
        offset, oldest = (
            max(runner.task.position(topic) or 0, runner.resume_from[topic]),
            runner.task.next_timestamp(topic),
        )
        end = max(cursor.position + cursor.lag, end or 0)
    elif found is not None and partition in found.spans:
        committed, span = found.committed.get(partition), found.spans[partition]
        offset, end = span.start if committed is None else committed.offset, max(span.end, end or 0)
    lag = None if offset is None or end is None else max(end - offset, 0)
    oldest = runner.latest_sample if oldest is None and runner is not None else oldest
    seconds = 0.0 if lag == 0 else None if oldest is None or oldest < 0 else max(time.time() - oldest / 1000, 0)
    return status.Input(topic=topic, partition=number, offset=offset, lag=lag, lag_seconds=seconds)


def _record_problem(runner: Runner) -> Problem:
    task, failure = runner.task, runner.task.failure
    assert failure is not None
    where = status.Failure(
        type=type(failure.error).__name__,
        file=failure.file,
        line=failure.line,
        step=failure.step,
        topic=failure.topic,
        partition=failure.partition,
        offset=failure.offset,
    )
    if task.retry_at is not None:
        reason = Reason.SERVICE_UNAVAILABLE
        message = f"Task {task.id} is waiting for a service that it depends on: {where}. The log names it."
    else:
        reason = Reason.RECORD_FAILED
        remedy = "Correct the code" + ("" if failure.offset is None else ", skip the record, or set on_error")
        if isinstance(failure.error, LostTypeError):  # which on_error does not cover
            remedy = "State value= as the log says"
        message = f"Task {task.id} is parked: {failure.stage} failed with {where}. {remedy}. The log has the details."
    return Problem(reason=reason, message=message, task=str(task.id), failure=where)
