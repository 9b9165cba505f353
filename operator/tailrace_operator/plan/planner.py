"""One pass over one StreamApp. `_plan_running` reads as the list of its steps."""

from datetime import timedelta

from tailrace.errors import ConfigError
from tailrace.spec.app import StreamApp
from tailrace.spec.manifest import parse_app
from tailrace.spec.plain_secrets import plain_secrets
from tailrace_operator import names
from tailrace_operator.names import Kind
from tailrace_operator.objects import workload
from tailrace_operator.objects.pod import allowing_state_loss
from tailrace_operator.objects.revision import Revision, immutable_config_map, revision_name
from tailrace_operator.plan import deletion, volumes
from tailrace_operator.plan.actions import Action, Apply, Delete, EnsureToken, Grow, Note, Plan
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.replacement import replace_pods
from tailrace_operator.plan.reporting import Findings, conclude
from tailrace_operator.plan.reset import SUCCEEDED, Resetting, plan_reset
from tailrace_operator.plan.rollout import UNFINISHED, Course, steer
from tailrace_operator.plan.scaling import desired_replicas, next_size
from tailrace_operator.plan.versions import PlanVersions
from tailrace_operator.status import Phase

_SLOW_START = timedelta(seconds=20)
_SETBACKS = {
    Phase.HELD: "UpgradeHeld",
    Phase.ROLLING_BACK: "RollingBack",
    Phase.ROLLED_BACK: "RolledBack",
    Phase.ROLLBACK_HELD: "RollbackHeld",
}


def plan(seen: Observation) -> Plan:
    is_deleted = "deletionTimestamp" in seen.resource["metadata"]
    try:
        identity = {field: seen.resource["metadata"][field] for field in ("name", "namespace")}
        app = parse_app({**seen.resource, "metadata": identity}, seen.name)
        if is_deleted:
            return deletion.plan_deletion(seen, app)
        if seen.rival is not None and seen.stateful_set is None and not seen.pods:
            message = f"StreamApp {seen.rival} has the application id {app.application_id} on this Kafka"
            return _stand_still(seen, Note("ApplicationIdInUse", f"{message}: delete one of the two"))
        return _plan_running(seen, app)
    except ConfigError as error:
        return deletion.plan_deletion(seen, None) if is_deleted else _stand_still(seen, Note("InvalidSpec", str(error)))


def _stand_still(seen: Observation, why: Note) -> Plan:
    """Whatever runs goes on running, and is still reported."""
    return conclude(seen, seen.status, Findings(errors=[why]), [])


def _plan_running(seen: Observation, app: StreamApp) -> Plan:
    found, spec, last = Findings(), app.spec, seen.status
    nonce = spec.restart_nonce or last.restart_nonce
    described, actions = _describe_revision(seen, app, nonce, found)
    if described is None:
        return _stand_still(seen, found.errors[0])

    versions = PlanVersions.of(seen, described)
    reader = seen.revision(last.revision) if versions.shuts_out(described.name) else None
    resetting = plan_reset(seen, app, reader or described)
    versions = versions.cleared() if resetting.has_just_cleared else versions
    is_stopped = spec.suspend or resetting.stops_pods
    is_rolling = last.rollout is None or last.rollout.revision != described.name or last.rollout.phase in UNFINISHED
    disturbance = "the app is stopped" if is_stopped else "a rollout is under way" if is_rolling else None
    replicas, scaling = desired_replicas(seen, app, disturbance)
    wanted = 0 if is_stopped else replicas
    size, scale_in_wait = next_size(seen, wanted)

    course = steer(seen, app, described.name, wanted, versions)
    target = described if course.target == described.name else seen.revision(course.target) or described
    going_back = course.is_going_back
    allow_state_loss = spec.upgrade.allow_state_loss and not going_back
    growth = volumes.grow_claims(seen, spec.storage.size)
    resizing = _stateful_set(seen, app, target, allow_state_loss, size)
    is_current = not _recreating(seen) and all(isinstance(step, Apply) and step.is_repair for step in resizing)
    replacement = replace_pods(
        seen, target.name, allow_state_loss, may_delete=is_current and size > 0, going_back=going_back
    )

    actions = [
        *deletion.keep_finalizer(seen, app),
        *actions,
        *_token(seen, resizing),
        *growth.actions,
        *resizing,
        *replacement.actions,
        *resetting.actions,
        *_companions(seen, app),
        *_unused_config_maps(seen, described, course),
    ]

    refused = [action for action in actions if action.key in seen.refusals and not isinstance(action, Grow)]
    found.errors += [seen.refusals[action.key] for action in refused]
    _report_reset(seen, resetting, found)
    _report_rollout(course, found, is_running=wanted > 0)
    replacing = replacement.progress if wanted > 0 else None
    found.changes += filter(None, [replacing, _pod_count(seen, wanted, scale_in_wait)])
    if not is_current:
        found.changes.append(Note("Applying", "the StatefulSet is being updated"))
    found.background += filter(None, [growth.progress])
    found.warnings += filter(None, [growth.fault])
    if (exposed := plain_secrets(spec)) is not None:
        found.advice.append(Note("PlainSecret", exposed))
    found.stopped = Note("Suspended", "spec.suspend is set") if spec.suspend else None
    if scaling is not None and last.desired_replicas not in (None, replicas):
        found.decisions.append(Note(scaling.reason, scaling.message))

    decided = {
        "desired_replicas": replicas,
        "autoscaling": scaling,
        "revision": target.name,
        "stable_revision": course.stable,
        "rollout": course.rollout,
        "plan_version": versions.plan,
        "images": versions.to_remember(),
        "restart_nonce": nonce,
        "reset": resetting.progress,
    }
    return conclude(seen, last.model_copy(update=decided), found, actions)


