"""Every worker's half of the protocol, as a state machine with no I/O. `leader` has rules 2 to 5.

1. A worker opens its incarnation's producer before it reports it; otherwise a fence could come first, and be undone by
   the opening. After a fatal error, or a commit whose outcome is unknown, it drops all tasks and buffers and starts a
   new incarnation. It never reopens an old id.
2. It runs only what a plan grants to its present incarnation, and only once the plan's version keeps out the releases
   that would misread its work.
4. It reports a plan's number only once the data loop has acted on that plan, with the tasks that the loop still held.
6. A new owner reads stable offsets, and restores up to the changelog's read_uncommitted end, before it processes. That
   is the data loop's duty.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from msgspec.structs import replace

from tailrace.coordination.assignment import Assignment, Holdings, Refusal
from tailrace.coordination.formats import FIRST_VERSION, Identity, Member, Offer, Plan, Report, Verdict
from tailrace.coordination.roster import Settings

FIRST_REPORT_WITHIN = 2.0


class Follower:
    def __init__(
        self,
        application_id: str,
        identity: Identity,
        fingerprint: str,
        lock: Mapping[str, Any],
        settings: Settings,
        random_id: Callable[[], str],
    ) -> None:
        self._application_id = application_id
        self._identity = identity
        self._fingerprint = fingerprint
        self._lock = lock
        self._settings = settings
        self._random_id = random_id
        self.assignment: Assignment | None = None
        self.peer_port: int | None = None
        self.phase: Literal["running", "draining", "stopped"] = "running"
        self.plan: Plan | None = None
        self.has_been_current = False
        """Whether it has seen a plan for its own topology."""
        self._incarnation: str | None = None
        self._opened_at = 0.0
        self._was_member = False
        self._fenced = False
        self._verdict: Verdict | None = None
        self._verdict_epoch = 0
        self._verdict_lock: Mapping[str, Any] | None = None
        self._offer: Offer | None = None
        self._has_offered = False
        self._holdings: Holdings | None = None
        self._last_report: Report | None = None
        self._reported_at = 0.0
        self._kept_out_since: float | None = None
        self._barred: Refusal | None = None

    def begin_incarnation(self) -> str:
        """Give up the present incarnation, and name the next. Nobody hears of it until `opened`."""
        self._incarnation, self._was_member, self._fenced = None, False, False
        self._refresh()
        return f"{self._application_id}-{self._identity.worker}-{self._random_id()}"

    def opened(self, incarnation: str, now: float) -> None:
        self._incarnation, self._opened_at = incarnation, now
        self._refresh()

    def saw_plan(self, plan: Plan) -> None:
        self.plan = plan
        self.has_been_current |= plan.layout is not None and plan.layout.fingerprint == self._fingerprint
        is_member = self._member(plan) is not None
        # A leader drops a running member only once it has fenced it.
        self._fenced |= self._incarnation in plan.fenced or (self._was_member and not is_member)
        self._was_member |= is_member
        self._refresh()

    def plan_to_check(self) -> Plan | None:
        """The plan whose state this worker's code has yet to be checked against, if there is one.

        The plan's lock can change under one fingerprint, when code with other nested fields joins. The last verdict
        stays in force until the next is in.
        """
        plan = self.plan
        if plan is None or plan.layout is None or plan.owner != self._identity.owner or plan.unfinished_reset:
            return None
        is_own = plan.layout.fingerprint == self._fingerprint and plan.layout.lock == self._lock
        if (verdict := self._verdict_on(plan)) is not None:
            if plan.layout.lock != self._verdict_lock and (verdict.objections or not is_own):
                return plan
            return plan if plan.is_idle and verdict.as_of not in (None, plan.number) else None
        proven = self._has_offered or self._identity.revision in (None, *plan.revisions[-1:])
        return None if is_own and proven else plan

    @property
    def version_for_tasks(self) -> int:
        """The plan version that this incarnation's tasks have asked for."""
        holdings = self._holdings
        if holdings is None or holdings.assignment.incarnation != self._incarnation:
            return FIRST_VERSION
        return holdings.plan_version

    @property
    def must_raise_version(self) -> bool:
        """A worker raises it for its own tasks, and the leader for a layout.

        A leader of an earlier release grants tasks without doing so. Then it falls to the first worker with any.
        """
        plan = self.plan
        if plan is None:
            return False
        is_first = next((m.incarnation == self._incarnation for m in plan.members if m.active), False)
        is_due = plan.version < self.version_for_tasks or (plan.needs_higher_version and is_first)
        return is_due and not self._fenced and self._refusal(plan) is None

    @property
    def is_at_work(self) -> bool:
        """Whether it has been found fit to run tasks, and has asked for some."""
        return self._offer is not None and self.assignment is not None and self.assignment.refusal is None

    def checked(self, verdict: Verdict, plan: Plan) -> None:
        assert plan.layout is not None
        self._verdict, self._verdict_epoch, self._verdict_lock = verdict, plan.epoch, plan.layout.lock
        self._refresh()

    def offered(self, offer: Offer | None) -> None:
        self._offer, self._has_offered = offer, True

    def held(self, holdings: Holdings) -> None:
        self._holdings = holdings

    def report_due(self, now: float) -> Report | None:
        """The report to send now, if anything that a leader acts on has changed or it is time for one."""
        self._bar_if_long_kept_out(now)
        report = self._report(now)
        if report is None:
            return None
        last = self._last_report
        if last is not None and now < self._reported_at + self._settings.report_interval:
            caught_up = self._settings.caught_up
            same_copies = [copy.task for copy in report.copies] == [copy.task for copy in last.copies]
            same_copies &= caught_up(report.copies) == caught_up(last.copies)
            if same_copies and replace(report, copies=last.copies) == last:
                return None
        self._last_report, self._reported_at = report, now
        return report

    def to_evict(self, suspects: Collection[str]) -> list[Member]:
        """The dead members that this worker should take out of the group. It falls to the first one that is left."""
        members = () if self.plan is None else self.plan.members
        first = next((member for member in members if member.incarnation not in suspects), None)
        if first is None or first.identity.worker != self._identity.worker:
            return []
        return [member for member in members if member.incarnation in suspects]

    def may_leave(self, leading: bool) -> bool:
        """Whether a stopped worker's leaving has been recorded.

        A leader first sees the hand-overs under way to their end, and the last one stays to save the group's offsets.
        """
        members = () if self.plan is None or self.plan.unfinished_reset else self.plan.members
        if any(member.incarnation == self._incarnation for member in members):
            return False
        all_leaving = bool(members) and all(member.draining for member in members)
        return not (leading and (all_leaving or any(member.revoked for member in members)))

    def _member(self, plan: Plan) -> Member | None:
        return next((member for member in plan.members if member.incarnation == self._incarnation), None)

    def _verdict_on(self, plan: Plan) -> Verdict | None:
        verdict = self._verdict
        current = verdict is not None and plan.layout is not None and verdict.against == plan.layout.fingerprint
        return verdict if current and self._verdict_epoch == plan.epoch else None

    def _kept_out(self, plan: Plan) -> Refusal | None:
        members = [member for member in plan.members if member.fingerprint is not None]
        if any(member.identity == self._identity for member in members):
            return None
        for other in (member.identity for member in members if not member.draining):
            if other.is_stranger_to(self._identity):
                return Refusal(
                    "OwnedByAnother",
                    f"Application id {self._application_id} is in use on {other.host} by {other.program}. Give this "
                    "application another id. If it is a new version of that one, stop that one, and then start this.",
                )
        return None

    def _bar_if_long_kept_out(self, now: float) -> None:
        """So that it does not take over when the other restarts. A worker that had died would have been dropped."""
        if self.plan is None or (refusal := self._kept_out(self.plan)) is None:
            self._kept_out_since = None
        elif self._kept_out_since is None:
            self._kept_out_since = now
        elif now > self._kept_out_since + 2 * self._settings.session_timeout:
            self._barred = refusal

    def _rivalry(self, plan: Plan) -> str | None:
        others = [member for member in plan.members if not member.draining and member.identity.program is not None]
        for other in (member.identity for member in others):
            if other.is_stranger_to(self._identity):
                return (
                    f"Application id {self._application_id} is also used on {other.host} by {other.program}. "
                    "That one has been refused: give it another id."
                )
        if plan.layout is None or plan.layout.fingerprint == self._fingerprint or not self.has_been_current:
            return None
        for other in (member.identity for member in others if member.fingerprint == plan.layout.fingerprint):
            return (
                f"Application id {self._application_id} has been taken over on {other.host} by {other.program}, so "
                "this worker gets no tasks. Stop it, or, if that is no new version, give that one another id."
            )
        return None

    def _refusal(self, plan: Plan) -> Refusal | None:
        if (refusal := self._barred or self._kept_out(plan)) is not None:
            return refusal
        if plan.owner != self._identity.owner:
            return Refusal(
                "OwnedByAnother",
                f"Application id {self._application_id} is in use by {plan.owner or 'workers outside Kubernetes'}. "
                "Give this application another id, or stop that one.",
            )
        if (reset := plan.unfinished_reset) is not None:
            return Refusal("Resetting", f"Reset {reset.id} is under way. If it was interrupted, run it again.")
        if plan.discarding:
            return Refusal("Resetting", f"The new topology cannot read {', '.join(plan.discarding)}: deleting.")
        if (verdict := self._verdict_on(plan)) is not None and verdict.objections:
            return Refusal(
                "IncompatibleTopology",
                " ".join(("This revision does not fit the application's state.", *verdict.objections)),
            )
        return None if plan.halted is None else Refusal("PartitionsChanged", plan.halted)

    def _refresh(self) -> None:
        plan = self.plan
        if plan is None or (self.assignment is None and self.plan_to_check() is not None):
            return  # until it has been checked, a worker must not so much as create a topic
        refusal, member = self._refusal(plan), self._member(plan)
        working = member if refusal is None and not self._fenced else None
        current = plan.layout is not None and plan.layout.fingerprint == self._fingerprint
        may_run = current and not plan.needs_higher_version
        others = [m for m in plan.members if m.identity.worker != self._identity.worker and not m.draining]
        self.assignment = Assignment(
            plan=plan,
            incarnation=self._incarnation,
            active=frozenset(working.active if working is not None and may_run else ()),
            standby=frozenset(() if working is None else working.standby),
            fenced=self._fenced,
            refusal=refusal,
            has_successor=any(other.fingerprint is not None for other in others),
            warnings=self._warnings(plan),
            rivalry=self._rivalry(plan) if refusal is None else None,
        )

    def _warnings(self, plan: Plan) -> tuple[str, ...]:
        wanted, pods = self._settings.standby_replicas, len({member.identity.pod for member in plan.members})
        if plan.layout is None or not plan.layout.stateful or not 0 < pods <= wanted:
            return ()
        return (
            f"num.standby.replicas is {wanted}, which takes {wanted + 1} pods, and {pods} "
            f"{'is' if pods == 1 else 'are'} running. Each task has {pods - 1} until there are more.",
        )

    def _report(self, now: float) -> Report | None:
        plan, holdings = self.plan, self._holdings
        if plan is None:
            return None
        if self._incarnation is None:
            # It is still in the group, so unless it says so nobody takes the tasks that it has dropped.
            last = self._last_report
            if last is None or (last.phase != "stopped" and now < self._reported_at + self._settings.session_timeout):
                return None
            return replace(last, phase="stopped")
        refusal = self._refusal(plan)
        # A first report without the offer and the disk's contents would send this worker's tasks elsewhere.
        settled = refusal is not None or self.phase != "running" or (self._has_offered and holdings is not None)
        if not settled and now < self._opened_at + FIRST_REPORT_WITHIN:
            return None
        own = holdings if holdings is not None and holdings.assignment.incarnation == self._incarnation else None
        verdict = self._verdict_on(plan)
        consumed = defaultdict(list)
        for topic, partition in sorted(() if own is None else own.consumed):
            if partition not in plan.consumed.get(topic, ()):
                consumed[topic].append(partition)
        return Report(
            version=FIRST_VERSION,
            identity=self._identity,
            incarnation=self._incarnation,
            epoch=plan.epoch if holdings is None else holdings.assignment.plan.epoch,
            plan=0 if own is None else own.assignment.plan.number,
            active=() if own is None else tuple(sorted(own.active)),
            copies=() if holdings is None else tuple(sorted(holdings.copies, key=lambda copy: copy.task)),
            consumed={topic: tuple(partitions) for topic, partitions in consumed.items()},
            offer=None if self._barred or (verdict is not None and verdict.objections) else self._offer,
            verdict=verdict,
            peer_port=self.peer_port,
            phase=self.phase,
            unrestorable=() if holdings is None else tuple(sorted(holdings.unrestorable)),
            clockless=() if holdings is None else tuple(sorted(holdings.clockless)),
            with_clocks=() if holdings is None else tuple(sorted(holdings.with_clocks)),
        )
