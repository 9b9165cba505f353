"""All that the planner knows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from tailrace.spec.status import PodStatus
from tailrace_operator import names
from tailrace_operator.names import Kind, Object
from tailrace_operator.objects.merge import holds
from tailrace_operator.objects.revision import Revision
from tailrace_operator.objects.workload import owned
from tailrace_operator.plan.actions import Action, Apply, Note
from tailrace_operator.plan.load import Sample
from tailrace_operator.plan.pods import Pod
from tailrace_operator.plan.views import Claim, Job, StatefulSet, StoredApp, View
from tailrace_operator.status import AppStatus


@dataclass(frozen=True)
class Observation:
    resource: Object
    """The StreamApp."""
    now: datetime
    watching_since: datetime
    """When this operator took the lead. No deadline counts the time before."""
    runtime_image: str
    labelled: Sequence[Object] = ()
    """Whatever carries the app's labels. Anyone can set a label, so the properties below check ownership too."""
    reports: Mapping[str, PodStatus] = field(default_factory=dict)
    """By pod uid, all from one round."""
    samples: Sequence[Sample] = ()
    source: Object | None = None
    """The files in `spec.source`'s ConfigMap, if it exists."""
    source_version: str | None = None
    """That ConfigMap's resource version."""
    rival: str | None = None
    """A StreamApp with a prior claim to the same application id."""
    refusals: Mapping[str, Note] = field(default_factory=dict)
    """What the API server said to earlier actions, by their keys."""
    _revisions: dict[str, Revision | None] = field(default_factory=dict, init=False, repr=False)
    """Those read so far, since a pass asks for each several times."""

    @cached_property
    def stored(self) -> StoredApp:
        return StoredApp(self.resource)

    @property
    def name(self) -> str:
        return self.stored.name

    @cached_property
    def status(self) -> AppStatus:
        return AppStatus.of(self.resource)

    def all(self, kind: Kind) -> list[View]:
        title = kind.title
        return [View(body) for body in self.labelled if body["kind"] == title]

    def children(self, kind: Kind) -> list[View]:
        return [child for (title, _), child in self._children.items() if title == kind.title]

    def child(self, kind: Kind, name: str) -> View | None:
        return self._children.get((kind.title, name))

    @cached_property
    def _children(self) -> dict[tuple[str, str], View]:
        uid = self.stored.uid
        return {(each.kind, each.name): each for each in map(View, self.labelled) if each.controller_uid == uid}

    @cached_property
    def stateful_set(self) -> StatefulSet | None:
        found = self.child(Kind.STATEFUL_SET, self.name)
        return None if found is None else StatefulSet(found.body)

    @cached_property
    def pods(self) -> list[Pod]:
        """The StatefulSet's, by ordinal. They have no owner for a moment while it is recreated."""
        ours = None if self.stateful_set is None else self.stateful_set.uid
        pods = [
            Pod(each.body, ordinal, self.reports.get(each.uid))
            for each in self.all(Kind.POD)
            if (ordinal := names.pod_ordinal(self.name, each.name)) is not None and each.controller_uid in (None, ours)
        ]
        return sorted(pods, key=lambda pod: pod.ordinal)

    @cached_property
    def claims(self) -> dict[int, Claim]:
        """By ordinal. A claim has no owner, so that it outlives the StreamApp; its name and labels must both match."""
        return {
            ordinal: Claim(each.body)
            for each in self.all(Kind.CLAIM)
            if (ordinal := names.claim_ordinal(self.name, each.name)) is not None
            and holds(each.labels, names.labels(self.name))
        }

    @cached_property
    def jobs(self) -> list[Job]:
        """Those that the StreamApp owns."""
        return [Job(each.body) for each in self.children(Kind.JOB)]

    @cached_property
    def trials(self) -> list[Job]:
        return [job for job in self.jobs if names.TRIAL_ANNOTATION in job.annotations]

    def revision(self, name: str | None) -> Revision | None:
        if name is None:
            return None
        if name not in self._revisions:
            stored = self.child(Kind.CONFIG_MAP, names.revision_config_map(self.name, name))
            self._revisions[name] = None if stored is None else Revision.read(name, stored.body)
        return self._revisions[name]

    def ensure(self, body: Object, note: Note | None = None) -> list[Action]:
        """The action that makes this a child of the StreamApp, unless it is one already."""
        wanted = owned(body, self.resource)
        live = self.child(Kind.of(body), View(body).name)
        if live is None:
            return [Apply(wanted, note)]
        if holds(live.body, wanted):
            return []
        return [Apply(wanted, note, is_repair=holds(live.body, {"metadata": wanted["metadata"]}))]