def _describe_revision(
    seen: Observation, app: StreamApp, nonce: str | None, found: Findings
) -> tuple[Revision | None, list[Action]]:
    """The revision that the spec describes, and the actions that store it. Without its source, the last one."""
    actions: list[Action] = []
    source = None
    if app.spec.source is not None:
        if seen.source is None:
            message = f"ConfigMap {app.spec.source.config_map}, which spec.source names, does not exist: create it"
            found.errors.append(Note("SourceMissing", message))
            return seen.revision(None if seen.status.rollout is None else seen.status.rollout.revision), []
        source = names.source_config_map(seen.name, seen.source)
        if seen.child(Kind.CONFIG_MAP, source) is None:
            actions += seen.ensure(immutable_config_map(source, seen.source))
    name = _following_tls_prefix(seen, app, revision_name(app, source, nonce), found)
    revision = seen.revision(name)
    if revision is None:
        revision = Revision.build(app, name, seen.runtime_image, source)
        actions += seen.ensure(revision.config_map(seen.name))
    return revision, actions


def _following_tls_prefix(seen: Observation, app: StreamApp, name: str, found: Findings) -> str:
    """A prefix is no part of a revision's name, so one that turns TLS on must change the name here.

    The exception is a revision that has run well in plaintext. Its brokers cannot speak TLS on the same ports, so a
    rollout could only stop the app.
    """
    kafka, stored = app.spec.kafka, seen.revision(name)
    if kafka.tls is not None or not kafka.uses_tls or "security.protocol" in app.spec.config:
        return name
    rollout = seen.status.rollout
    is_soaking = rollout is not None and (rollout.revision, rollout.phase) == (name, Phase.SOAKING)
    if stored is None or not (is_soaking or name == seen.status.stable_revision):
        return names.digest(name, "tls")
    message = (
        "spec.kafka.bootstrapServers asks for TLS, but the app runs on these brokers without it, and the next change "
        "or restart turns it on: name their TLS port, or remove the prefix"
    )
    found.advice.append(Note("NotEncrypted", message))
    return name


def _recreating(seen: Observation) -> bool:
    return seen.stateful_set is not None and "deletionTimestamp" in seen.stateful_set["metadata"]


def _stateful_set(seen: Observation, app: StreamApp, revision: Revision, allow_loss: bool, size: int) -> list[Action]:
    if _recreating(seen):
        return []
    if replacing := volumes.replace_claim_template(seen, app.spec.storage.size):
        return replacing
    template = allowing_state_loss(revision.template) if allow_loss else revision.template
    before = 0 if seen.stateful_set is None else seen.stateful_set["spec"]["replicas"]
    note = None if seen.stateful_set is None or size == before else Note("Scaled", f"from {before} to {size} pods")
    claim = workload.claim_spec(app, app.spec.storage.size)
    return seen.ensure(workload.stateful_set(seen.name, template, claim, size), note)


