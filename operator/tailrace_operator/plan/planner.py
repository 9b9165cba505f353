"""One pass over one StreamApp: set its goal, and take the steps that `_Pass.plan` lists."""

from datetime import timedelta
from functools import cached_property

from tailrace.errors import ConfigError
from tailrace.spec.app import StreamApp
from tailrace.spec.manifest import parse_app
from tailrace.spec.plain_secrets import plain_secrets
from tailrace.spec.status import Reason
from tailrace_operator import names
from tailrace_operator.names import Kind
from tailrace_operator.objects import scratch, workload
from tailrace_operator.objects.pod import allowing_state_loss
from tailrace_operator.plan import deletion, volumes
from tailrace_operator.plan.actions import Action, Apply, Delete, EnsureToken, Grow, Note, Patch, Plan
from tailrace_operator.plan.goal import Goal, set_goal
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import Pod
from tailrace_operator.plan.replacement import Replacement, replace_pods
from tailrace_operator.plan.reporting import Findings, conclude
from tailrace_operator.plan.reset import SUCCEEDED
from tailrace_operator.plan.revisions import Described, describe_revision, prune_revisions
from tailrace_operator.plan.scaling import keep_scale_readable, next_size
from tailrace_operator.status import Phase

_SLOW_START = timedelta(seconds=20)
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
_SETBACKS = {
    Phase.HELD: "UpgradeHeld",
    Phase.ROLLING_BACK: "RollingBack",
    Phase.ROLLED_BACK: "RolledBack",
    Phase.ROLLBACK_HELD: "RollbackHeld",
}


def plan(seen: Observation) -> Plan:
    is_deleted = seen.stored.leaving
    try:
        app = parse_app(seen.stored.manifest, seen.name)
        if is_deleted:
            return deletion.plan_deletion(seen, app)
        if seen.rival is not None and seen.stateful_set is None and not seen.pods:
            message = f"StreamApp {seen.rival} has the application id {app.application_id} on this Kafka"
            return _stand_still(seen, Note("ApplicationIdInUse", f"{message}: delete one of the two"))
        described = describe_revision(seen, app)
        if isinstance(described, Note):
            return _stand_still(seen, described)
        goal = set_goal(seen, app, described)
        if described.trial.candidate is not None and goal.is_new_attempt(seen.status):
            return _await_trial(seen, described)
        return _Pass(seen, app, goal).plan()
    except ConfigError as error:
        return deletion.plan_deletion(seen, None) if is_deleted else _stand_still(seen, Note("InvalidSpec", str(error)))


def _stand_still(seen: Observation, why: Note) -> Plan:
    """Whatever runs goes on running, and is still reported."""
    return conclude(seen, seen.status, Findings(errors=[why]), [])


def _await_trial(seen: Observation, described: Described) -> Plan:
    """A reset or an upgrade policy that came with the revision on trial must not be applied to the one before it."""
    trial = described.trial
    actions = [*described.actions, *trial.actions]
    refusals = [seen.refusals[each.key] for each in actions if each.key in seen.refusals]
    found = Findings(errors=[*filter(None, [trial.failure]), *refusals], changes=[*filter(None, [trial.progress])])
    return conclude(seen, seen.status.model_copy(update={"trial_revision": trial.revision}), found, actions)


