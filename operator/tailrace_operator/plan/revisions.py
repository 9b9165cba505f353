"""Works out which revision the spec describes, stores it, and lets go of those that nothing needs any more."""

from dataclasses import dataclass, field

from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.names import Kind
from tailrace_operator.objects.revision import Revision, immutable_config_map, revision_name
from tailrace_operator.objects.source import Code
from tailrace_operator.plan.actions import Action, Delete, Note
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.rollout import Course
from tailrace_operator.plan.trial import Trial, try_install
from tailrace_operator.status import Phase


@dataclass(frozen=True)
class Described:
    """The revision that the spec describes."""

    revision: Revision
    restart_nonce: str | None
    actions: list[Action]
    """Those that store it."""
    error: Note | None = None
    """Why this is only the last one that could be worked out."""
    advice: Note | None = None
    trial: Trial = field(default_factory=Trial)
    """While that has a candidate, `revision` is the one described before it."""


def describe_revision(seen: Observation, app: StreamApp) -> Described | Note:
    """Without its source it is the last one described, and if there was none, the reason."""
    nonce = app.spec.restart_nonce or seen.status.restart_nonce
    actions: list[Action] = []
    code = None
    if app.spec.source is not None:
        if seen.source is None:
            message = f"ConfigMap {app.spec.source.config_map}, which spec.source names, does not exist: create it"
            missing = Note("SourceMissing", message)
            revision = _last_described(seen)
            return missing if revision is None else Described(revision, nonce, [], error=missing)
        code = Code.of(app, app.spec.source, seen.source)
        if seen.child(Kind.CONFIG_MAP, code.config_map) is None:
            actions += seen.ensure(immutable_config_map(code.config_map, seen.source))
    source = None if code is None else code.config_map
    name, advice = _following_tls_prefix(seen, app, revision_name(app, source, nonce))
    revision = seen.revision(name)
    if revision is None:
        revision = Revision.build(app, name, seen.runtime_image, code)
        actions += seen.ensure(revision.config_map(seen.name))
    trial = try_install(seen, app, revision)
    if trial.candidate is not None:
        revision = _last_described(seen) or revision
    return Described(revision, nonce, actions, error=trial.failure, advice=advice, trial=trial)


def _last_described(seen: Observation) -> Revision | None:
    return seen.revision(None if seen.status.rollout is None else seen.status.rollout.revision)


def _following_tls_prefix(seen: Observation, app: StreamApp, name: str) -> tuple[str, Note | None]:
    """A prefix is no part of a revision's name, so one that turns TLS on must change the name here.

    The exception is a revision that has run well in plaintext. Its brokers cannot speak TLS on the same ports, so a
    rollout could only stop the app.
    """
    kafka = app.spec.kafka
    if kafka.tls is not None or not kafka.uses_tls or "security.protocol" in app.spec.config:
        return name, None
    rollout = seen.status.rollout
    is_soaking = rollout is not None and (rollout.revision, rollout.phase) == (name, Phase.SOAKING)
    if seen.revision(name) is None or not (is_soaking or name == seen.status.stable_revision):
        return names.digest(name, "tls"), None
    message = (
        "spec.kafka.bootstrapServers asks for TLS, but the app runs on these brokers without it, and the next change "
        "or restart turns it on: name their TLS port, or remove the prefix"
    )
    return name, Note("NotEncrypted", message)


def prune_revisions(seen: Observation, described: Described, course: Course) -> list[Action]:
    needed = {course.target, course.stable, course.rollout.previous_revision, *(pod.revision for pod in seen.pods)}
    if seen.stateful_set is not None:
        needed.add(seen.stateful_set.revision)
    stored = map(seen.revision, needed - {described.revision.name})
    revisions = [each for each in (described.revision, described.trial.candidate, *stored) if each is not None]
    kept = {names.revision_config_map(seen.name, revision.name) for revision in revisions}
    kept = kept.union(*(revision.config_maps for revision in revisions))
    return [Delete(each.body) for each in seen.children(Kind.CONFIG_MAP) if each.name not in kept]
