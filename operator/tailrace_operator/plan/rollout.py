"""Judges a change of revision, and so decides which revision pods are started with.

    Rolling -> Soaking -> Stable      every pod runs it; then it has committed, and run well for the soak period
    Rolling -> Held                   a new pod finds that it would orphan or misread state: back to the previous one
    Rolling, Soaking -> RollingBack   it keeps crashing, or the deadline passes with no progress
                     -> Failed        the same, with nothing to go back to, or autoRollback off
    Failed -> Soaking                 its pods have recovered
    RollingBack -> RolledBack
                -> Rolling            the old revision had the very same fault, and that is over
                -> RollbackHeld       the old revision would orphan or misread what the new one wrote: forward again
    any -> RollbackHeld               the revision to go back to cannot read the plan: no pod is started with it

No deadline runs while what holds a rollout up is not the revision's fault, which `blame.py` decides. A new attempt
starts only when the revision, the upgrade policy or the reset changes. A rollback leaves the spec as it is.
"""

from dataclasses import dataclass, replace
from datetime import timedelta

from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.plan.actions import Note
from tailrace_operator.plan.blame import Blame
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import CRASHES, Pod, reports, total_lag, total_restoration, unrest
from tailrace_operator.plan.scaling import next_size
from tailrace_operator.plan.versions import PlanVersions
from tailrace_operator.status import Phase, Rollout

_RETRIES = 3
_COMMIT_SILENCE = timedelta(minutes=5)
UNFINISHED = (Phase.ROLLING, Phase.ROLLING_BACK)


@dataclass(frozen=True)
class Course:
    rollout: Rollout
    target: str
    """The revision that pods are started with."""
    stable: str | None
    note: Note | None = None
    excuse: str | None = None
    """What it waits for, with no deadline running."""
    is_idle: bool = False
    """It has run well through its soak period, and only lacks input to commit."""

    @property
    def is_going_back(self) -> bool:
        """Whether pods are started with another revision than the spec describes."""
        return self.target != self.rollout.revision

    def at(self, **changes: object) -> "Course":
        if all(getattr(self.rollout, name) == value for name, value in changes.items()):
            return self  # as in most passes, which this spares two copies
        return replace(self, rollout=self.rollout.model_copy(update=changes))

    def enter(self, phase: Phase, note: Note, target: str | None = None) -> "Course":
        message = note.message if note.warning else None
        entered = self.at(phase=phase, message=message, soak_time=None, wait_time=None)
        return replace(entered, note=note, target=target or self.target)


def steer(seen: Observation, app: StreamApp, revision: str, replicas: int, versions: PlanVersions) -> Course:
    """`revision` is the one that the spec describes, and `replicas` the number of pods that should run now."""
    return _keep_to_readers(seen, _advance(seen, app, _resume(seen, app, revision), replicas), versions)


def _advance(seen: Observation, app: StreamApp, course: Course, replicas: int) -> Course:
    revision, phase = course.rollout.revision, course.rollout.phase
    if phase in (Phase.ROLLING_BACK, Phase.ROLLED_BACK):
        return _watch_rollback(seen, course, replicas)
    if phase in (Phase.STABLE, Phase.HELD, Phase.ROLLBACK_HELD):
        return course
    if course.stable == revision and all(pod.revision == revision for pod in seen.pods):
        return course.at(phase=Phase.STABLE, message=None, progress_time=None, wait_time=None)
    if replicas == 0:
        return course.at(progress_time=None, soak_time=None, wait_time=None)
    return _judge(seen, app, course, replicas)


def _keep_to_readers(seen: Observation, course: Course, versions: PlanVersions) -> Course:
    """Whatever else was decided, pods are started only with a revision that can read the plan, if there is one."""
    rollout = course.rollout
    if rollout.phase == Phase.ROLLBACK_HELD and course.is_going_back and not versions.shuts_out(rollout.revision):
        return course.enter(Phase.ROLLING, _rolling_out(rollout.revision), rollout.revision)  # after a reset
    was_tried = rollout.phase == Phase.HELD and versions.shuts_out(rollout.revision)
    unfit = rollout.revision if was_tried else course.target
    if not versions.shuts_out(unfit):
        return course
    has_failed = rollout.phase in (Phase.ROLLING_BACK, Phase.ROLLED_BACK)
    running = [course.target, seen.status.revision, *(pod.revision for pod in seen.pods if pod.refusal is None)]
    staying = versions.first_reader(rollout.revision if has_failed else None, *running, rollout.previous_revision)
    if staying is None:
        return course
    why = f"revision {staying} stays, since {unfit} cannot take over. {versions.explain(unfit)}"
    if has_failed and rollout.message is not None:
        why += f" Revision {rollout.revision} failed: {rollout.message.partition(': ')[2]}"
    return course.enter(Phase.ROLLBACK_HELD, Note("RollbackHeld", why, warning=True), staying).at(progress_time=None)


def _rolling_out(revision: str) -> Note:
    return Note("RolloutStarted", f"rolling out revision {revision}")


