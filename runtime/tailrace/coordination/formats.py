"""What workers and leaders write to Kafka: the plan and the reports.

Both are JSON and carry `version`. Within a version fields may be added, with defaults, and never changed, so that
releases can run side by side during an upgrade: an older leader drops a field that it does not know.
A reader refuses a version that it does not know.

A plan has the lowest version that its application's stored data allows. The versions so far have the same fields, and
differ only in which releases they keep out: see `topology/releases.py`. Reports stay at their first version, since a
leader of an earlier release must hear the workers that are to take over from it.
"""

import zlib
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from tailrace.errors import MALFORMED, TailraceError
from tailrace.letters import LetterId
from tailrace.partitioner import MURMUR2
from tailrace.spec.plan_version import PLAN_VERSION
from tailrace.topology import TaskId

FIRST_VERSION = 1
REPLAY_VERSION = 2
"""An earlier leader would forget which letters were replayed."""


class FormatError(TailraceError):
    """A plan or a report cannot be read."""


class NewerFormatError(FormatError):
    """A later release wrote it."""

    def __init__(self, name: str, version: int, highest: int) -> None:
        super().__init__(
            f"A {name} has format version {version}, and this release of Tailrace reads up to version {highest}. "
            "Run the release that wrote it, or a later one."
        )
        self.version = version


class Program(Struct, frozen=True, array_like=True):
    """Enough of a topology to tell another application from another version."""

    name: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"{self.name}, which reads {', '.join(self.reads)} and writes {', '.join(self.writes) or 'no named topic'}"
        )


class Identity(Struct, frozen=True, omit_defaults=True):
    """Who and where a worker is."""

    worker: str
    """Kept on the worker's disk, and used as its `group.instance.id`."""
    pod: str
    """Equal for exactly those workers that share a state directory."""
    host: str = "127.0.0.1"
    """The address at which other workers reach this one."""
    endpoint: str | None = None
    """The `host:port` that answers queries."""
    zone: str | None = None
    revision: str | None = None
    owner: str = ""
    """The StreamApp that runs it; empty outside Kubernetes."""
    program: Program | None = None
    """Given where there is no owner to go by."""

    def is_stranger_to(self, other: "Identity") -> bool:
        """Two versions of one application have an input in common, and an output or else a name."""
        ours, theirs = self.program, other.program
        if ours is None or theirs is None or ours == theirs:
            return False
        if set(ours.reads).isdisjoint(theirs.reads):
            return True
        return set(ours.writes).isdisjoint(theirs.writes) if ours.writes and theirs.writes else ours.name != theirs.name


class Layout(Struct, frozen=True, omit_defaults=True):
    """A topology, laid out on its topics' partitions."""

    fingerprint: str
    lock: dict[str, Any]
    tasks: dict[int, int]
    """How many tasks each sub-topology has."""
    stateful: tuple[int, ...] = ()
    """The sub-topologies that have changelogs."""
    partitions: dict[str, int] = {}
    """The partition count of each topic that tasks read."""

    @property
    def plan_version(self) -> int:
        """It is kept in the lock, which a leader of any release passes on whole."""
        version: int = self.lock.get("plan_version", FIRST_VERSION)
        return version

    def task_ids(self) -> list[TaskId]:
        return [TaskId(sub, partition) for sub, count in sorted(self.tasks.items()) for partition in range(count)]


class Offer(Struct, frozen=True, omit_defaults=True):
    """What a worker can run, having checked its topics under one state epoch."""

    epoch: int
    layout: Layout
    topics: dict[str, str] = {}
    """The id of each internal topic."""
    global_starts: dict[str, tuple[int, ...]] = {}
    """By topic id, the offsets from which its global stores were loaded."""


class Verdict(Struct, frozen=True, omit_defaults=True):
    """The outcome of comparing a worker's topology with the one in the plan."""

    against: str
    """The fingerprint of the plan's topology."""
    objections: tuple[str, ...] = ()
    """Why the worker must not run; empty if it may."""
    discards: tuple[str, ...] = ()
    """Internal topics that it would misread, which go when it takes over. Only where state loss is allowed."""
    as_of: int | None = None
    """Set if it rests on topics being empty: the plan under which they were, or 0 if tasks could still fill them."""


class Copy(Struct, frozen=True, array_like=True):
    """A copy of one task's state."""

    task: TaskId
    position: int
    """The sum, over the task's stores, of the next changelog offset to read."""
    lag: int | None = None
    """Changelog offsets left to read: 0 for a running task, None if unknown or if the copy only lies on disk."""


