"""Follows a rollout to its end, by the StreamApp's status alone."""

import time
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from tailrace.cli.output.terminal import duration, err, printable
from tailrace_operator.names import Object
from tailrace_operator.plan.views import StoredApp
from tailrace_operator.plugin.kubectl import KubectlError, RemoteApp
from tailrace_operator.status import AppStatus, Condition, Phase

_POLL_SECONDS = 2
_BAD_ENDS = (Phase.FAILED, Phase.HELD, Phase.ROLLED_BACK, Phase.ROLLBACK_HELD)
_DEAD_ENDS = ("InvalidSpec", "SourceMissing", "ApplicationIdInUse", "NameTaken", "InstallFailed", "ResetFailed")
_STOPPED_ON_PURPOSE = ("Suspended", "ScaledToZero")
_NOT_A_DEPLOYS = ("replicas", "restartNonce")  # an autoscaler or a person may set these meanwhile


class Until(StrEnum):
    READY = "ready"
    STABLE = "stable"


class Exit(IntEnum):
    DONE = 0
    FAILED = 3
    TIMED_OUT = 4


@dataclass(frozen=True)
class Outcome:
    exit: Exit
    message: str


def follow(app: RemoteApp, applied: Object, until: Until, seconds: int) -> Outcome:
    deadline, shown = time.monotonic() + seconds, None
    while True:
        try:
            resource = app.resource()
        except KubectlError as error:
            line = str(error)
            if "(NotFound)" in line:  # any other error is no verdict, since the rollout goes on without us
                return Outcome(Exit.FAILED, f"{app.name} was deleted before this rollout had ended.")
        else:
            if _deployed_part(resource) != _deployed_part(applied) or StoredApp(resource).leaving:
                return Outcome(Exit.FAILED, f"Somebody else changed {app.name} before this rollout had ended.")
            if (ended := outcome(resource, until)) is not None:
                return ended
            line = _progress(resource)
        if line != shown:
            err.print(f"  {printable(line)}", style="dim")
            shown = line
        if time.monotonic() >= deadline:
            return Outcome(Exit.TIMED_OUT, f"The rollout goes on, but has not ended in {duration(seconds)}. {line}")
        time.sleep(_POLL_SECONDS)


def outcome(resource: Object, until: Until) -> Outcome | None:
    """None while the latest spec has neither succeeded nor failed."""
    status, name = AppStatus.of(resource), StoredApp(resource).name
    ready, degraded = status.condition("Ready"), _if_true(status, "Degraded")
    if StoredApp(resource).is_edited or ready is None:
        return None
    if degraded is not None and degraded.reason in _DEAD_ENDS:
        return Outcome(Exit.FAILED, f"{degraded.reason}: {degraded.message}")
    if status.trial_revision is not None or status.rollout is None:
        return None
    if ready.reason in _STOPPED_ON_PURPOSE:
        return Outcome(Exit.DONE, f"{name} has revision {status.revision}, and runs no pods: {ready.reason}.")
    if status.rollout.phase in _BAD_ENDS:
        return Outcome(Exit.FAILED, f"{status.rollout.phase}: {status.rollout.message}")
    if ready.status != "True" and ready.reason != "Paused":
        return None
    if (stable := _if_true(status, "Stable")) is not None:
        idle = ", which has had no input yet" if stable.reason == "Idle" else ""
        return Outcome(Exit.DONE, f"{name} is stable on revision {status.revision}{idle}.")
    return Outcome(Exit.DONE, f"{name} is ready on revision {status.revision}.") if until is Until.READY else None


def has_failed(resource: Object) -> bool:
    """Whether the operator has given up on its revision, which only a new one changes."""
    status = AppStatus.of(resource)
    if status.trial_revision is not None:
        return (degraded := _if_true(status, "Degraded")) is not None and degraded.reason == "InstallFailed"
    return status.rollout is not None and status.rollout.phase in _BAD_ENDS


def _progress(resource: Object) -> str:
    if StoredApp(resource).is_edited:
        return "Waiting for the operator. If this lasts, check that one serves this namespace."
    status = AppStatus.of(resource)
    # During a trial, Degraded is still about the revision before.
    order = ("Degraded", "Progressing") if status.trial_revision is None else ("Progressing",)
    shown = next(filter(None, (_if_true(status, name) for name in order)), status.condition("Ready"))
    return "Waiting." if shown is None else f"{shown.reason}: {shown.message}"


def _if_true(status: AppStatus, name: str) -> Condition | None:
    condition = status.condition(name)
    return condition if condition is not None and condition.status == "True" else None


def _deployed_part(resource: Object) -> Object:
    return {field: value for field, value in resource["spec"].items() if field not in _NOT_A_DEPLOYS}
