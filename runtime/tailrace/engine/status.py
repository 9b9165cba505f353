"""A worker's status and problems, from what its data loop holds. It only reads.

No text of a user's exception gets in, since that may quote a record.
"""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from tailrace.config import Config
from tailrace.config.open_files import open_file_limit
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Layout, Plan
from tailrace.engine.connection import Connection
from tailrace.engine.fetcher import Fetcher
from tailrace.engine.pipeline import Pipeline
from tailrace.engine.rejections import RecordRejected
from tailrace.engine.restore.state_manager import StateManager
from tailrace.engine.task.blame import whereabouts
from tailrace.engine.task.death_watch import WorkerDied
from tailrace.engine.task.stream_task import StreamTask
from tailrace.engine.task_manager import ManagedTask, TaskManager
from tailrace.errors import GlobalRowError, StateError
from tailrace.ports import Clock, Partition
from tailrace.processors.key_checks import MisplacedKeyError
from tailrace.serdes.losses import LostTypeError
from tailrace.spec import status
from tailrace.spec.status import Counters, Problem, Reason, Role, Severity, State, TaskState, WorkerStatus
from tailrace.times import NEVER
from tailrace.topology import Blueprint, Lock, TaskId
from tailrace.topology.differences import differences

_NOTABLE_WAIT = 2.0
_REFUSALS = {
    "OwnedByAnother": Reason.APPLICATION_ID_IN_USE,
    "IncompatibleTopology": Reason.INCOMPATIBLE_TOPOLOGY,
    "PartitionsChanged": Reason.PARTITIONS_CHANGED,
    "Resetting": Reason.RESET_IN_PROGRESS,
}
_NEEDS_A_PERSON = (
    Reason.APPLICATION_ID_IN_USE,
    Reason.INCOMPATIBLE_TOPOLOGY,
    Reason.KEYS_MISPLACED,
    Reason.PARTITIONS_CHANGED,
    Reason.TOPIC_MISMATCH,
    Reason.INVALID_CONFIG,
)


def snapshot(
    connection: Connection,
    tasks: TaskManager,
    assignment: Assignment | None,
    counters: Counters,
    stalled: Iterable[Partition],
    last_commit_at: int | None,
) -> WorkerStatus:
    """Call it on the data loop's thread. What it returns shares nothing with the loop, so any thread may read it."""
    ends, standbys, now_ms = (
        connection.monitor.ends.offsets,
        connection.config.standby_replicas,
        connection.clock.wall_ms(),
    )
    return WorkerStatus(
        id=connection.worker,
        state=_state(tasks, assignment),
        problems=list(_problems(connection, tasks, stalled)),
        tasks=[
            _task_status(managed, _role_of(managed, assignment.plan, standbys), tasks.pipeline, ends, connection.clock)
            for _, managed in sorted(tasks.held.items())
            if assignment is not None
        ],
        global_stores=_store_statistics(tasks.globals),
        global_restoration=None if tasks.globals_loaded else _restoration_of(tasks.globals),
        counters=msgspec.msgpack.decode(msgspec.msgpack.encode(counters), type=Counters),
        counted_at=now_ms,
        last_commit_at=last_commit_at,
        restore_seconds=tasks.restore_seconds,
        memory=_memory(tasks),
    )


def _memory(tasks: TaskManager) -> status.Memory:
    managers = [tasks.globals, *(managed.state_manager for managed in tasks.held.values())]
    return status.Memory(
        fetches=0 if tasks.pipeline is None else tasks.pipeline.executor.fetcher.held_bytes,
        write_buffer=sum(managed.task.uncommitted_bytes for managed in tasks.held.values() if managed.task is not None),
        caches=tasks.budget.cached_bytes,
        rocksdb=tasks.budget.rocksdb_bytes,
        in_memory_stores=sum(store.in_memory_bytes for manager in managers for store in manager.stores.values()),
    )


def _state(tasks: TaskManager, assignment: Assignment | None) -> State:
    if assignment is None or tasks.pipeline is None:
        return State.STARTING
    active = [managed for managed in tasks.held.values() if managed.active]
    if not tasks.globals_loaded or any(each.task is None and each.state_manager.halt is None for each in active):
        return State.RESTORING
    members = assignment.plan.members
    placed = any(m.incarnation == assignment.incarnation and m.fingerprint is not None for m in members)
    return State.RUNNING if placed else State.STARTING


