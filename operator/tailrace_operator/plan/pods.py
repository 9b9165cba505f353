"""A pod, as Kubernetes and the pod's own `/status` describe it together."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from tailrace.spec.status import Holdup, PodStatus, Problem, Reason, Restoration, Severity, TaskState, known_sum
from tailrace_operator import names
from tailrace_operator.names import Object
from tailrace_operator.plan.actions import Note

_STARTING = ("ContainerCreating", "PodInitializing")
_PATIENCE = timedelta(seconds=30)


@dataclass(frozen=True)
class Pod:
    body: Object
    ordinal: int
    report: PodStatus | None = None
    """None if it did not answer."""

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.body["metadata"]["uid"])

    @property
    def address(self) -> str | None:
        return self._status.get("podIP") if self._status.get("phase") == "Running" else None

    @property
    def revision(self) -> str | None:
        revision: str | None = self.body["metadata"]["labels"].get(names.REVISION_LABEL)
        return revision

    @property
    def allows_state_loss(self) -> bool:
        return names.STATE_LOSS_ANNOTATION in self.body["metadata"].get("annotations", {})

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.body["metadata"]["creationTimestamp"])

    @property
    def leaving(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    @property
    def ready(self) -> bool:
        """Kubernetes' view is some seconds old, so the pod's own word counts too."""
        by_probe = condition(self.body, "Ready").get("status") == "True"
        return by_probe and not self.leaving and (self.report is None or self.report.ready)

    @property
    def restarts(self) -> int:
        workers = [] if self.report is None else self.report.workers
        return sum(each.get("restartCount", 0) for each in self._containers) + sum(each.restarts for each in workers)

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
        return any(each.get("state", {}).get("waiting", {}).get("reason") in _STARTING for each in self._containers)

    @property
    def fault(self) -> Note | None:
        """What stops it, or some of its tasks, from working."""
        errors = (self.describe(each) for each in self.problems if each.severity == Severity.ERROR)
        return None if self.leaving else next(errors, None) or self._cannot_start()

    def broken(self, now: datetime) -> bool:
        """Whether it does no work and shows no sign of starting to, so that replacing it costs nothing."""
        if self.ready or (self.restoring and self.fault is None):
            return False
        if self.fault is not None and self.fault.reason != Reason.BROKER_UNREACHABLE:  # which may be over in a moment
            return True
        since = condition(self.body, "Ready").get("lastTransitionTime")
        is_silent = self.report is None and self.address is not None  # it could be restoring, for all we know
        patience = 4 * _PATIENCE if is_silent else _PATIENCE
        return now - (self.created if since is None else datetime.fromisoformat(since)) > patience

    def describe(self, problem: Problem) -> Note:
        failure = "" if problem.failure is None or problem.failure.type in problem.message else f" ({problem.failure})"
        return Note(problem.reason, f"{self.name}: {problem.message}{failure}", warning=True)

    def _cannot_start(self) -> Note | None:
        if (scheduled := condition(self.body, "PodScheduled")).get("reason") == "Unschedulable":
            return Note("Unschedulable", f"{self.name}: {scheduled.get('message', 'no node fits')}", warning=True)
        for container in self._containers:
            waiting = container.get("state", {}).get("waiting", {})
            reason = waiting.get("reason")
            ended = container.get("state", {}).get("terminated")
            if reason == "CrashLoopBackOff" or (ended is not None and ended.get("exitCode") != 0):
                return Note("CrashLoop", f"{self.name}: {last_words(container)}", warning=True)
            if reason is not None and reason not in _STARTING:
                word = "ImageUnavailable" if "Image" in reason else "ContainerNotCreated"
                return Note(word, f"{self.name}: {waiting.get('message', reason)}", warning=True)
        return None

    @property
    def _status(self) -> dict[str, str]:
        status: dict[str, str] = self.body.get("status", {})
        return status

    @property
    def _containers(self) -> list[Object]:
        return containers(self.body)


def _is_first_releases_refusal(problem: Problem) -> bool:
    """Tailrace 0.1.0 reports a plan of a later version as a crash."""
    failure = problem.failure
    if problem.reason != Reason.WORKER_CRASHED or failure is None:
        return False
    return failure.type == "FormatError" and (failure.file or "").endswith("tailrace/coordination/formats.py")


def containers(pod: Object) -> list[Object]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def condition(body: Object, name: str) -> Object:
    return next((each for each in body.get("status", {}).get("conditions", []) if each["type"] == name), {})


def last_words(container: Object) -> str:
    ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated", {})
    if ended.get("reason") == "OOMKilled":
        return "ran out of memory: raise spec.resources.limits.memory"
    said = ended.get("message", "").strip().rpartition("\n")[2]
    return f"exited with code {ended.get('exitCode', 'unknown')}" + (f": {said}" if said else "")


def reports(pods: Sequence[Pod]) -> list[PodStatus]:
    return [pod.report for pod in pods if pod.report is not None]


def total_lag(pods: Sequence[Pod]) -> int | None:
    """Unknown unless every task of the app is accounted for."""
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
