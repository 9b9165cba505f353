"""What an app should be running now: which revision, and on how many pods. Every step of a pass works towards this."""

from dataclasses import dataclass

from tailrace.spec.app import StreamApp
from tailrace_operator.objects.revision import Revision
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.reset import Resetting, plan_reset
from tailrace_operator.plan.revisions import Described
from tailrace_operator.plan.rollout import UNFINISHED, Course, steer
from tailrace_operator.plan.scaling import desired_replicas
from tailrace_operator.plan.versions import PlanVersions
from tailrace_operator.status import AppStatus, Scaling


@dataclass(frozen=True)
class Goal:
    described: Described
    resetting: Resetting
    versions: PlanVersions
    replicas: int
    """Pods to run whenever the app is not suspended or being reset."""
    scaling: Scaling | None
    pods: int
    """Pods to run now."""
    course: Course
    revision: Revision
    """The one that pods are started with."""
    allows_state_loss: bool

    def is_new_attempt(self, status: AppStatus) -> bool:
        return status.rollout is None or status.rollout.attempt != self.course.rollout.attempt

    def recorded_in(self, status: AppStatus) -> AppStatus:
        decided = {
            "desired_replicas": self.replicas,
            "autoscaling": self.scaling,
            "revision": self.revision.name,
            "stable_revision": self.course.stable,
            "trial_revision": self.described.trial.revision,
            "rollout": self.course.rollout,
            "plan_version": self.versions.plan,
            "images": self.versions.to_remember(),
            "restart_nonce": self.described.restart_nonce,
            "reset": self.resetting.progress,
        }
        return status.model_copy(update=decided)


def set_goal(seen: Observation, app: StreamApp, described: Described) -> Goal:
    latest = described.revision
    resetting, versions = _reset(seen, app, latest)
    is_stopped = app.spec.suspend or resetting.stops_pods
    replicas, scaling = desired_replicas(seen, app, "the app is stopped" if is_stopped else _rolling(seen, latest))
    pods = 0 if is_stopped else replicas
    course = steer(seen, app, latest.name, pods, versions)
    return Goal(
        described=described,
        resetting=resetting,
        versions=versions,
        replicas=replicas,
        scaling=scaling,
        pods=pods,
        course=course,
        revision=latest if course.target == latest.name else seen.revision(course.target) or latest,
        allows_state_loss=app.spec.upgrade.allow_state_loss and not course.is_going_back,
    )


def _reset(seen: Observation, app: StreamApp, latest: Revision) -> tuple[Resetting, PlanVersions]:
    """A reset runs on a revision that can read the plan, and may leave a plan that any revision can read."""
    versions = PlanVersions.of(seen, latest)
    reader = seen.revision(seen.status.revision) if versions.shuts_out(latest.name) else None
    resetting = plan_reset(seen, app, reader or latest)
    return resetting, versions.cleared() if resetting.has_just_cleared else versions


def _rolling(seen: Observation, latest: Revision) -> str | None:
    last = seen.status.rollout
    is_rolling = last is None or last.revision != latest.name or last.phase in UNFINISHED
    return "a rollout is under way" if is_rolling else None
