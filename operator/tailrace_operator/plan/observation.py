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
    rival: str | None = None
    """A StreamApp with a prior claim to the same application id."""
    refusals: Mapping[str, Note] = field(default_factory=dict)
    """What the API server said to earlier actions, by their keys."""

    @property
    def name(self) -> str:
        return str(self.resource["metadata"]["name"])

    @cached_property
    def status(self) -> AppStatus:
        return AppStatus.of(self.resource)

    def all(self, kind: Kind) -> list[Object]:
        return [body for body in self.labelled if body["kind"] == kind.title]

    def children(self, kind: Kind) -> list[Object]:
        uid = self.resource["metadata"]["uid"]
        return [body for body in self.all(kind) if (names.controller_of(body) or {}).get("uid") == uid]

    def child(self, kind: Kind, name: str) -> Object | None:
        return next((body for body in self.children(kind) if body["metadata"]["name"] == name), None)

    @cached_property
    def stateful_set(self) -> Object | None:
        return self.child(Kind.STATEFUL_SET, self.name)

    @cached_property
    def pods(self) -> list[Pod]:
        """The StatefulSet's, by ordinal. They have no owner for a moment while it is recreated."""
        ours = None if self.stateful_set is None else self.stateful_set["metadata"]["uid"]
        pods = [
            Pod(body, ordinal, self.reports.get(body["metadata"]["uid"]))
            for body in self.all(Kind.POD)
            if (ordinal := names.pod_ordinal(self.name, body["metadata"]["name"])) is not None
            and (names.controller_of(body) or {}).get("uid") in (None, ours)
        ]
        return sorted(pods, key=lambda pod: pod.ordinal)

    @cached_property
    def claims(self) -> dict[int, Object]:
        """By ordinal. A claim has no owner, so that it outlives the StreamApp; its name and labels must both match."""
        return {
            ordinal: body
            for body in self.all(Kind.CLAIM)
            if (ordinal := names.claim_ordinal(self.name, body["metadata"]["name"])) is not None
            and holds(body["metadata"]["labels"], names.labels(self.name))
        }

    def revision(self, name: str | None) -> Revision | None:
        stored = None if name is None else self.child(Kind.CONFIG_MAP, names.revision_config_map(self.name, name))
        return None if name is None or stored is None else Revision.read(name, stored)

    def ensure(self, body: Object, note: Note | None = None) -> list[Action]:
        """The action that makes this a child of the StreamApp, unless it is one already."""
        wanted = owned(body, self.resource)
        live = self.child(Kind.of(body), body["metadata"]["name"])
        if holds(live, wanted):
            return []
        return [Apply(wanted, note, is_repair=live is not None and holds(live["metadata"], wanted["metadata"]))]
