"""The leader's half of the protocol, as a state machine with no I/O. `follower` has rules 1 and 6.

2. Plans grant tasks to incarnations, not to workers.
3. Only the leader fences. To fence is to open a producer with an incarnation's id, which also aborts its transaction.
4. A task is granted only after its holder has been fenced, or after a plan revoked the task and the holder reported
   that plan's number or a later one, without the task.
5. Every leader writes plans under one transactional id: open it, *then* read the latest plan, then write. After an
   error, start over, and only while still holding the plan's partition.

Two workers may both believe that they lead. By rule 5 only the one that opened last can write, and it has read all that
the other wrote. The other can still fence, which costs a pause and never a record.

The driver passes events in, asks for `next_action`, carries it out, and calls `succeeded` or `failed`:

    CLOSED --OpenLog--> OPENED --ReadPlan--> LEADING --Fence, DeleteTopics, ReadOffsets, WritePlan--> LEADING
    any state --a failure, the partition lost, a plan written by someone else--> CLOSED
"""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from tailrace.coordination import edits
from tailrace.coordination.formats import Identity, Member, Plan, Report, Revocation, Saved
from tailrace.coordination.planning import Wishes, revise
from tailrace.coordination.roster import Roster, Settings
from tailrace.topology import TaskId

_NOTHING = Saved()


@dataclass(frozen=True, slots=True)
class OpenLog:
    """Open the producer that writes plans, which fences whoever had it."""


@dataclass(frozen=True, slots=True)
class ReadPlan:
    """Read the plan topic to its very end. The result is the last plan, or None."""


@dataclass(frozen=True, slots=True)
class Fence:
    incarnations: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class DeleteTopics:
    ids: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ReadOffsets:
    """Read the group's stable offsets. The result is a Saved."""

    partitions: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True, slots=True)
class WritePlan:
    plan: Plan
    restore: Saved = _NOTHING
    """Offsets to commit in the same transaction, wherever the group has none of the application's own."""


Action = OpenLog | ReadPlan | Fence | DeleteTopics | ReadOffsets | WritePlan


class State(enum.Enum):
    CLOSED = enum.auto()
    OPENED = enum.auto()
    LEADING = enum.auto()


