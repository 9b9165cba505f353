"""When a task's directory may go: once another pod has had the task, and this one no copy, for long enough. No I/O."""

from collections.abc import Iterable

from tailrace.coordination.formats import Plan
from tailrace.topology import TaskId


class Cleanup:
    def __init__(self, pod: str, fingerprint: str, delay: float) -> None:
        self._pod, self._fingerprint, self._delay = pod, fingerprint, delay
        self._replaced_since: dict[TaskId, float] = {}

    def due(self, now: float, on_disk: Iterable[TaskId], plan: Plan | None) -> list[TaskId]:
        """Pass no plan while anything is wrong with the changelogs: a disk may then hold the last copy."""
        replaced = [task for task in on_disk if plan is not None and self._is_replaced(task, plan)]
        self._replaced_since = {task: self._replaced_since.get(task, now) for task in replaced}
        return [task for task, since in self._replaced_since.items() if now - since >= self._delay]

    def _is_replaced(self, task: TaskId, plan: Plan) -> bool:
        if plan.layout is None or plan.layout.fingerprint != self._fingerprint:
            return False
        here = [member for member in plan.members if member.identity.pod == self._pod]
        if any(task in member.active or task in member.standby for member in here):
            return False
        exists = task.partition < plan.layout.tasks.get(task.subtopology, 0)
        return not exists or plan.active_member(task) is not None