def _token(seen: Observation, resizing: list[Action]) -> list[Action]:
    """Before the first pod, and again whenever one is slow to start, as it would be if the Secret had gone."""
    slow = [pod.uid for pod in seen.pods if pod.being_created and seen.now - pod.created > _SLOW_START]
    if not slow and not (resizing and seen.stateful_set is None):
        return []
    secret = {**Kind.SECRET.header(), "metadata": {"name": names.token_secret(seen.name)}}
    return [EnsureToken(workload.owned(secret, seen.resource), cause=",".join(slow))]


def _companions(seen: Observation, app: StreamApp) -> list[Action]:
    actions = seen.ensure(workload.service(seen.name))
    if app.spec.disruption_budget:
        return actions + seen.ensure(workload.disruption_budget(seen.name))
    return actions + [Delete(budget) for budget in seen.children(Kind.BUDGET)]


def _unused_config_maps(seen: Observation, described: Revision, course: Course) -> list[Action]:
    needed = {course.target, course.stable, course.rollout.previous_revision, *(pod.revision for pod in seen.pods)}
    if seen.stateful_set is not None:
        needed.add(seen.stateful_set["spec"]["template"]["metadata"]["labels"].get(names.REVISION_LABEL))
    revisions = [described, *filter(None, map(seen.revision, needed - {described.name}))]
    kept = {names.revision_config_map(seen.name, revision.name) for revision in revisions}
    kept = kept.union(*(revision.config_maps for revision in revisions))
    return [Delete(stored) for stored in seen.children(Kind.CONFIG_MAP) if stored["metadata"]["name"] not in kept]


def _report_reset(seen: Observation, resetting: Resetting, found: Findings) -> None:
    progress, note, before = resetting.progress, resetting.note, seen.status.reset
    if progress is None or note is None:
        if resetting.stops_pods:
            found.changes.append(Note("Resetting", "waiting for the Job of a withdrawn reset to end"))
        return
    if before is None or (before.id, before.phase) != (progress.id, progress.phase):
        found.decisions.append(note)
    if progress.phase != SUCCEEDED:
        (found.errors if note.warning else found.changes).append(note)


def _report_rollout(course: Course, found: Findings, *, is_running: bool) -> None:
    rollout = course.rollout
    found.decisions += filter(None, [course.note])
    if rollout.phase in _SETBACKS:
        found.errors.append(Note(_SETBACKS[Phase(rollout.phase)], rollout.message or ""))
    elif rollout.phase == Phase.FAILED:  # what ails its pods now comes first, and they may yet become ready
        found.warnings.append(Note("RolloutFailed", rollout.message or ""))
    elif rollout.phase == Phase.SOAKING and is_running:
        message = f"revision {rollout.revision} is stable once it has committed and run through its soak period"
        found.background.append(Note("Soaking", message))


def _pod_count(seen: Observation, wanted: int, scale_in_wait: str | None) -> Note | None:
    pods = seen.pods
    if len(pods) > wanted:
        waiting = "" if scale_in_wait is None else f"; waiting, since {scale_in_wait}"
        return Note("ScalingIn" if wanted else "Stopping", f"from {len(pods)} to {wanted} pods{waiting}")
    if len(pods) < wanted:
        hint = f"if this lasts, `kubectl describe statefulset {seen.name}` says why"
        return Note("CreatingPods", f"{len(pods)} of {wanted} pods exist; {hint}")
    unready = [pod for pod in pods if not pod.ready]
    if restoring := [pod.name for pod in unready if pod.restoring]:
        return Note("Restoring", f"restoring state on {', '.join(restoring)}")
    if stuck := [pod.name for pod in unready if pod.being_created and seen.now - pod.created > _SLOW_START]:
        return Note("Starting", f"waiting for an image, volume or Secret: `kubectl describe pod {stuck[0]}` says which")
    return Note("Starting", f"waiting for {', '.join(pod.name for pod in unready)}") if unready else None
