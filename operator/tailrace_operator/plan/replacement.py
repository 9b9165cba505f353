"""Which pods to delete, so that the StatefulSet replaces them. Deleting a pod makes it hand its tasks over.

A working pod goes only while every pod is ready, nothing is restoring and the pods already replaced work. A broken
pod that is out of date goes at once, since waiting for it could last for ever, unless its replacement would fail in
the same way. Before any of them goes a pod that could still lose state by a permission that has been withdrawn.
"""

from dataclasses import dataclass, field

from tailrace_operator.plan.actions import Action, Delete, Note
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import Pod, unrest
from tailrace_operator.plan.volumes import needs_restart_to_grow

_WITHDRAWN = Note("StateLossWithdrawn", "since state loss is no longer allowed")


@dataclass(frozen=True)
class Replacement:
    actions: list[Action] = field(default_factory=list)
    progress: Note | None = None
    """None if no pod is out of date."""


def replace_pods(
    seen: Observation, revision: str, allow_state_loss: bool, *, may_delete: bool, going_back: bool
) -> Replacement:
    """`may_delete` is false while a replacement would not be started with `revision`, or the count is changing."""
    causes = ((pod, _cause(seen, pod, revision, allow_state_loss)) for pod in reversed(seen.pods))
    outdated = [(pod, cause) for pod, cause in causes if cause is not None]
    if not outdated:
        return Replacement()
    first, cause = next((each for each in outdated if each[0].fault is not None), outdated[0])
    left = f"{len(outdated)} of {len(seen.pods)} pods are still to be replaced"
    if not may_delete or seen.stateful_set is None or not seen.stateful_set.is_observed:
        return Replacement(progress=Note(cause.reason, left))

    if withdrawn := [pod for pod, why in outdated if why == _WITHDRAWN and not pod.leaving]:
        return Replacement([_delete(pod, _WITHDRAWN) for pod in withdrawn], Note(_WITHDRAWN.reason, left))

    stale = {pod.name for pod, _ in outdated}
    current = [pod for pod in seen.pods if pod.name not in stale]
    missing = None if len(seen.pods) == seen.stateful_set.replicas else "a pod is being created or removed"
    broken = [(pod, why) for pod, why in outdated if not pod.leaving and pod.broken(seen.now)]
    shared = {pod.fault.reason for pod in current if pod.fault is not None}
    going = [(pod, why) for pod, why in broken if pod.fault is None or pod.fault.reason not in shared]
    is_replacing = any(pod.leaving for pod in seen.pods) or not all(p.ready or p.broken(seen.now) for p in current)
    if not going and not is_replacing and missing is None:
        going = broken[:1]
    if going:
        return Replacement([_delete(pod, why) for pod, why in going], Note(cause.reason, left))

    # A record that fails on both revisions must not leave a rollback half done.
    faults = (pod.fault.message for pod in current if pod.fault is not None and not (going_back and pod.ready))
    if (waiting := next(faults, None) or unrest(seen.pods) or missing) is not None:
        return Replacement(progress=Note(cause.reason, f"{left}; waiting, since {waiting}"))
    return Replacement([_delete(first, cause)], Note(cause.reason, left))


def _cause(seen: Observation, pod: Pod, revision: str, allow_state_loss: bool) -> Note | None:
    if not allow_state_loss and _could_lose_state(seen, pod):
        return _WITHDRAWN
    if pod.revision != revision:
        return Note("RevisionChanged", f"to run revision {revision}")
    if pod.refusal is not None and allow_state_loss and not pod.allows_state_loss:
        return Note("StateLossAllowed", "since state loss is now allowed")
    if pod.report is not None and pod.report.credentials_changed:
        return Note("CredentialsChanged", "to use the new credentials")
    if needs_restart_to_grow(seen, pod):
        return Note("VolumeResized", "so that its file system can grow")
    return None


def _could_lose_state(seen: Observation, pod: Pod) -> bool:
    """A topology that has once taken over, as the stable one has, never uses the permission again."""
    if not pod.allows_state_loss or pod.revision == seen.status.stable_revision:
        return False
    has_taken_over = pod.runs_the_planned_topology
    return not pod.ready if has_taken_over is None else not has_taken_over


def _delete(pod: Pod, cause: Note) -> Delete:
    return Delete(pod.body, Note(cause.reason, f"replacing {pod.name} {cause.message}"))