def _resume(seen: Observation, app: StreamApp, revision: str) -> Course:
    status, upgrade, last = seen.status, app.spec.upgrade, seen.status.rollout
    attempt = names.digest(
        revision, upgrade.allow_state_loss, upgrade.auto_rollback, app.spec.reset and app.spec.reset.id
    )
    if last is not None and last.attempt == attempt:
        is_kept = status.revision is not None and seen.revision(status.revision) is not None
        return Course(last, status.revision if is_kept and status.revision else revision, status.stable_revision)
    previous = None if last is None else last.previous_revision
    if last is not None and status.revision != revision:
        serves = bool(seen.pods) and all(pod.revision == status.revision and pod.ready for pod in seen.pods)
        if serves or last.phase not in (Phase.ROLLING, Phase.FAILED):
            previous = status.revision
    note = None if status.revision == revision else _rolling_out(revision)
    rollout = Rollout(revision=revision, attempt=attempt, previous_revision=previous)
    return Course(rollout, revision, status.stable_revision, note)


def _judge(seen: Observation, app: StreamApp, course: Course, replicas: int) -> Course:
    revision, upgrade = course.target, app.spec.upgrade
    new = [pod for pod in seen.pods if pod.revision == revision and not pod.leaving]
    refusals = (pod.refusal for pod in new if pod.allows_state_loss or not upgrade.allow_state_loss)
    refusal = next((each for each in refusals if each is not None), None)
    if refusal is not None and (previous := _usable(seen, revision, course.rollout.previous_revision)) is not None:
        note = Note("UpgradeHeld", f"revision {revision} is held. {refusal}", warning=True)  # which ends in its remedy
        return course.enter(Phase.HELD, note, previous)

    restarts = sum(pod.restarts for pod in new)
    has_restarted = restarts > course.rollout.restarts
    course = _note_progress(seen, course, new, replicas).at(restarts=max(restarts, course.rollout.restarts))
    course = _note_evidence(course, new)
    if len(new) == len(seen.pods) >= replicas and all(pod.is_well for pod in new) and not has_restarted:
        course = _soak(seen, app, course)
        if course.rollout.progress_time is None or not _has_soaked(seen, app, course.rollout):
            return course.at(wait_time=None)
    else:
        course = course.at(soak_time=None, progress_time=course.rollout.progress_time or seen.now)
    return course if course.rollout.phase == Phase.FAILED else _hold_to_deadline(seen, app, course, new, replicas)


def _hold_to_deadline(seen: Observation, app: StreamApp, course: Course, new: list[Pod], replicas: int) -> Course:
    revision = course.target
    fallback = _usable(seen, revision, course.stable or course.rollout.previous_revision)
    blame = Blame(seen, course.rollout, fallback)
    if (excuse := blame.excuse(replicas)) is not None:
        return replace(course.at(progress_time=None, wait_time=course.rollout.wait_time or seen.now), excuse=excuse)
    culprits = [pod for pod in new if not pod.is_well and blame.excuse_of(pod) is None]
    if (failure := _failure(seen, app, course.rollout, culprits)) is None:
        return course.at(wait_time=None)
    if fallback is None or not app.spec.upgrade.auto_rollback:
        return course.enter(Phase.FAILED, Note("RolloutFailed", f"revision {revision} {failure}", warning=True))
    note = Note("RollingBack", f"revision {revision} gives way to {fallback}: it {failure}", warning=True)
    fault = next((key for pod in culprits for key in pod.fault_keys), None)
    return course.enter(Phase.ROLLING_BACK, note, fallback).at(fault=fault)


def _usable(seen: Observation, failed: str, fallback: str | None) -> str | None:
    return fallback if fallback != failed and seen.revision(fallback) is not None else None


def _note_evidence(course: Course, new: list[Pod]) -> Course:
    """What the revision has shown that it can do, which a later fault cannot take from it."""
    rollout = course.rollout
    has_started = rollout.has_started or any(pod.is_well for pod in new)
    has_committed = rollout.has_committed or any(report.commits > 0 for report in reports(new))
    return course.at(has_started=has_started or None, has_committed=has_committed or None)


def _note_progress(seen: Observation, course: Course, new: list[Pod], replicas: int) -> Course:
    rollout = course.rollout
    steps = len(new) + sum(pod.is_well for pod in new)
    restoration = total_restoration(seen.pods)
    restored = rollout.restored_records if restoration is None else restoration.done
    is_timed = rollout.progress_time is not None or rollout.soak_time is not None
    # A scale-in that comes first is not the revision's doing, so each step of it gives the revision its time again.
    size = 0 if seen.stateful_set is None else seen.stateful_set.replicas
    scales_in = next_size(seen, replicas)[0] < size and not seen.refusals
    if is_timed and steps <= rollout.steps and restored == rollout.restored_records and not scales_in:
        return course
    return course.at(progress_time=seen.now, steps=max(steps, rollout.steps), restored_records=restored)


