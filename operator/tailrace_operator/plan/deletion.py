"""What `deletionPolicy` removes: stop the pods, delete the topics, delete the claims, let the StreamApp go.

Only a StreamApp that asks for this has a finalizer. Every path ends by its deadline, and none needs a working app, a
status or the right to post an Event.
"""

from collections.abc import Iterable
from datetime import timedelta

from tailrace.errors import ConfigError
from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.names import Kind
from tailrace_operator.objects.jobs import clean_up_job
from tailrace_operator.objects.revision import Revision
from tailrace_operator.objects.workload import labelled
from tailrace_operator.plan.actions import MOVING, Action, Create, Delete, Note, Plan, SetFinalizer
from tailrace_operator.plan.jobs import job_trouble
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.views import Job, View


def keep_finalizer(seen: Observation, app: StreamApp) -> list[Action]:
    wanted = "Delete" in (app.spec.deletion_policy.volumes, app.spec.deletion_policy.topics)
    return [] if wanted == _has_finalizer(seen) else [SetFinalizer(seen.resource, present=wanted)]


def plan_deletion(seen: Observation, app: StreamApp | None) -> Plan:
    if not _has_finalizer(seen):
        return Plan()
    if app is None:
        return _finish(seen, [], "the spec is not valid, so nothing was deleted")
    policy = app.spec.deletion_policy
    since = max(seen.stored.deletion_time or seen.now, seen.watching_since)
    deadline = since + timedelta(seconds=policy.deadline_seconds)
    seconds_left = int((deadline - seen.now).total_seconds())
    if policy.volumes == policy.topics == "Retain":
        return _finish(seen, [], None)

    workloads = [*seen.children(Kind.STATEFUL_SET), *seen.jobs]
    if workloads or any(names.pod_ordinal(seen.name, pod.name) is not None for pod in seen.all(Kind.POD)):
        if seconds_left <= 0:
            return _finish(seen, [], "the pods did not stop in time, so topics and volumes were kept")
        return Plan(actions=_delete(workloads), period=MOVING)

    trouble = None
    if policy.topics == "Delete":
        outcome = _delete_topics(seen, app, seconds_left)
        if isinstance(outcome, Plan):
            return outcome
        trouble = None if outcome is None else f"the internal topics may remain: {outcome}"
    claims = list(seen.claims.values()) if policy.volumes == "Delete" else []
    return _finish(seen, _delete(claims), trouble)


def _delete_topics(seen: Observation, app: StreamApp, seconds_left: int) -> Plan | str | None:
    """A plan while it is under way; then why it failed, or None."""
    job = _job(seen)
    if job is not None:
        if job.has_succeeded:
            return None
        if job.has_failed or seconds_left <= 0:
            return job_trouble(seen, job) or "the deadline passed"
        return Plan(period=MOVING)
    try:
        revision = seen.revision(seen.status.revision) or Revision.build(app, "clean-up", seen.runtime_image, None)
    except ConfigError as error:
        return str(error)
    body = labelled(clean_up_job(app, revision, _job_name(seen), seconds_left), seen.resource, "job")
    create = Create(body, Note("DeletingTopics", f"Job {_job_name(seen)} is deleting the internal topics"))
    refusal = seen.refusals.get(create.key)
    if seconds_left <= 0 or (refusal is not None and "being terminated" in refusal.message):
        return "the deadline passed" if refusal is None else refusal.message
    return Plan(actions=[create], period=MOVING)


def _finish(seen: Observation, last_actions: list[Action], trouble: str | None) -> Plan:
    note = (
        Note("CleanedUp", "deletionPolicy is carried out") if trouble is None else Note("CleanUpFailed", trouble, True)
    )
    job = _job(seen)
    if job is not None and not job.has_ended:
        last_actions = [*_delete([job]), *last_actions]
    allowed = [action for action in last_actions if action.key not in seen.refusals]
    if refused := [seen.refusals[action.key].message for action in last_actions if action.key in seen.refusals]:
        note = Note("CleanUpFailed", refused[0], warning=True)
    return Plan(actions=[*allowed, SetFinalizer(seen.resource, note, present=False)])


def _has_finalizer(seen: Observation) -> bool:
    return names.FINALIZER in seen.stored.finalizers


def _job_name(seen: Observation) -> str:
    return names.job(seen.name, "clean-up", seen.stored.uid)


def _job(seen: Observation) -> Job | None:
    """It has no owner, or a foreground deletion would take it. Its name is made from the StreamApp's uid."""
    return next((Job(job.body) for job in seen.all(Kind.JOB) if job.name == _job_name(seen)), None)


def _delete(objects: Iterable[View]) -> list[Action]:
    return [Delete(each.body) for each in objects if not each.leaving]
