"""Runs `spec.reset`: stop every pod, run a Job, start them again.

The status only saves running the Job twice. What makes a reset run once is its id in the app's plan, in Kafka.
"""

from dataclasses import dataclass, replace

from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.objects.jobs import reset_job
from tailrace_operator.objects.revision import Revision
from tailrace_operator.objects.workload import owned
from tailrace_operator.plan.actions import Action, Create, Delete, Note
from tailrace_operator.plan.jobs import is_at_work, job_trouble
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.views import Job
from tailrace_operator.status import ResetProgress

SUCCEEDED = "Succeeded"
FAILED = "Failed"


@dataclass(frozen=True)
class Resetting:
    progress: ResetProgress | None
    actions: list[Action]
    stops_pods: bool
    note: Note | None = None
    has_just_cleared: bool = False


def plan_reset(seen: Observation, app: StreamApp, revision: Revision) -> Resetting:
    reset, last = app.spec.reset, seen.status.reset
    jobs = [job for job in seen.jobs if job not in seen.trials]
    finished = last if last is not None and last.phase == SUCCEEDED else None
    if reset is None or (finished is not None and finished.id == reset.id):
        kept_id = None if finished is None else finished.id  # that Job stays, for its log
        stale = [job for job in jobs if job.annotations.get(names.RESET_ANNOTATION) != kept_id]
        return Resetting(finished, _delete(seen, stale), stops_pods=not all(job.has_ended for job in stale))

    wanted = owned(reset_job(app, revision, reset), seen.resource, "job")
    name = Job(wanted).name
    job = next((each for each in jobs if each.name == name), None)
    stale = [other for other in jobs if other is not job]

    def step(phase: str, note: Note, *actions: Action) -> Resetting:
        progress = ResetProgress(id=reset.id, phase=phase, message=note.message if note.warning else None)
        return Resetting(progress, [*_delete(seen, stale), *actions], stops_pods=phase != SUCCEEDED, note=note)

    may_start_pods = seen.stateful_set is not None and seen.stateful_set.replicas > 0
    if job is None and (seen.pods or stale or may_start_pods):
        return step("Stopping", Note("Resetting", f"stopping the pods for reset {reset.id}"))
    running = Note("Resetting", f"Job {name} is running reset {reset.id}")
    if job is None:
        return step("Running", running, Create(wanted))
    if job.has_succeeded:
        done = step(SUCCEEDED, Note("ResetSucceeded", f"reset {reset.id} is done"))
        return replace(done, has_just_cleared=reset.state == "clear")
    trouble = job_trouble(seen, job)
    if job.has_failed:
        message = f"reset {reset.id} failed: {trouble}. To try again, change the spec or delete Job {name}."
        return step(FAILED, Note("ResetFailed", message, warning=True))
    if trouble is not None:
        return step("Running", Note("ResetStalled", f"Job {name} has yet to run reset {reset.id}: {trouble}", True))
    return step("Running", running)


def _delete(seen: Observation, jobs: list[Job]) -> list[Action]:
    """One that is at work is left to end, since the app cannot run after half a reset."""
    idle = [job for job in jobs if not is_at_work(seen, job)]
    return [Delete(job.body) for job in idle if not job.leaving]