def _soak(seen: Observation, app: StreamApp, course: Course) -> Course:
    revision, since = course.target, course.rollout.soak_time or seen.now
    if course.rollout.phase == Phase.ROLLING or _has_recovered(seen, app, course.rollout):
        course = course.enter(Phase.SOAKING, Note("RolloutComplete", f"every pod runs revision {revision}"))
        course = course.at(progress_time=seen.now)
    course = course.at(soak_time=since)
    if not _has_soaked(seen, app, course.rollout):
        return course
    if len(reports(seen.pods)) == len(seen.pods) and _commits(seen):
        stable = course.enter(Phase.STABLE, Note("RevisionStable", f"revision {revision} is stable"))
        return replace(stable.at(progress_time=None), stable=revision)
    # With no input a revision proves nothing either way, so it stays on trial with no deadline running.
    if not (lag := total_lag(seen.pods)) or any(pod.restoring for pod in seen.pods):
        return replace(course.at(progress_time=None), is_idle=lag == 0)
    return course.at(progress_time=course.rollout.progress_time or seen.now)


def _has_recovered(seen: Observation, app: StreamApp, rollout: Rollout) -> bool:
    """Given that its pods are well now. Pods that crash are well between crashes, so they must stay so for a while."""
    if rollout.phase != Phase.FAILED or (rollout.restarts > 0 and not _has_soaked(seen, app, rollout)):
        return False
    return total_lag(seen.pods) == 0 or _commits(seen)


def _has_soaked(seen: Observation, app: StreamApp, rollout: Rollout) -> bool:
    soak = timedelta(seconds=app.spec.upgrade.soak_seconds)
    return rollout.soak_time is not None and seen.now - rollout.soak_time >= soak


def _commits(seen: Observation) -> bool:
    workers = [worker for report in reports(seen.pods) for worker in report.workers if worker.counters.commits > 0]
    recently = (seen.now - _COMMIT_SILENCE).timestamp() * 1000
    is_caught_up = total_lag(seen.pods) == 0
    return any(is_caught_up or (worker.last_commit_at or 0) >= recently for worker in workers)


def _failure(seen: Observation, app: StreamApp, rollout: Rollout, culprits: list[Pod]) -> str | None:
    """`culprits` are the revision's pods that are not well, and have no excuse."""
    cause = next((pod.fault.message for pod in culprits if pod.fault is not None), None)
    cause = cause or next(filter(None, (pod.last_crash() for pod in culprits)), None)
    if any(pod.restarts >= CRASHES for pod in culprits):
        return f"keeps crashing. {cause or ''}".rstrip()
    upgrade = app.spec.upgrade
    since = max(rollout.progress_time or seen.now, seen.watching_since)
    allowed = upgrade.deadline_seconds + (upgrade.soak_seconds if rollout.phase == Phase.SOAKING else 0)
    if seen.now - since <= timedelta(seconds=allowed):
        return None
    refused = next((note.message for note in seen.refusals.values()), None)
    cause = cause or refused or unrest(seen.pods) or "Its pods were not created, or committed nothing."
    return f"made no progress for {upgrade.deadline_seconds} s. {cause}"


def _watch_rollback(seen: Observation, course: Course, replicas: int) -> Course:
    rollout = course.rollout
    old = [pod for pod in seen.pods if pod.revision == course.target and not pod.leaving]
    refusal = next((pod.refusal for pod in old if pod.refusal is not None), None)
    if refusal is not None:
        message = f"revision {rollout.revision} failed, but {course.target} cannot take its state back. {refusal}"
        return course.enter(Phase.ROLLBACK_HELD, Note("RollbackHeld", message, warning=True), rollout.revision)
    if rollout.is_fault_shared and old and len(old) == len(seen.pods) and _is_fault_over(old):
        retries = (rollout.retries or 0) + 1
        again = Rollout(
            revision=rollout.revision, attempt=rollout.attempt, previous_revision=course.target, retries=retries
        )
        return Course(again, rollout.revision, course.stable, _rolling_out(rollout.revision))
    if _shares_the_fault(rollout, old):
        why = f"Revision {course.target} has the same fault, so {rollout.revision} is tried again once that is over."
        return course.at(is_fault_shared=True, message=f"{(rollout.message or '').rstrip('.')}. {why}")
    if rollout.phase == Phase.ROLLING_BACK and len(old) == len(seen.pods) >= replicas and all(p.ready for p in old):
        return replace(course.at(phase=Phase.ROLLED_BACK), note=Note("RolledBack", rollout.message or "", warning=True))
    return course


def _shares_the_fault(rollout: Rollout, old: list[Pod]) -> bool:
    """Whether the rollback has just shown that the fault was not the revision's.

    Once the rollback is done, only a failure on the very same record shows that: any other is a new fault.
    """
    if rollout.fault is None or rollout.is_fault_shared or (rollout.retries or 0) >= _RETRIES:
        return False
    names_a_record = "@" in rollout.fault
    is_telling = rollout.phase == Phase.ROLLING_BACK or names_a_record
    return is_telling and any(rollout.fault in pod.fault_keys for pod in old)


def _is_fault_over(old: list[Pod]) -> bool:
    """A task that has moved is well for a moment, until it comes to the record again; so it must have committed."""
    is_at_work = total_lag(old) == 0 or all(report.commits > 0 for report in reports(old))
    return all(pod.is_well for pod in old) and unrest(old) is None and is_at_work
