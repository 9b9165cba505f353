"""Tries new requirements in a Job before any pod is replaced, so that a failed install takes no good pod down.

Until the Job has succeeded, the app carries on with the revision that it has. A failure stands until the revision
changes or the Job is deleted: whoever was told that it failed must not find it rolled out later.
"""

from dataclasses import dataclass, field

from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.objects.jobs import trial_job
from tailrace_operator.objects.revision import Revision
from tailrace_operator.objects.workload import owned
from tailrace_operator.plan.actions import Action, Create, Delete, Note
from tailrace_operator.plan.jobs import job_trouble
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.views import Job


@dataclass(frozen=True)
class Trial:
    actions: list[Action] = field(default_factory=list)
    candidate: Revision | None = None
    """The revision that may not be rolled out yet, for one of the two reasons below."""
    progress: Note | None = None
    failure: Note | None = None

    @property
    def revision(self) -> str | None:
        return None if self.candidate is None else self.candidate.name


def try_install(seen: Observation, app: StreamApp, revision: Revision) -> Trial:
    wanted = Job(owned(trial_job(app, revision), seen.resource, "job")) if _needs_trial(seen, app, revision) else None
    job = next((each for each in seen.trials if wanted is not None and each.name == wanted.name), None)
    actions: list[Action] = [Delete(each.body) for each in seen.trials if each is not job and not each.leaving]
    if wanted is None or (job is not None and job.has_succeeded):
        return Trial(actions)
    trying = f"Job {wanted.name} is trying the requirements of revision {revision.name}"
    if job is None:
        return Trial([*actions, Create(wanted.body)], revision, Note("TryingInstall", trying))
    trouble = job_trouble(seen, job)
    if not job.has_failed:
        return Trial(actions, revision, Note("TryingInstall", trying if trouble is None else f"{trying}: {trouble}"))
    message = (
        f"revision {revision.name} was not rolled out, and no pod was replaced. Its trial, Job {job.name}, failed: "
        f"{trouble}. To try again, change the spec or delete the Job."
    )
    return Trial(actions, revision, failure=Note("InstallFailed", message, warning=True))


def _needs_trial(seen: Observation, app: StreamApp, revision: Revision) -> bool:
    """Once begun, a trial does not depend on the pods, which may be gone for a moment."""
    last = seen.status.rollout
    if revision.requirements is None or app.spec.suspend or last is None or seen.revision(last.revision) is None:
        return False
    if revision.name in (last.revision, seen.status.revision, seen.status.stable_revision):
        return False
    if any(job.annotations[names.TRIAL_ANNOTATION] == revision.name for job in seen.trials):
        return True
    # A pod has an address only once its install is done. With no such pod, there is none to protect.
    proven = {pod.annotations.get(names.REQUIREMENTS_ANNOTATION) for pod in seen.pods if pod.address is not None}
    return bool(proven) and revision.requirements not in proven
