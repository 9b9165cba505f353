"""How a Job is getting on, from its conditions and its pods."""

from tailrace_operator import names
from tailrace_operator.names import Kind, Object
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import Pod, condition, containers, last_words


def has_succeeded(job: Object) -> bool:
    return condition(job, "Complete").get("status") == "True"


def has_failed(job: Object) -> bool:
    return condition(job, "Failed").get("status") == "True"


def has_ended(job: Object) -> bool:
    return has_succeeded(job) or has_failed(job)


def is_at_work(seen: Observation, job: Object) -> bool:
    return any(pod.get("status", {}).get("phase") == "Running" for pod in _attempts(seen, job))


def job_trouble(seen: Observation, job: Object) -> str | None:
    """Why the Job's latest attempt failed, or cannot start."""
    for body in sorted(_attempts(seen, job), key=lambda pod: pod["metadata"]["creationTimestamp"], reverse=True):
        if body.get("status", {}).get("phase") == "Failed" and containers(body):
            return last_words(containers(body)[-1]).rstrip(".")
        if (fault := Pod(body, 0).fault) is not None:
            return fault.message
    message: str | None = condition(job, "Failed").get("message")
    return message


def _attempts(seen: Observation, job: Object) -> list[Object]:
    uid = job["metadata"]["uid"]
    return [pod for pod in seen.all(Kind.POD) if (names.controller_of(pod) or {}).get("uid") == uid]
