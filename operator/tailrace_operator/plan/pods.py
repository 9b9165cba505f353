"""A pod, as Kubernetes and the pod's own `/status` describe it together."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from tailrace.spec.status import (
    Failure,
    Holdup,
    PodStatus,
    Problem,
    Reason,
    Restoration,
    Severity,
    State,
    TaskState,
    known_sum,
)
from tailrace_operator import names
from tailrace_operator.plan.actions import Note
from tailrace_operator.plan.views import Container, PodView

_STARTING = ("ContainerCreating", "PodInitializing")
_PATIENCE = timedelta(seconds=30)
CRASHES = 3
"""So many restarts are a crash loop."""
_CRASH_SHOWN = timedelta(minutes=10)  # as long as kubelet takes to forgive one
_KILL_SHOWN = timedelta(hours=1)


@dataclass(frozen=True)
class Pod(PodView):
    ordinal: int
    report: PodStatus | None = None
    """None if it did not answer."""

    @property
    def revision(self) -> str | None:
        return self.labels.get(names.REVISION_LABEL)

    @property
    def allows_state_loss(self) -> bool:
        return names.STATE_LOSS_ANNOTATION in self.annotations

    @cached_property
    def ready(self) -> bool:
        """Kubernetes' view is some seconds old, so the pod's own word counts too."""
        return self.condition("Ready").is_true and not self.leaving and (self.report is None or self.report.ready)

    @property
    def is_paused(self) -> bool:
        return self.report is not None and any(worker.state == State.PAUSED for worker in self.report.workers)

    @property
    def is_well(self) -> bool:
        return self.ready and self.fault is None and not self.is_paused

    @property
    def restarts(self) -> int:
        workers = [] if self.report is None else self.report.workers
        return sum(each.restarts for each in self.containers) + sum(each.restarts for each in workers)

    @property
    def restoring(self) -> bool:
        workers = [] if self.report is None else self.report.workers
        return any(
            worker.global_restoration is not None or any(task.state == TaskState.RESTORING for task in worker.tasks)
            for worker in workers
        )

    @property
    def problems(self) -> list[Problem]:
        return [] if self.report is None or self.leaving else self.report.problems

    @property
    def refusal(self) -> str | None:
        """Why its topology, or its release of Tailrace, may not take over the app's state."""
        for problem in self.problems:
            if problem.reason in (Reason.INCOMPATIBLE_TOPOLOGY, Reason.PLAN_TOO_NEW):
                return problem.message
            if _is_first_releases_refusal(problem):
                return "Its release of Tailrace cannot read the app's plan. Use an image with a later one."
        return None

    @property
    def runs_the_planned_topology(self) -> bool | None:
        """None until it has said."""
        locks = [] if self.report is None else [worker.lock for worker in self.report.workers]
        known = [lock for lock in locks if lock is not None and lock.plan_fingerprint is not None]
        return all(lock.fingerprint == lock.plan_fingerprint for lock in known) if known else None

    @property
    def being_created(self) -> bool:
        return any(each.waiting_reason in _STARTING for each in self.containers)

    @cached_property
    def faults(self) -> list[Note]:
        """What stops it, or some of its tasks, from working."""
        errors = [self.describe(each) for each in self.problems if each.severity == Severity.ERROR]
        return errors or list(filter(None, [cannot_start(self)]))

    @property
    def fault(self) -> Note | None:
        return next(iter(self.faults), None)

    @property
    def fault_keys(self) -> list[str]:
        """Its faults in a form that is equal for the same fault under another revision."""
        failures = [(each.reason, each.failure) for each in self.problems if each.severity == Severity.ERROR]
        return [
            reason if failure is None or failure.offset is None else f"{reason} on {_record(failure)}"
            for reason, failure in failures
        ] or [fault.reason for fault in self.faults]

    def warnings(self, now: datetime) -> list[Note]:
        """What needs a person, although it goes on working."""
        reported = [self.describe(each) for each in self.problems if each.severity != Severity.ERROR]
        crashes = (self._recent_crash(container, now) for container in self.containers if not self.leaving)
        return [*filter(None, crashes), *reported]

    def last_crash(self) -> str | None:
        """Why a container or a worker last had to start again."""
        ended = (f"{self.name}: {last_words(self, each)}" for each in self.containers if each.last_exit is not None)
        died = (self.describe(each).message for each in self.problems if each.reason == Reason.WORKER_CRASHED)
        return next(died, None) or next(ended, None)

    def _recent_crash(self, container: Container, now: datetime) -> Note | None:
        """Kubernetes calls a container that has started again healthy, however often it has been killed."""
        if (ended := container.last_exit) is None or ended.code == 0:
            return None
        age = now - (ended.time or now)
        if ended.reason == "OOMKilled" and age < _KILL_SHOWN:
            return Note("OutOfMemory", f"{self.name}: {last_words(self, container)}", warning=True)
        if container.restarts >= CRASHES and age < _CRASH_SHOWN:
            return Note("CrashLoop", f"{self.name}: {last_words(self, container)}", warning=True)
        return None

    def broken(self, now: datetime) -> bool:
        """Whether it does no work and shows no sign of starting to, so that replacing it costs nothing."""
        if self.ready or (self.restoring and self.fault is None):
            return False
        if self.fault is not None and self.fault.reason != Reason.BROKER_UNREACHABLE:  # which may be over in a moment
            return True
        is_silent = self.report is None and self.address is not None  # it could be restoring, for all we know
        patience = 4 * _PATIENCE if is_silent else _PATIENCE
        return now - (self.condition("Ready").since or self.created) > patience

    def describe(self, problem: Problem) -> Note:
        failure = "" if problem.failure is None or problem.failure.type in problem.message else f" ({problem.failure})"
        # Where the kernel kills only the worker, the container shows nothing, and the pod knows only the signal.
        limit = self.memory_limit(names.CONTAINER) if "(SIGKILL)" in problem.message else None
        memory = "" if limit is None else f" The memory limit is {limit}."
        return Note(problem.reason, f"{self.name}: {problem.message}{failure}{memory}", warning=True)