class Report(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """All that a leader needs to know about one worker. Each report replaces the one before."""

    version: int
    identity: Identity
    incarnation: str
    epoch: int
    plan: int
    """The last plan that the worker has acted on. It will start no task on the strength of an earlier one."""
    active: tuple[TaskId, ...] = ()
    """The tasks that it may still write or commit for."""
    copies: tuple[Copy, ...] = ()
    consumed: dict[str, tuple[int, ...]] = {}
    """Input partitions for which it has committed an offset, and which the plan does not list yet."""
    offer: Offer | None = None
    verdict: Verdict | None = None
    peer_port: int | None = None
    phase: Literal["running", "draining", "stopped"] = "running"
    unrestorable: tuple[TaskId, ...] = ()
    """Tasks whose changelogs cannot bring its disk up to date."""
    clockless: tuple[TaskId, ...] = ()
    """Tasks that it could not start, because their clocks are only on another disk."""
    with_clocks: tuple[TaskId, ...] = ()
    """The copies that also have their task's clocks, as only the disk that last ran the task does."""


class Revocation(Struct, frozen=True, array_like=True):
    task: TaskId
    plan: int
    """The plan that first took the task away."""


class Member(Struct, frozen=True, omit_defaults=True):
    """One incarnation's share of a plan."""

    identity: Identity
    incarnation: str
    fingerprint: str | None = None
    """The topology that it is fit to run, in whose terms `standby` is given; None if there is none."""
    active: tuple[TaskId, ...] = ()
    standby: tuple[TaskId, ...] = ()
    revoked: tuple[Revocation, ...] = ()
    """Tasks that it has been told to give up, and is not yet known to have."""
    draining: bool = False
    peer_port: int | None = None


class SavedOffset(Struct, frozen=True, array_like=True):
    topic: str
    partition: int
    offset: int
    metadata: str = ""


class Saved(Struct, frozen=True):
    """A plan's `saved_offsets` and `saved_topics`, which only make sense together."""

    offsets: tuple[SavedOffset, ...] = ()
    topics: dict[str, str] = {}


class Skip(Struct, frozen=True, array_like=True, order=True):
    """A record that someone has ordered to be passed over."""

    topic: str
    partition: int
    offset: int


class Reset(Struct, frozen=True, omit_defaults=True):
    id: str
    to: Literal["earliest", "latest"] | int
    """Where inputs start again; a number is a time in epoch milliseconds."""
    state: Literal["clear", "keep"]
    phase: Literal["started", "done"]
    stays: Literal["committed", "processed"] | None = None
    """In place of `to`: the inputs stay at the group's offsets, or at those that the application last committed."""


class Placement(Struct, frozen=True, omit_defaults=True):
    """How the keys of a repartition topic or a changelog are spelt and placed. By default, as Java's are."""

    partitioner: str = MURMUR2
    basis: str = ""
    """As in the lock's `placements`."""
    left_partitioner: str = MURMUR2
    """For a foreign-key join's subscriptions, which name the partitions of their left rows."""
    is_behind: bool = False
    """For a changelog: its store has missed input, since it is new or tasks have run without it."""

    @property
    def name(self) -> str:
        """Empty for Java's."""
        parts = self.partitioner, self.basis, self.left_partitioner
        return "" if parts == (MURMUR2, "", MURMUR2) else " ".join(parts)


Ranges: TypeAlias = dict[int, tuple[tuple[int, int], ...]]
"""A set of dead letters: by partition, the first offset of each run and the one after its last."""


class Share(Struct, frozen=True, array_like=True):
    """One input's part of a replay."""

    topic: str
    partition: int
    first: LetterId
    last: LetterId

    @property
    def input(self) -> tuple[str, int]:
        return self.topic, self.partition


class Replay(Struct, frozen=True, omit_defaults=True):
    """An order to process some dead letters. `replays.py` has the rules."""

    number: int
    """That of the plan which first had it."""
    topic: str
    topic_id: str
    setting: str
    """The plan's, under which the letters were found fit."""
    letters: Ranges
    shares: tuple[Share, ...]
    inputs_by_store: dict[str, str] = {}
    """For the letters that hold results: the input whose share has those of each store."""
    is_stopping: bool = False


class Plan(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """Everything that an application's workers agree on. Each plan replaces the one before."""

    version: int
    number: int
    epoch: int
    """State written under another epoch is void."""
    owner: str = ""
    leader: str | None = None
    layout: Layout | None = None
    retired: tuple[str, ...] = ()
    """The fingerprints that `layout` has replaced, most recent last."""
    revisions: tuple[str, ...] = ()
    """The last, if any, was found fit for `layout`'s state, and no other revision has run since."""
    topics: dict[str, str] = {}
    """The id of every internal topic that the application has used."""
    discarding: tuple[str, ...] = ()
    """Topics that a switch of topology is deleting. No task runs meanwhile."""
    members: tuple[Member, ...] = ()
    fenced: tuple[str, ...] = ()
    """Incarnations that were fenced, and whose workers may not know it yet."""
    consumed: dict[str, tuple[int, ...]] = {}
    """Input partitions that have had a committed offset, so that a missing one has expired."""
    saved_offsets: tuple[SavedOffset, ...] = ()
    """The group's offsets, kept from a clean stop until the next start."""
    saved_topics: dict[str, str] = {}
    """The ids of their topics. In one that was created again under its name, an offset would skip records."""
    skips: tuple[Skip, ...] = ()
    skip_topics: dict[str, str] = {}
    """The ids of their topics. In one that was created again under its name, an offset is another record's."""
    resets: tuple[Reset, ...] = ()
    halted: str | None = None
    """Why no task may run until someone steps in."""
    first_counts: dict[str, int] = {}
    """How many partitions each input had when the application began to read it. A reset keeps them."""
    global_starts: dict[str, tuple[int, ...]] = {}
    """By topic id, the offsets from which global stores were first loaded. From later ones they would differ."""
    placements: dict[str, Placement] = {}
    """For the internal topics that do not have the default."""
    moving: bool = False
    """Whether their records are being given other placements. No task runs meanwhile."""
    replay: Replay | None = None
    replayed: dict[str, Ranges] = {}
    """By the id of their topic, the dead letters that earlier orders have had processed."""

    @property
    def rewinds(self) -> int:
        """How many resets may have had records read again."""
        return sum(each.state == "clear" or each.to != "latest" or each.stays == "committed" for each in self.resets)

    @property
    def history(self) -> str:
        """As long as it stays the same, no record has been processed twice and no state has been given up."""
        return f"{self.epoch}.{self.rewinds}"

    @property
    def placement_names(self) -> dict[str, str]:
        return {topic: each.name for topic, each in self.placements.items()}

    @property
    def setting(self) -> str:
        """All that decides whether a dead letter may be replayed, and where."""
        placements = zlib.crc32(msgspec.json.encode(self.placement_names, order="sorted"))
        return f"{self.history} {None if self.layout is None else self.layout.fingerprint} {placements}"

    @property
    def replay_fits(self) -> bool:
        """Whether there is an order, and nothing has happened that ends it."""
        return self.replay is not None and not self.replay.is_stopping and self.replay.setting == self.setting

    @property
    def unfinished_reset(self) -> Reset | None:
        return next((reset for reset in self.resets if reset.phase != "done"), None)

    @property
    def saved(self) -> Saved:
        return Saved(self.saved_offsets, self.saved_topics)

    @property
    def needs_higher_version(self) -> bool:
        """Whether a release that would misread what `layout` stores can still read this plan. No task runs then."""
        return self.layout is not None and self.version < self.layout.plan_version

    @property
    def is_idle(self) -> bool:
        """Whether no member may hold a task."""
        return not any(member.active or member.revoked for member in self.members)

    def is_later_partition(self, topic: str, partition: int) -> bool:
        """Whether all of its records came after the application's first start."""
        return partition >= self.first_counts.get(topic, partition + 1)

    def skips_in(self, topic_ids: Mapping[str, str]) -> list[Skip]:
        """The skips that were ordered for these very topics."""
        same = {topic for topic, id in topic_ids.items() if self.skip_topics.get(topic, id) == id}
        return [skip for skip in self.skips if skip.topic in same]

    def active_member(self, task: TaskId) -> Member | None:
        return next((member for member in self.members if task in member.active), None)

    def standby_members(self, task: TaskId) -> list[Member]:
        if self.layout is None:
            return []
        return [m for m in self.members if task in m.standby and m.fingerprint == self.layout.fingerprint]


class _Versioned(Struct):
    version: int


_Document = TypeVar("_Document", Plan, Report)


def encode(document: Plan | Report) -> bytes:
    return msgspec.json.encode(document)


def decode(data: bytes, kind: type[_Document]) -> _Document:
    name, highest = kind.__name__.lower(), PLAN_VERSION if kind is Plan else FIRST_VERSION
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version > highest:
            raise NewerFormatError(name, version, highest)
        if version < FIRST_VERSION:
            raise msgspec.ValidationError(f"its version is {version}")
        return msgspec.json.decode(data, type=kind)
    except MALFORMED as error:
        raise FormatError(
            f"A record that should be a {name} is not one ({error}). Only Tailrace may write to its topic."
        ) from error