class Leader:
    """One term of office: made when a worker is given the plan's partition, and dropped when it loses it."""

    def __init__(self, identity: Identity, settings: Settings, wall_clock_ms: Callable[[], int]) -> None:
        self._identity = identity
        self._settings = settings
        self._wall_clock_ms = wall_clock_ms
        self.roster = Roster(settings)
        self.state = State.CLOSED
        self._plan: Plan | None = None
        self._published: Plan | None = None
        self._revoked_since: dict[tuple[str, Revocation], float] = {}
        self._discarded = False
        self._offsets: Saved | None = None
        self._reports_replayed = False
        self._retiring = False

    def saw_plan(self, plan: Plan) -> None:
        """A plan has appeared in the topic, perhaps written by a reset, a skip or another leader."""
        if self._published is None or plan.number > self._published.number:
            self._published = plan
        if self.state is State.LEADING and self._plan is not None and plan.number > self._plan.number:
            self.state = State.CLOSED

    def reports_replayed(self) -> None:
        """The reports written before this term have all been passed to the roster."""
        self._reports_replayed = True

    def retire(self) -> int:
        """This worker is about to leave, once it has seen the plan whose number this returns.

        It revokes nothing more, since the task would stand still until another leads. Nor does it wake a stopped
        application, whose offsets nobody might be left to save again.
        """
        self._retiring = True
        return 0 if self._plan is None else self._plan.number

    def next_action(self, now: float) -> Action | None:
        if self.state is State.CLOSED:
            # Opening would fence the reset, which writes under the same id.
            resetting = self._published is not None and self._published.unfinished_reset is not None
            return None if resetting else OpenLog()
        if self.state is State.OPENED:
            return ReadPlan()
        if self._plan is None:
            return WritePlan(edits.first_plan(self._identity.owner, self._wall_clock_ms()))
        if self.roster.group is None or not self._reports_replayed:
            return None
        self.roster.forget_the_departed(now)
        members = self._members_that_count(self._plan)
        if doomed := self._to_fence(self._plan, members, now):
            return Fence(doomed)
        return self._next_plan(self._plan, members, now)

    def succeeded(self, action: Action, now: float, result: Plan | Saved | None = None) -> None:
        match action:
            case OpenLog():
                self.state = State.OPENED
            case ReadPlan():
                assert not isinstance(result, Saved)
                self._plan = result
                if result is not None:
                    self.saw_plan(result)
                self._discarded, self._offsets = False, None
                self.state = State.LEADING if result is None or result.unfinished_reset is None else State.CLOSED
                self.roster.note_fenced(() if result is None else result.fenced, now)
            case Fence(incarnations):
                self.roster.note_fenced(incarnations, now)
            case DeleteTopics():
                self._discarded = True
            case ReadOffsets():
                assert isinstance(result, Saved)
                self._offsets = result
            case WritePlan(plan):
                self._plan = plan
                self._discarded, self._offsets = False, None

    def failed(self) -> None:
        self.state = State.CLOSED

    def deadline(self, now: float) -> float:
        """When `next_action` may have something new to say although nothing has happened."""
        revocations = (since + self._settings.revocation_timeout for since in self._revoked_since.values())
        returns = (until for _, until in self.roster.expected(now))
        return min(time for time in (*revocations, *returns, now + self._settings.report_interval) if time > now)

    def _members_that_count(self, plan: Plan) -> list[Member]:
        """Rule 4: the members that can still commit, each with the tasks that it may still hold."""
        members = []
        for member in plan.members:
            if self.roster.is_fenced(member.incarnation):
                continue
            report = self.roster.report_of(member)
            if report is None or report.epoch != plan.epoch:
                members.append(member)
                continue
            revoked = tuple(each for each in member.revoked if not self._has_released(report, each))
            if member.active or revoked or report.phase != "stopped":
                members.append(replace(member, revoked=revoked))
        return members

    def _has_released(self, report: Report, revocation: Revocation) -> bool:
        return report.plan >= revocation.plan and revocation.task not in report.active

    def _to_fence(self, plan: Plan, members: list[Member], now: float) -> tuple[str, ...]:
        pending = [(member.incarnation, revocation) for member in members for revocation in member.revoked]
        self._revoked_since = {key: self._revoked_since.get(key, now) for key in pending}
        timeout = self._settings.revocation_timeout
        doomed = {incarnation for (incarnation, _), since in self._revoked_since.items() if now >= since + timeout}
        doomed.update(member.incarnation for member in members if self.roster.is_lost(member))
        # Tasks that no plan accounts for: the plan topic was deleted under a running application.
        listed = {member.incarnation for member in plan.members}
        strays = (r for r in self.roster.present() if r.active and r.epoch != plan.epoch)
        doomed.update(report.incarnation for report in strays if report.incarnation not in listed)
        return tuple(sorted(doomed))

    def _next_plan(self, last: Plan, members: list[Member], now: float) -> Action | None:
        plan = replace(last, members=tuple(members), leader=self._identity.worker)
        if plan.discarding:
            if not self._discarded:
                return DeleteTopics({topic: plan.topics[topic] for topic in plan.discarding})
            plan = edits.without_topics(plan, plan.discarding, self._wall_clock_ms())
        present = [] if self._retiring and plan.saved_offsets and not members else self.roster.present()
        plan, wishes = revise(plan, present, [report for report, _ in self.roster.expected(now)], self._settings)
        plan = edits.with_version_raised(plan)
        own = [report for report in present if report.identity.owner == plan.owner]
        plan = replace(plan, members=self._grant(plan, own, wishes), fenced=self.roster.unaware_of_fence())

        restore = _NOTHING
        if any(member.active for member in plan.members):
            restore, plan = plan.saved, edits.without_saved_offsets(plan)
        elif not plan.members and plan.layout is not None and not plan.saved_offsets and last.members:
            if self._offsets is None:
                # Not only the inputs known to be consumed: a worker may have gone before it could report one.
                return ReadOffsets({topic: tuple(range(count)) for topic, count in plan.layout.partitions.items()})
            plan = replace(plan, saved_offsets=self._offsets.offsets, saved_topics=self._offsets.topics)
        return None if plan == last else WritePlan(replace(plan, number=last.number + 1), restore)

    def _grant(self, plan: Plan, present: Iterable[Report], wishes: Wishes) -> tuple[Member, ...]:
        """Rules 2 and 4: revoke what is not wished for, and grant what is, once nobody else may hold it."""
        members = {member.incarnation: member for member in plan.members}
        holders = self._holders(plan.members)
        stateful = () if plan.layout is None else plan.layout.stateful
        for report in present:
            worker = report.identity.worker
            before = members.get(report.incarnation, Member(report.identity, report.incarnation))
            wished = wishes.active[worker].union(before.active if self._retiring else ())
            active = {task for task in wished if task in before.active or task not in holders}
            taken = (Revocation(task, plan.number + 1) for task in before.active if task not in wished)
            # A task on its way here is followed meanwhile, unless its directory is still a sibling's.
            arriving = {
                task
                for task in wished - active
                if task.subtopology in stateful and holders[task].identity.pod != report.identity.pod
            }
            members[report.incarnation] = Member(
                identity=report.identity,
                incarnation=report.incarnation,
                fingerprint=wishes.fingerprints.get(worker),
                active=tuple(sorted(active)),
                standby=tuple(sorted((wishes.standby[worker] | arriving) - active)),
                revoked=(*before.revoked, *taken),
                draining=report.phase != "running",
                peer_port=report.peer_port,
            )
        return tuple(sorted(members.values(), key=lambda member: member.identity.worker))

    def _holders(self, members: Iterable[Member]) -> dict[TaskId, Member]:
        return {task: m for m in members for task in (*m.active, *(revocation.task for revocation in m.revoked))}