def _record(failure: Failure) -> str:
    return f"{failure.topic}/{failure.partition}@{failure.offset}"


def _is_first_releases_refusal(problem: Problem) -> bool:
    """Tailrace 0.1.0 reports a plan of a later version as a crash."""
    failure = problem.failure
    if problem.reason != Reason.WORKER_CRASHED or failure is None:
        return False
    return failure.type == "FormatError" and (failure.file or "").endswith("tailrace/coordination/formats.py")


def cannot_start(pod: PodView) -> Note | None:
    """What Kubernetes says keeps a pod from running."""
    if pod.leaving:
        return None
    if (scheduled := pod.condition("PodScheduled")).reason == "Unschedulable":
        return Note("Unschedulable", f"{pod.name}: {scheduled.message or 'no node fits'}", warning=True)
    for container in pod.containers:
        reason = container.waiting_reason
        if reason == "CrashLoopBackOff" or (container.exit is not None and container.exit.code != 0):
            word = "InstallFailed" if container.name == names.INSTALLER else "CrashLoop"
            return Note(word, f"{pod.name}: {last_words(pod, container)}", warning=True)
        if reason is not None and reason not in _STARTING:
            word = "ImageUnavailable" if "Image" in reason else "ContainerNotCreated"
            return Note(word, f"{pod.name}: {container.waiting_message or reason}", warning=True)
    return None


def last_words(pod: PodView, container: Container) -> str:
    ended = container.last_exit
    if ended is None:
        return "exited"
    if ended.reason == "OOMKilled":
        return _out_of_memory(pod, container)
    said = ended.message.strip().rpartition("\n")[2]
    return f"exited with code {ended.code}" + (f": {said}" if said else "")


def _out_of_memory(pod: PodView, container: Container) -> str:
    limit, is_app = pod.memory_limit(container.name), container.name == names.CONTAINER
    who, setting = ("", "spec.resources.limits.memory") if is_app else (f"container {container.name} ", "its limit")
    if limit is None:
        return f"{who}ran out of memory on its node, with no limit of its own: set {setting}"
    return f"{who}ran out of memory at its limit of {limit}: raise {setting}"


def reports(pods: Sequence[Pod]) -> list[PodStatus]:
    return [pod.report for pod in pods if pod.report is not None]


def total_lag(pods: Sequence[Pod]) -> int | None:
    """Unknown unless every task of the app is accounted for."""
    if any(worker.is_cut_off for report in reports(pods) for worker in report.workers):
        return None  # Tailrace 0.1.0 goes on giving the last lag that it knew
    tasks = {task.id: task for report in reports(pods) for task in report.active_tasks}
    count = task_count(pods)
    if count is None or len(tasks) < count or not all(task.inputs for task in tasks.values()):
        return None
    return known_sum(source.lag for task in tasks.values() for source in task.inputs)


def task_count(pods: Sequence[Pod]) -> int | None:
    return max((report.task_count for report in reports(pods) if report.task_count is not None), default=None)


def total_restoration(pods: Sequence[Pod]) -> Restoration | None:
    return Restoration.total(report.restoration for report in reports(pods) if report.restoration is not None)


def holdups(pods: Sequence[Pod], longer_than: timedelta) -> list[Holdup]:
    found = Holdup.among(task for report in reports(pods) for task in report.active_tasks)
    return [each for each in found if each.seconds > longer_than.total_seconds()]


def unrest(pods: Sequence[Pod]) -> str | None:
    """Why no working pod may be taken away now, or None if one may."""
    for pod in pods:
        if pod.leaving:
            return f"{pod.name} is handing its tasks over"
        if pod.restoring:
            return f"{pod.name} is restoring"
        if not pod.ready:
            return f"{pod.name} is not ready"
        if pod.report is None:
            return f"{pod.name} does not answer on port {names.PORT}"
    workers = [worker for report in reports(pods) for worker in report.workers]
    # Where two topologies run, the plan cannot come to rest until more pods have been replaced.
    is_switching = len({worker.lock.fingerprint for worker in workers if worker.lock is not None}) > 1
    if not is_switching and any(worker.settled is False for worker in workers):
        return "tasks are moving between pods"
    return None