def _problems(connection: Connection, tasks: TaskManager, stalled: Iterable[Partition]) -> Iterator[Problem]:
    for managed in tasks.held.values():
        yield from _task_problems(managed, connection.config, connection.clock.monotonic())
    yield from tasks.footprint.problems(connection.config, open_file_limit())
    if (halt := tasks.globals.halt) is not None:
        yield Problem(reason=halt.reason, message=halt.message)
    if (pipeline := tasks.pipeline) is not None:
        yield from _open_transactions(pipeline.executor.fetcher)
    for topic, number in stalled:
        message = f"{topic}/{number} has had records to read for task.timeout.ms, and none has arrived."
        yield Problem(reason=Reason.STALLED, message=message)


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


def _role_of(managed: ManagedTask, plan: Plan, standbys: int) -> Role:
    if managed.active:
        return Role.ACTIVE
    return Role.STANDBY if 0 < len(plan.standby_members(managed.id)) <= standbys else Role.WARMUP


def _task_status(
    managed: ManagedTask, role: Role, pipeline: Pipeline | None, ends: Mapping[Partition, int], clock: Clock
) -> status.Task:
    manager, task, now_ms = managed.state_manager, managed.task, clock.wall_ms()
    inputs = [_input(managed, partition, pipeline, ends, now_ms) for partition in managed.inputs]
    if manager.halt is not None or (task is not None and task.failure is not None):
        state = TaskState.PARKED
    elif (task is not None and not task.notes.fills) or (manager.caught_up and not managed.active):
        state = TaskState.RUNNING
    else:
        state = TaskState.RESTORING
    return status.Task(
        id=str(managed.id),
        role=role,
        state=state,
        inputs=inputs,
        restoration=_restoration_of(manager) if state == TaskState.RESTORING else None,
        changelog_lag=None if managed.active or manager.progress is None else manager.progress.lag,
        stores=_store_statistics(manager),
        steps={} if task is None else task.step_times(),
        waiting=None if task is None or pipeline is None else _waiting(task, pipeline, clock.monotonic()),
        event_time_lag_seconds=None if task is None else _event_time_lag(task, inputs, now_ms),
    )


def _waiting(task: StreamTask, pipeline: Pipeline, now: float) -> status.Waiting | None:
    """Live records wait for a moment all the time, which is not worth telling."""
    if (wait := task.wait) is None or (cause := pipeline.executor.progress.cause_of(wait, now)) is None:
        return None
    seconds = 0.0 if task.last_took_at is None else max(now - task.last_took_at / 1000, 0)
    if not wait.is_paused and max(seconds, wait.ahead_ms / 1000) < _NOTABLE_WAIT:
        return None
    return status.Waiting(
        topic=wait.topic, paused=wait.is_paused, task=str(cause.task), reason=cause.reason, seconds=seconds
    )


def _event_time_lag(task: StreamTask, inputs: list[status.Input], now_ms: int) -> float | None:
    if all(each.lag == 0 for each in inputs):
        return 0.0
    times = [time for time in (task.stream_time, task.order.earliest_held) if 0 <= time < NEVER]
    return max(now_ms - times[0], 0) / 1000 if times else None


def _restoration_of(manager: StateManager) -> status.Restoration:
    return status.Restoration() if manager.progress is None else manager.progress.status()


def _store_statistics(manager: StateManager) -> list[status.Store]:
    try:
        return [store.statistics(may_scan=not manager.is_new) for store in manager.stores.values()]
    except StateError:
        return []  # whoever next reads or writes there deals with it


def _task_problems(managed: ManagedTask, config: Config, now: float) -> Iterator[Problem]:
    name, halt = str(managed.id), managed.state_manager.halt
    if halt is not None:
        severity = Severity.ERROR if managed.active else Severity.WARNING
        yield Problem(reason=halt.reason, message=halt.message, severity=severity, task=name)
    if managed.task is not None and managed.task.failure is not None:
        yield _record_problem(managed.task, config)
    keepers = {} if managed.task is None else managed.task.notes.keepers
    cut = (
        managed.state_manager.cut
        if halt is None and not managed.active
        else [c for c, k in keepers.items() if not k.is_whole]
    )
    for changelog in cut:
        message = f"Changelog {changelog} has lost records. Keep this disk until the task has written them again."
        yield Problem(reason=Reason.CHANGELOG_LOST, message=message, severity=Severity.WARNING, task=name)
    for gap, until in managed.gaps.items():
        if now < until:
            yield Problem(reason=Reason.OFFSETS_LOST, message=gap, severity=Severity.WARNING, task=name)