class _Pass:
    def __init__(self, seen: Observation, app: StreamApp, goal: Goal) -> None:
        self._seen = seen
        self._app = app
        self._goal = goal
        self._size, self._scale_in_wait = next_size(seen, goal.pods)
        self._growth = volumes.grow_claims(seen, app.spec.storage.size)
        self._found = Findings()

    def plan(self) -> Plan:
        """Actions are carried out in this order, and of the findings of one kind the first is shown."""
        seen, goal = self._seen, self._goal
        actions = [
            *deletion.keep_finalizer(seen, self._app),
            *goal.described.actions,
            *self._ensure_token(),
            *self._growth.actions,
            *self._stateful_set_changes,
            *self._replacement.actions,
            *goal.resetting.actions,
            *self._ensure_service(),
            *self._ensure_budget(),
            *prune_revisions(seen, goal.described, goal.course),
            *goal.described.trial.actions,
            *self._allow_eviction(),
            *keep_scale_readable(seen, self._app, goal.replicas),
        ]
        for_queries = self._open_to_queries()  # last, so that a refusal holds up nothing that the app needs
        self._report_spec()
        self._report_refusals(actions)
        self._report_queries(for_queries)
        self._report_reset()
        self._report_rollout()
        self._report_stability()
        self._report_pods()
        self._report_standbys()
        self._report_volumes()
        self._report_scaling()
        return conclude(seen, goal.recorded_in(seen.status), self._found, [*actions, *for_queries])

    def _ensure_token(self) -> list[Action]:
        """Before the first pod, and again whenever one is slow to start, as it would be if the Secret had gone."""
        seen = self._seen
        slow = [pod.uid for pod in self._slow_to_start]
        if not slow and seen.stateful_set is not None:
            return []
        return [self._token(names.token_secret(seen.name), cause=",".join(slow))]

    def _token(self, name: str, cause: str) -> Action:
        secret = {**Kind.SECRET.header(), "metadata": {"name": name}}
        return EnsureToken(workload.owned(secret, self._seen.resource), cause=cause)

    @cached_property
    def _stateful_set_changes(self) -> list[Action]:
        seen, goal, storage = self._seen, self._goal, self._app.spec.storage.size
        if self._is_recreating:
            return []
        if replacing := volumes.replace_claim_template(seen, storage):
            return replacing
        template = allowing_state_loss(goal.revision.template) if goal.allows_state_loss else goal.revision.template
        before = self._size if seen.stateful_set is None else seen.stateful_set.replicas
        note = None if self._size == before else Note("Scaled", f"from {before} to {self._size} pods")
        claim = workload.claim_spec(self._app, storage)
        return seen.ensure(workload.stateful_set(seen.name, template, claim, self._size), note)

    @cached_property
    def _replacement(self) -> Replacement:
        return replace_pods(
            self._seen,
            self._goal.revision.name,
            self._goal.allows_state_loss,
            may_delete=self._is_applied and self._size > 0,
            going_back=self._goal.course.is_going_back,
        )

    def _ensure_service(self) -> list[Action]:
        return self._seen.ensure(workload.service(self._seen.name))

    def _open_to_queries(self) -> list[Action]:
        """The Service, and the read-only token.

        The operator cannot see a Secret. So the token is made just before the Service, which then shows that this was
        done, and again with each change to the StatefulSet, in case it has been deleted.
        """
        seen = self._seen
        service = seen.ensure(workload.query_service(seen.name))
        if self._is_applied and seen.child(Kind.SERVICE, names.query_service(seen.name)) is not None:
            return service
        return [self._token(names.query_token_secret(seen.name), cause=self._goal.revision.name), *service]

    def _ensure_budget(self) -> list[Action]:
        if self._app.spec.disruption_budget:
            return self._seen.ensure(workload.disruption_budget(self._seen.name))
        return [Delete(budget.body) for budget in self._seen.children(Kind.BUDGET)]

    def _allow_eviction(self) -> list[Action]:
        """Tells the cluster autoscaler that an emptyDir for `/tmp` may go. In the template it would need a restart."""
        unmarked = [pod for pod in self._seen.pods if _SAFE_TO_EVICT not in pod.annotations and not pod.leaving]
        revisions = filter(None, map(self._seen.revision, {pod.revision for pod in unmarked}))
        concerned = {each.name for each in revisions if scratch.EMPTY_DIR in each.template["spec"]["volumes"]}
        marks = {"metadata": {"annotations": {_SAFE_TO_EVICT: scratch.VOLUME}}}
        return [Patch(pod.body, changes=marks) for pod in unmarked if pod.revision in concerned]

    def _report_spec(self) -> None:
        found, spec, described = self._found, self._app.spec, self._goal.described
        found.errors += filter(None, [described.error])
        found.advice += filter(None, [described.advice])
        found.changes += filter(None, [described.trial.progress])
        if (exposed := plain_secrets(spec)) is not None:
            found.advice.append(Note("PlainSecret", exposed))
        if spec.suspend:
            found.stopped = Note("Suspended", "spec.suspend is set")

    def _report_refusals(self, actions: list[Action]) -> None:
        refusals = self._seen.refusals
        self._found.errors += [
            refusals[each.key] for each in actions if each.key in refusals and not isinstance(each, Grow)
        ]

    def _report_queries(self, actions: list[Action]) -> None:
        for refusal in filter(None, (self._seen.refusals.get(each.key) for each in actions)):
            self._found.advice.append(Note("QueriesNotExposed", refusal.message))

    def _report_reset(self) -> None:
        found, resetting, before = self._found, self._goal.resetting, self._seen.status.reset
        progress, note = resetting.progress, resetting.note
        if progress is None or note is None:
            if resetting.stops_pods:
                found.changes.append(Note("Resetting", "waiting for the Job of a withdrawn reset to end"))
            return
        if before is None or (before.id, before.phase) != (progress.id, progress.phase):
            found.decisions.append(note)
        if progress.phase != SUCCEEDED:
            (found.errors if note.warning else found.changes).append(note)

    def _report_rollout(self) -> None:
        found, rollout = self._found, self._goal.course.rollout
        found.decisions += filter(None, [self._goal.course.note])
        if rollout.phase in _SETBACKS:
            found.errors.append(Note(_SETBACKS[Phase(rollout.phase)], rollout.message or ""))
        elif rollout.phase == Phase.FAILED:  # what ails its pods now comes first, and they may yet become ready
            found.warnings.append(Note("RolloutFailed", rollout.message or ""))
        elif rollout.phase == Phase.SOAKING and self._goal.pods > 0:
            message = f"revision {rollout.revision} is stable once it has committed and run through its soak period"
            found.background.append(Note("Soaking", message))
        excuse, deadline = self._goal.course.excuse, timedelta(seconds=self._app.spec.upgrade.deadline_seconds)
        if excuse is not None and self._seen.now - (rollout.wait_time or self._seen.now) > deadline:
            message = f"revision {rollout.revision} is not at fault, and waits with no deadline, since {excuse}"
            found.warnings.append(Note("RolloutWaiting", message))

    def _report_stability(self) -> None:
        found, course = self._found, self._goal.course
        rollout = course.rollout
        if self._goal.described.error is not None or self._goal.described.trial.candidate is not None:
            return  # this rollout is that of an earlier revision
        if course.is_idle and rollout.phase == Phase.SOAKING:
            found.stability = (
                True,
                Note("Idle", f"revision {rollout.revision} has run well, and has had no input to commit"),
            )
        elif rollout.phase == Phase.STABLE:
            found.stability = True, Note(Phase.STABLE, f"revision {rollout.revision} is stable")
        else:
            found.stability = False, Note(rollout.phase, rollout.message or f"revision {rollout.revision} is on trial")

    def _report_pods(self) -> None:
        replacing = self._replacement.progress if self._goal.pods > 0 else None
        applying = None if self._is_applied else Note("Applying", "the StatefulSet is being updated")
        self._found.changes += filter(None, [replacing, self._wrong_count() or self._unready_pods(), applying])
        if paused := [pod.name for pod in self._seen.pods if pod.is_paused]:
            message = f"processing is paused on {', '.join(paused)}, until each gets POST /admin/resume"
            self._found.stopped = self._found.stopped or Note("Paused", message)

    def _report_standbys(self) -> None:
        """Pods miss a standby whenever one of them is replaced. That needs a person only if the count is too low."""
        spec, pods = self._app.spec, self._goal.pods
        standbys = str(spec.standby_replicas or spec.config.get("num.standby.replicas", 0)).strip()
        if pods == 0 or (standbys.isdecimal() and pods > int(standbys)):
            self._found.expected.add(Reason.STANDBYS_MISSING)

    def _report_volumes(self) -> None:
        self._found.background += filter(None, [self._growth.progress])
        self._found.warnings += filter(None, [self._growth.fault])

    def _report_scaling(self) -> None:
        scaling = self._goal.scaling
        if scaling is not None and self._seen.status.desired_replicas not in (None, self._goal.replicas):
            self._found.decisions.append(Note(scaling.reason, scaling.message))

    def _wrong_count(self) -> Note | None:
        count, wanted = len(self._seen.pods), self._goal.pods
        if count > wanted:
            waiting = "" if self._scale_in_wait is None else f"; waiting, since {self._scale_in_wait}"
            return Note("ScalingIn" if wanted else "Stopping", f"from {count} to {wanted} pods{waiting}")
        if count < wanted:
            hint = f"if this lasts, `kubectl describe statefulset {self._seen.name}` says why"
            return Note("CreatingPods", f"{count} of {wanted} pods exist; {hint}")
        return None

    def _unready_pods(self) -> Note | None:
        unready = [pod for pod in self._seen.pods if not pod.ready]
        if restoring := [pod.name for pod in unready if pod.restoring]:
            return Note("Restoring", f"restoring state on {', '.join(restoring)}")
        if stuck := [pod.name for pod in self._slow_to_start if not pod.ready]:
            hint = f"`kubectl describe pod {stuck[0]}` says which"
            return Note("Starting", f"waiting for an image, volume or Secret: {hint}")
        return Note("Starting", f"waiting for {', '.join(pod.name for pod in unready)}") if unready else None

    @property
    def _slow_to_start(self) -> list[Pod]:
        return [pod for pod in self._seen.pods if pod.being_created and self._seen.now - pod.created > _SLOW_START]

    @property
    def _is_recreating(self) -> bool:
        return self._seen.stateful_set is not None and self._seen.stateful_set.leaving

    @property
    def _is_applied(self) -> bool:
        """Whether the StatefulSet has the goal's template and count."""
        only_repairs = all(isinstance(step, Apply) and step.is_repair for step in self._stateful_set_changes)
        return only_repairs and not self._is_recreating
