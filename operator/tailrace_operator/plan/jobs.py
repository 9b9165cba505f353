"""How a Job is getting on, from its pods."""

from tailrace_operator.names import Kind
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import cannot_start, last_words
from tailrace_operator.plan.views import Job, PodView


def is_at_work(seen: Observation, job: Job) -> bool:
    return any(pod.phase == "Running" for pod in _attempts(seen, job))


def job_trouble(seen: Observation, job: Job) -> str | None:
    """Why the Job's latest attempt failed, or cannot start."""
    for pod in sorted(_attempts(seen, job), key=lambda pod: pod.created, reverse=True):
        if pod.phase == "Failed" and pod.containers:
            return last_words(pod, pod.containers[-1]).rstrip(".")
        if (fault := cannot_start(pod)) is not None:
            return fault.message
    return job.condition("Failed").message


def _attempts(seen: Observation, job: Job) -> list[PodView]:
    return [PodView(pod.body) for pod in seen.all(Kind.POD) if pod.controller_uid == job.uid]
