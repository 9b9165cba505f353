"""A leader whose every action succeeds at once, and workers that report what a test tells them to."""

from msgspec.structs import replace

from tailrace.coordination.formats import FIRST_VERSION, Copy, Identity, Layout, Offer, Report, Saved, Verdict
from tailrace.coordination.leader import Fence, Leader, ReadOffsets, ReadPlan, WritePlan
from tailrace.coordination.roster import Settings

END = 1_000_000
V1 = Layout("v1", {}, {0: 4}, stateful=(0,), partitions={"input": 4})
V2 = replace(V1, fingerprint="v2")


class Office:
    def __init__(self, *workers, plan=None, layout=V1, **settings):
        self.now = 0.0
        self.plan = plan
        self.group_offsets = Saved()
        self.actions = []
        self.reports = {}
        self.leader = Leader(Identity("leader", "leader"), Settings(**settings), lambda: 1000 + int(self.now))
        self.leader.roster.group = frozenset()
        self.leader.reports_replayed()
        self.act()
        for worker in workers:
            self.join(worker, layout)
        self.settle()

    def act(self):
        """Let the leader do all that it wants to, and return what that was."""
        done = []
        while (action := self.leader.next_action(self.now)) is not None:
            done.append(action)
            assert len(done) < 20, "The leader does not come to rest"
            if isinstance(action, WritePlan):
                self.plan = action.plan
            result = {ReadPlan: self.plan, ReadOffsets: self.group_offsets}.get(type(action))
            self.leader.succeeded(action, self.now, result)
        self.actions += done
        return done

    def join(self, worker, layout=V1, *, incarnation=None, owner="", **fields):
        self.leader.roster.group |= {worker}
        fields.setdefault("verdict", None if self.plan.layout is None else Verdict(self.plan.layout.fingerprint))
        self.reports[worker] = Report(
            version=FIRST_VERSION,
            identity=Identity(worker, f"pod-{worker}", owner=owner),
            incarnation=incarnation or f"{worker}-1",
            epoch=self.plan.epoch,
            plan=0,
            offer=Offer(self.plan.epoch, layout, {"changelog": "id-1"}),
        )
        self.report(worker, **fields)

    def report(self, worker, **changes):
        self.reports[worker] = replace(self.reports[worker], **changes)
        self.leader.roster.note_report(self.reports[worker], self.now)

    def obey(self, worker):
        """Report having acted on the latest plan, with every copy caught up."""
        member = self.member(worker)
        copies = tuple(Copy(task, END, 0) for task in (*member.active, *member.standby))
        self.report(worker, plan=self.plan.number, active=member.active, copies=copies)

    def settle(self):
        self.act()
        for _ in range(20):
            for member in self.plan.members:
                if member.identity.worker in self.reports:
                    self.obey(member.identity.worker)
            if not self.act():
                return
        raise AssertionError("The plan keeps changing")

    def vanish(self, worker):
        self.leader.roster.group -= {worker}
        del self.reports[worker]

    def member(self, worker):
        return next((member for member in self.plan.members if member.identity.worker == worker), None)

    @property
    def loads(self):
        return {member.identity.worker: len(member.active) for member in self.plan.members}

    @property
    def fenced(self):
        return [id for action in self.actions if isinstance(action, Fence) for id in action.incarnations]
