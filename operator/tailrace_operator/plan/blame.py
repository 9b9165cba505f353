"""Tells a revision's own faults from those that it only suffers, which must not count towards its deadline.

Many faults can be either: no broker answers when Kafka is down, and when the revision has the wrong address. So each
reason has a rule, which goes by this evidence:

- A pod of another revision has the fault too.
- The revision has already got past it: one of its pods has been ready, or has committed.
- The revision changes nothing that the fault depends on.

A reason with no rule is the revision's own, as a crash, a failed import or a record that raises is. Where the evidence
misleads, the rollback shows it, and `rollout.py` tries the revision again.
"""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from tailrace.spec.status import Reason, WaitReason
from tailrace_operator.objects.revision import Revision
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import Pod, holdups, unrest
from tailrace_operator.status import Phase, Rollout


@dataclass(frozen=True)
class Blame:
    seen: Observation
    rollout: Rollout
    fallback: str | None
    """The revision that a rollback would return to."""

    def excuse(self, replicas: int) -> str | None:
        """What holds the rollout up, if something does and none of it is the revision's doing."""
        seen, revision = self.seen, self.rollout.revision
        excuses = [self.excuse_of(pod) for pod in seen.pods if pod.revision == revision and not pod.is_well]
        if None in excuses or any(note.reason == "Refused" for note in seen.refusals.values()):
            return None
        if excuses:
            return excuses[0]
        if seen.stateful_set is None or seen.stateful_set.revision != revision:
            return "the StatefulSet has yet to be updated"
        if len(seen.pods) < replicas:  # which is what a template that the cluster does not admit looks like
            return "a pod has yet to be created" if self._has_started() and self._fits_the_nodes() else None
        for pod in self._others:
            if not pod.ready or pod.restoring or pod.report is None:
                return unrest([pod]) if pod.fault is None else pod.fault.message
        hidden = (each for each in holdups(seen.pods, timedelta()) if each.reason == WaitReason.OPEN_TRANSACTION)
        return next(map(str, hidden), None)

    def excuse_of(self, pod: Pod) -> str | None:
        """Why a pod of the revision is not well, unless the revision may be the cause."""
        if pod.leaving:
            return f"{pod.name} is handing its tasks over"
        if pod.is_disrupted:
            return f"{pod.name} has lost its node"
        if faults := pod.faults:
            reasons = {fault.reason for fault in faults}
            causes = reasons - _SYMPTOMS or reasons
            return faults[0].message if all(map(self._is_outside, causes)) else None
        if pod.is_paused:
            return f"{pod.name} is paused"
        is_with_kubernetes = pod.being_created or not pod.containers
        return f"{pod.name} is waiting for a node or a volume" if is_with_kubernetes and self._has_started() else None

    def _is_outside(self, reason: str) -> bool:
        if (rule := RULES.get(reason)) is None:
            return False
        return rule(self) or any(fault.reason == reason for pod in self._others for fault in pod.faults)

    def _always(self) -> bool:
        return True

    def _only_if_shared(self) -> bool:
        return False

    def _has_started(self) -> bool:
        return bool(self.rollout.has_started) or self.rollout.phase == Phase.SOAKING

    def _has_committed(self) -> bool:
        return bool(self.rollout.has_committed)

    def _can_connect(self) -> bool:
        """An image can break a connection too, which shows if a pod of another revision works meanwhile."""
        others_work = any(pod.is_well and pod.report is not None for pod in self._others)
        return self._has_started() or (self._keeps(lambda revision: revision.connection) and not others_work)

    def _fits_the_nodes(self) -> bool:
        """That one pod has found room says nothing of the others."""
        return self.rollout.phase == Phase.SOAKING or self._keeps(lambda revision: revision.placement)

    def _keeps(self, part: Callable[[Revision], object]) -> bool:
        new, old = self.seen.revision(self.rollout.revision), self.seen.revision(self.fallback)
        return new is not None and old is not None and part(new) == part(old)

    @property
    def _others(self) -> list[Pod]:
        return [pod for pod in self.seen.pods if pod.revision != self.rollout.revision]


RULES: dict[str, Callable[[Blame], bool]] = {
    # No rollback would mend these.
    Reason.OPEN_TRANSACTION: Blame._always,
    Reason.RESET_IN_PROGRESS: Blame._always,
    Reason.CHANGELOG_LOST: Blame._always,
    Reason.OFFSETS_LOST: Blame._always,
    Reason.STATE_DIRECTORY_LOCKED: Blame._always,
    Reason.DISK_FULL: Blame._always,
    # A pod meets these before it is ready.
    Reason.BROKER_UNREACHABLE: Blame._can_connect,
    Reason.AUTHENTICATION_FAILED: Blame._can_connect,
    Reason.AUTHORIZATION_FAILED: Blame._has_started,
    Reason.TOPIC_MISSING: Blame._has_started,
    Reason.TOPIC_MISMATCH: Blame._has_started,
    Reason.PARTITIONS_CHANGED: Blame._has_started,
    Reason.APPLICATION_ID_IN_USE: Blame._has_started,
    "ImageUnavailable": Blame._has_started,
    "ContainerNotCreated": Blame._has_started,
    "Unschedulable": Blame._fits_the_nodes,
    # It meets these only once it takes records.
    Reason.SERVICE_UNAVAILABLE: Blame._has_committed,
    Reason.COMMIT_FAILING: Blame._has_committed,
    Reason.KEYS_MISPLACED: Blame._only_if_shared,
}
"""For each reason that need not be the revision's fault, when it is not."""

_SYMPTOMS = {Reason.STALLED, Reason.COMMIT_FAILING, "NoProgress"}
"""Any other fault of the same pod would explain these."""
