"""Turns a pass's findings into conditions and figures, and decides whether they are worth a write."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from tailrace.spec.status import Reason, TaskState, WaitReason
from tailrace_operator import names
from tailrace_operator.plan.actions import MOVING, RESTING, SAMPLING, Action, Note, Plan
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import Pod, holdups, reports, total_lag, total_restoration
from tailrace_operator.status import AppStatus, Condition, Phase, Restoring

_MAX_MESSAGE = 2000
_MAX_REASONS = 20  # each is a series in the metrics, and a pod can report any
_NOTABLE_WAIT, _TROUBLING_WAIT = timedelta(seconds=10), timedelta(minutes=1)


@dataclass
class Findings:
    """In each list the first is the one shown."""

    errors: list[Note] = field(default_factory=list)
    """Not Ready, and Degraded."""
    warnings: list[Note] = field(default_factory=list)
    """Degraded."""
    advice: list[Note] = field(default_factory=list)
    """Degraded too, but it may stand for weeks, so any other fault is shown first."""
    changes: list[Note] = field(default_factory=list)
    """Not Ready, and Progressing."""
    background: list[Note] = field(default_factory=list)
    """Progressing."""
    stopped: Note | None = None
    """Not Ready, on purpose."""
    stability: tuple[bool, Note] | None = None
    """Whether the revision that the spec describes is Stable, and why. None if its rollout has yet to begin."""
    expected: set[str] = field(default_factory=set)
    """Reasons of pods' warnings that need nobody now."""
    decisions: list[Note] = field(default_factory=list)
    """Events."""


def conclude(seen: Observation, status: AppStatus, found: Findings, actions: list[Action]) -> Plan:
    """`status` has the pass's decisions; this adds what was observed."""
    pods, revision = seen.pods, None if status.rollout is None else status.rollout.revision
    errors = [*found.errors, *(fault for pod in pods for fault in pod.faults)]
    warnings = [each for pod in pods for each in pod.warnings(seen.now) if each.reason not in found.expected]
    # These may stand for weeks, so others go first.
    warnings.sort(key=lambda note: (note.reason == Reason.LATE_RECORDS, note.reason == Reason.RECORDS_LEFT_OUT))
    troubles = [*errors, *found.warnings, *_stuck(pods), *warnings, *found.advice]
    degraded = _worst(troubles)
    progressing = next(iter([*found.changes, *found.background]), None)
    unready = next(iter([*errors, *found.changes]), found.stopped)
    running = Note("Running", f"{len(pods)} of {len(pods)} pods are ready") if pods else Note("ScaledToZero", "")
    observed = {
        "observed_generation": seen.stored.generation,
        "conditions": [
            _condition(seen, "Ready", unready is None, unready or running),
            _condition(seen, "Progressing", progressing is not None, progressing or Note("Settled", "")),
            _condition(seen, "Degraded", degraded is not None, degraded or Note("Healthy", "")),
            _condition(seen, "Stable", *(found.stability or (False, unready or running))),
        ],
        "degraded_reasons": list(dict.fromkeys(note.reason for note in troubles))[:_MAX_REASONS] or None,
        "source_version": seen.source_version,
        "replicas": len(pods),
        "ready_replicas": sum(pod.ready for pod in pods),
        "updated_replicas": sum(pod.revision == revision for pod in pods),
        "selector": names.selector(seen.name),
        "lag": total_lag(pods),
        "restoration": _restoring(seen),
        "waiting": [str(each)[:_MAX_MESSAGE] for each in holdups(pods, _NOTABLE_WAIT)] or None,
    }
    status = status.model_copy(update=observed)
    notes = list(found.decisions)
    before = seen.status.condition("Degraded")
    was = None if before is None or before.status != "True" else before.reason
    if degraded is not None and degraded.reason not in (was, *(note.reason for note in notes)):
        notes.append(Note(degraded.reason, degraded.message, warning=True))
    elif degraded is None and was is not None:
        notes.append(Note("Recovered", f"{was} is over"))
    period = _period(seen, status, is_changing=bool(found.changes) and not errors)
    if not _is_worth_writing(seen, status, is_changing=bool(found.changes)):
        return Plan(None, [], actions, period)
    return Plan(status.model_copy(update={"measure_time": seen.now}), notes, actions, period)


def _stuck(pods: Sequence[Pod]) -> list[Note]:
    """Long waits, but for those that end by themselves: for a backlog, or for a restoration."""
    restoring = {task.id for each in reports(pods) for task in each.active_tasks if task.state == TaskState.RESTORING}
    long = holdups(pods, _TROUBLING_WAIT)
    stuck = [str(each) for each in long if each.reason != WaitReason.BEHIND and each.task not in restoring]
    return [Note("TaskWaiting", " ".join(stuck), warning=True)] if stuck else []


def _worst(faults: list[Note]) -> Note | None:
    """The first, with one of each other kind: a rollback can stand for days, and must hide no later trouble."""
    if not faults:
        return None
    messages: dict[str, str] = {}
    for fault in faults:
        if not any(fault.message in message for message in messages.values()):
            messages.setdefault(fault.reason, fault.message)
    return Note(faults[0].reason, " Also: ".join(messages.values()))


def _period(seen: Observation, status: AppStatus, *, is_changing: bool) -> float:
    """Short only for as long as something is expected to happen, so that idle or broken apps cost little."""
    if all(pod.address is None for pod in seen.pods):
        return RESTING
    rollout = status.rollout
    if rollout is not None and rollout.phase != Phase.FAILED:
        is_on_trial = rollout.phase in (Phase.ROLLING, Phase.SOAKING) and rollout.progress_time is not None
        if is_changing or is_on_trial or rollout.phase == Phase.ROLLING_BACK:
            return MOVING
    return RESTING if status.autoscaling is None else SAMPLING


def _condition(seen: Observation, name: str, holds: bool, why: Note) -> Condition:
    before = seen.status.condition(name)
    return Condition(
        type=name,
        status=str(holds),
        reason=why.reason,
        message=why.message[:_MAX_MESSAGE],
        observed_generation=seen.stored.generation,
        last_transition_time=seen.now if before is None or before.status != str(holds) else before.last_transition_time,
    )


def _restoring(seen: Observation) -> Restoring | None:
    total = total_restoration(seen.pods)
    if total is None:
        return None
    percent = None if total.fraction is None else math.floor(total.fraction * 100)
    return Restoring(
        percent=percent,
        remaining_records=total.left,
        seconds_left=None if total.seconds_left is None else math.ceil(total.seconds_left),
        summary="unknown" if percent is None else f"{percent}%",
    )


def _is_worth_writing(seen: Observation, status: AppStatus, *, is_changing: bool) -> bool:
    """A decision is written at once, and a figure or a message that merely moved only now and then."""
    stored = seen.status
    if status == stored:
        return False
    if _without_figures(status) != _without_figures(stored) or stored.measure_time is None:
        return True
    return seen.now - stored.measure_time >= timedelta(seconds=2 if is_changing or status.restoration else 10)


def _without_figures(status: AppStatus) -> object:
    decisions = status.model_dump(
        exclude={"lag", "restoration", "waiting", "measure_time", "autoscaling", "conditions"}
    )
    conditions = [condition.model_dump(exclude={"message"}) for condition in status.conditions]
    scaling = None if status.autoscaling is None else status.autoscaling.model_dump(exclude={"message"})
    return decisions, conditions, scaling, status.lag is None, status.restoration is None
