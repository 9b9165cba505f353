"""Works out which revision the spec describes, stores it, and lets go of those that nothing needs any more."""

from dataclasses import dataclass

from tailrace.spec.app import StreamApp
from tailrace_operator import names
from tailrace_operator.names import Kind
from tailrace_operator.objects.revision import Revision, immutable_config_map, revision_name
from tailrace_operator.plan.actions import Action, Delete, Note
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.rollout import Course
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


def describe_revision(seen: Observation, app: StreamApp) -> Described | Note:
    """Without its source it is the last one described, and if there was none, the reason."""
    last = seen.status
    nonce = app.spec.restart_nonce or last.restart_nonce
    actions: list[Action] = []
    source = None
    if app.spec.source is not None:
        if seen.source is None:
            message = f"ConfigMap {app.spec.source.config_map}, which spec.source names, does not exist: create it"
            missing = Note("SourceMissing", message)
            revision = seen.revision(None if last.rollout is None else last.rollout.revision)
            return missing if revision is None else Described(revision, nonce, [], error=missing)
        source = names.source_config_map(seen.name, seen.source)
        if seen.child(Kind.CONFIG_MAP, source) is None:
            actions += seen.ensure(immutable_config_map(source, seen.source))
    name, advice = _following_tls_prefix(seen, app, revision_name(app, source, nonce))
    revision = seen.revision(name)
    if revision is None:
        revision = Revision.build(app, name, seen.runtime_image, source)
        actions += seen.ensure(revision.config_map(seen.name))
    return Described(revision, nonce, actions, advice=advice)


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


def prune_revisions(seen: Observation, described: Revision, course: Course) -> list[Action]:
    needed = {course.target, course.stable, course.rollout.previous_revision, *(pod.revision for pod in seen.pods)}
    if seen.stateful_set is not None:
        needed.add(seen.stateful_set.revision)
    revisions = [described, *filter(None, map(seen.revision, needed - {described.name}))]
    kept = {names.revision_config_map(seen.name, revision.name) for revision in revisions}
    kept = kept.union(*(revision.config_maps for revision in revisions))
    return [Delete(stored.body) for stored in seen.children(Kind.CONFIG_MAP) if stored.name not in kept]
