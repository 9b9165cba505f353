"""Notices a task that has input waiting and gets nowhere with it, whatever the cause. It only reads.

Only what is committed counts as progress, so a task that is aborted over and over makes none. A restoring task makes
progress while its stores do, and while they are converted.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from tailrace.config import Config
from tailrace.engine.task_manager import ManagedTask, TaskManager
from tailrace.spec import status
from tailrace.spec.status import Holdup, Problem, Reason, Severity, WaitReason, WorkerStatus
from tailrace.topology import TaskId

_LEAST_PATIENCE = 5.0
_REMEMBERED_SECONDS = 30.0  # a task that is lost and comes straight back goes on counting


def patience_of(config: Config) -> float:
    """`task.timeout.ms` in seconds, unless a healthy task could need longer to commit."""
    return max(config.task_timeout_ms / 1000, 2 * config.commit_interval_ms / 1000, _LEAST_PATIENCE)


@dataclass(slots=True)
class _Standing:
    since: float
    seen_at: float
    committed: object = None
    restored: int | None = None


class NoProgressWatch:
    def __init__(self, config: Config) -> None:
        self._patience = patience_of(config)
        self._tasks: dict[TaskId, _Standing] = {}

    def start_again(self) -> None:
        self._tasks.clear()

    def problems(self, now: float, tasks: TaskManager, published: WorkerStatus) -> Iterator[Problem]:
        """Call it about once a second. A task is left out where the cause is a problem of its own."""
        explained = {problem.task for problem in published.problems if problem.severity == Severity.ERROR}
        for shown in published.tasks:
            managed = tasks.held[TaskId.parse(shown.id)]
            is_overdue = managed.active and self._is_overdue(now, tasks, managed, shown)
            if is_overdue and shown.id not in explained and not _waits_behind_a_problem(tasks, managed, shown):
                yield _problem(managed, shown)
        self._tasks = {task: each for task, each in self._tasks.items() if now < each.seen_at + _REMEMBERED_SECONDS}

    def _is_overdue(self, now: float, tasks: TaskManager, managed: ManagedTask, shown: status.Task) -> bool:
        standing, task = self._tasks.setdefault(managed.id, _Standing(now, now)), managed.task
        committed = (id(task), task.advances) if task is not None and task.advances > 0 else standing.committed
        managers = [managed.state_manager] if tasks.globals_loaded else [managed.state_manager, tasks.globals]
        stores = (store for manager in managers for store in manager.stores.values())
        restored = None if task is not None else sum(sum(store.positions.values()) for store in stores)
        is_restoring = None not in (restored, standing.restored) and restored != standing.restored
        is_converting = any(manager.is_converting for manager in managers)
        if committed != standing.committed or is_restoring or is_converting or not _has_lag(managed, shown):
            standing.since = now
        standing.committed, standing.restored, standing.seen_at = committed, restored, now
        return now - standing.since >= self._patience


def _has_lag(managed: ManagedTask, shown: status.Task) -> bool:
    """Records that have been taken count until they are committed. Lag that is unknown may be any."""
    task = managed.task
    if task is not None and task.is_releasing:
        return True
    return any(
        each.lag != 0
        or (task is not None and each.topic in task.topics and each.offset != task.committed_offset(each.topic))
        for each in shown.inputs
    )


def _waits_behind_a_problem(tasks: TaskManager, managed: ManagedTask, shown: status.Task) -> bool:
    if shown.waiting is not None and shown.waiting.reason in (WaitReason.PARKED, WaitReason.OPEN_TRANSACTION):
        return True
    return tasks.pipeline is not None and any(map(tasks.pipeline.executor.fetcher.blocks.is_blocked, managed.inputs))


def _problem(managed: ManagedTask, shown: status.Task) -> Problem:
    severity = Severity.WARNING
    if (wait := shown.waiting) is not None:
        cause = str(Holdup(task=wait.task, reason=wait.reason, waiting=[shown.id], seconds=wait.seconds))
    elif managed.task is None:
        cause = "It is still opening, restoring or checking its state."
    elif managed.task.awaits_preloaded_rows:
        cause = "It waits for other tasks to pass on the rows of a preloaded table."
    else:
        severity = Severity.ERROR
        cause = "Its transactions may keep being aborted, or it waits for another of its inputs: see the log."
    message = f"Task {shown.id} has had input waiting for task.timeout.ms, and has committed none of it. {cause}"
    return Problem(reason=Reason.NO_PROGRESS, message=message, severity=severity, task=shown.id)
