"""How many pods the app should have, and how many the StatefulSet may have on the way there."""

from datetime import timedelta

from tailrace.spec.app import StreamApp
from tailrace_operator.names import FIELD_MANAGER, Object
from tailrace_operator.plan.actions import Action, Patch
from tailrace_operator.plan.autoscaler import Situation, autoscale
from tailrace_operator.plan.load import Load
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import reports, task_count, unrest
from tailrace_operator.status import Scaling


def desired_replicas(seen: Observation, app: StreamApp, disturbance: str | None) -> tuple[int, Scaling | None]:
    """The count has one owner: the autoscaler, or else `spec.replicas`. With neither it stays as it is."""
    policy, kept = app.spec.autoscaling, seen.status.desired_replicas
    if kept is None and seen.stateful_set is not None:
        kept = seen.stateful_set.replicas or None
    choices = (app.spec.replicas, kept) if policy is None else (kept, app.spec.replicas, policy.min_replicas)
    replicas = next((count for count in choices if count is not None), 1)
    if policy is None:
        return replicas, None
    pods = seen.pods
    faults = (pod.fault.message for pod in pods if pod.fault is not None)
    paused = next((f"{pod.name} is paused" for pod in pods if pod.is_paused), None)
    resizing = None if len(pods) == replicas else f"waiting until there are {replicas} pods"
    situation = Situation(
        now=seen.now,
        replicas=replicas,
        workers=max([app.workers, *(len(report.workers) for report in reports(pods))]),
        tasks=task_count(pods),
        load=Load.over(timedelta(seconds=policy.window_seconds), seen.samples, pods),
        restore_seconds=max((report.restore_seconds or 0 for report in reports(pods)), default=0),
        disturbance=disturbance or resizing or unrest(pods) or paused or next(faults, None),
    )
    return autoscale(policy, situation, seen.status.autoscaling)


def keep_scale_readable(seen: Observation, app: StreamApp, replicas: int) -> list[Action]:
    """Fills in `spec.replicas`, without which the API server gives an HPA or KEDA an error in place of the scale.

    A default in the CRD would not do: it would take a running app back to one pod when its manifest drops the field.
    """
    stored = seen.stored
    changes: Object | None = None
    if app.spec.replicas is None:
        if app.spec.autoscaling is None:
            changes = {"spec": {"replicas": replicas}}
    elif stored.replicas_managers == {FIELD_MANAGER}:
        # Otherwise a manifest that later gains a count would fail a server-side apply, as a conflict with us.
        changes = stored.disowning_replicas()
    elif stored.replicas_managers == set() and app.spec.autoscaling is not None:
        # The count that we filled in would be stale, and yet be obeyed, when the autoscaler is next turned off.
        changes = {"spec": {"replicas": None}}
    return [] if changes is None else [Patch(seen.resource, changes=changes)]


def next_size(seen: Observation, wanted: int) -> tuple[int, str | None]:
    """The StatefulSet's count for now, and what a scale-in is waiting for. Pods leave one at a time."""
    pods = seen.pods
    if seen.stateful_set is not None:
        size = seen.stateful_set.replicas
    else:  # it is being recreated around its pods
        size = max((pod.ordinal + 1 for pod in pods if not pod.leaving), default=0)
    if wanted >= size or wanted == 0:
        return wanted, None
    if leaving := [pod for pod in pods if pod.ordinal >= size]:
        return size, f"{leaving[0].name} is handing its tasks over"
    last = next((pod for pod in pods if pod.ordinal == size - 1), None)
    if last is None or last.address is None or last.broken(seen.now):
        return size - 1, None
    waiting = unrest(pods) or (None if len(pods) == size else "a pod is missing")
    return (size - 1, None) if waiting is None else (size, waiting)