def _open_transactions(fetcher: Fetcher) -> Iterator[Problem]:
    for partition, offset in fetcher.blocks.overdue:
        task, cursor = fetcher.reader_of(partition), fetcher.source.cursors.get(partition)
        if task is not None and cursor is not None and cursor.position == offset:
            message = (
                f"{partition[0]}/{partition[1]} cannot be read from offset {offset} on, because a producer has left a "
                f"transaction open there for over task.timeout.ms. Task {task.id} waits, and loses nothing. Have the "
                "producer commit or abort: kafka-transactions.sh describe-producers names it."
            )
            yield Problem(reason=Reason.OPEN_TRANSACTION, message=message, task=str(task.id))


def _input(
    managed: ManagedTask, partition: Partition, pipeline: Pipeline | None, ends: Mapping[Partition, int], now_ms: int
) -> status.Input:
    (topic, number), task, found = partition, managed.task, managed.state_manager.found
    offset, end, oldest = None, ends.get(partition), None
    if (
        task is not None
        and pipeline is not None
        and (cursor := pipeline.executor.fetcher.source.cursors.get(partition))
    ):
        offset, oldest = (
            max(task.position(topic) or 0, task.committed_offset(topic)),
            task.next_timestamp(topic),
        )
        end = max(cursor.position + cursor.lag, end or 0)
    elif found is not None and partition in found.spans:
        committed, span = found.committed.get(partition), found.spans[partition]
        offset, end = span.start if committed is None else committed.offset, max(span.end, end or 0)
    lag = None if offset is None or end is None else max(end - offset, 0)
    oldest = task.latest_sample if oldest is None and task is not None else oldest
    seconds = 0.0 if lag == 0 else None if oldest is None or oldest < 0 else max(now_ms - oldest, 0) / 1000
    return status.Input(topic=topic, partition=number, offset=offset, lag=lag, lag_seconds=seconds)


def _record_problem(task: StreamTask, config: Config) -> Problem:
    failure = task.failure
    assert failure is not None
    where = whereabouts(failure)
    if isinstance(row := failure.error, GlobalRowError):
        reason = Reason.RECORD_FAILED
        where = msgspec.structs.replace(where, topic=row.topic, partition=None, offset=None)
        message = (
            f"Task {task.id} is parked, because step {failure.step} needs a record of the global topic {row.topic}, "
            f"dated {row.time}, that cannot be decoded. The log has its key. Write a good value or a tombstone for "
            "that key, and the task goes on by itself; or correct the table's serde."
        )
    elif task.retry_at is not None:
        reason = Reason.SERVICE_UNAVAILABLE
        message = f"Task {task.id} is waiting for a service that it depends on: {where}. The log names it."
    elif isinstance(failure.error, WorkerDied):
        reason = Reason.RECORD_FAILED
        message = (
            f"Task {task.id} is parked, because its worker kept dying at one record: {where}. It may crash a library, "
            "exit, hang or need too much memory. Skip the record, or correct the cause and restart to try it again."
        )
    else:
        reason = Reason.RECORD_FAILED
        remedy = "Correct the code" + ("" if failure.offset is None else ", skip the record, or set on_error")
        if isinstance(failure.error, LostTypeError):  # which on_error does not cover
            remedy = "State value= as the log says"
        elif isinstance(failure.error, MisplacedKeyError):  # nor this
            remedy = "Pass repartition=True to its source, which keeps the state, or skip the record"
        elif isinstance(failure.error, RecordRejected) and failure.error.remedy is not None:
            remedy = failure.error.remedy
        message = f"Task {task.id} is parked: {failure.stage} failed with {where}. {remedy}. The log has the details."
    if reason == Reason.RECORD_FAILED and where.offset is not None and where.offset >= 0:
        message += f" To skip the record, run `{_skip_command(where, config)}`."
    return Problem(reason=reason, message=message, task=str(task.id), failure=where)


def _skip_command(where: status.Failure, config: Config) -> str:
    record = f"{where.topic}/{where.partition}@{where.offset}"
    namespace, _, name = (config.owner or "").partition("/")
    if name and "TAILRACE_POD" in os.environ:  # a manifest gives an owner under `tailrace dev` too
        return shlex.join(["kubectl", "tailrace", "skip", name, record, "-n", namespace])
    return shlex.join(
        ["tailrace", "skip", record, "--application-id", config.application_id, "-b", config.bootstrap_servers]
    )
