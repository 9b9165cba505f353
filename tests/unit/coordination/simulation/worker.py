"""A simulated worker: the real Follower and Leader, around a data loop that only counts."""

from dataclasses import dataclass

from tailrace.coordination.assignment import Holdings
from tailrace.coordination.follower import Follower
from tailrace.coordination.formats import Copy, Layout, Offer, Saved, Verdict
from tailrace.coordination.leader import DeleteTopics, Fence, Leader, OpenLog, ReadOffsets, ReadPlan, WritePlan
from tests.unit.coordination.simulation.clock import Process, Signal
from tests.unit.coordination.simulation.kafka import CHANGELOG, Fenced, Producer

LAYOUTS = {
    "v1": Layout("v1", {}, {0: 4, 1: 2}, stateful=(0,), partitions={"input": 4}),
    "v2": Layout("v2", {}, {0: 4, 1: 3}, stateful=(0,), partitions={"input": 4}),
}
RESTORE_BATCH = 8


@dataclass
class Store:
    epoch: int
    position: int = 0
    count: int = 0


class Worker(Process):
    follower_rules = Follower
    leader_rules = Leader

    def __init__(self, world, identity, fingerprint):
        super().__init__()
        self.world, self.identity, self.fingerprint = world, identity, fingerprint
        self.clock, self.kafka = world.clock, world.kafka
        self.disk = world.disks[identity.pod]
        self.follower = self.follower_rules("app", identity, fingerprint, {}, world.settings, world.random_id)
        self.leader = self.producer = None
        self.suspects = frozenset()
        self.unheard_until = self.drain_until = 0.0
        self.restoring = {}  # task: (the offset to go on from, the changelog position to reach)
        self.running = {}  # task: offset
        self.assigned, self.leader_event, self.new_plan = Signal(), Signal(), Signal()
        self.kafka.plan_signals.append(self.new_plan)
        for thread in (self.follow_plans(), self.stay_in_group(), self.data_loop()):
            self.clock.spawn(self, thread)

    def send_report(self):
        if (report := self.follower.report_due(self.clock.now)) is not None:
            self.kafka.send_report(report)

    def follow_plans(self):
        seen = max(0, len(self.kafka.plans) - 1)
        while True:
            while seen < len(self.kafka.plans):
                plan, seen = self.kafka.plans[seen], seen + 1
                yield self.clock.latency()
                self.follower.saw_plan(plan)
                if self.leader is not None:
                    self.leader.saw_plan(plan)
                    self.leader_event.set()
                if self.follower.plan_to_check() is not None:
                    discards = (CHANGELOG,) if self.world.lossy_upgrade else ()
                    self.follower.checked(Verdict(plan.layout.fingerprint, discards=discards), plan)
                self.assigned.set()
            self.send_report()
            yield self.new_plan.wait(0.5)

    def stay_in_group(self):
        while True:
            if self.clock.now >= self.unheard_until:
                holding = self.kafka.heartbeat(self.identity.worker)
                if not holding:
                    self.leader = None
                elif self.leader is None:
                    self.leader = self.leader_rules(self.identity, self.world.settings, self.world.wall_clock_ms)
                    if self.follower.plan is not None:
                        self.leader.saw_plan(self.follower.plan)
                    self.clock.spawn(self, self.lead(self.leader))
                elif self.leader.roster.group != self.kafka.members():
                    self.leader.roster.group = self.kafka.members()
                    self.leader_event.set()
            yield 0.3

    def suspect(self, incarnation):
        self.suspects |= {incarnation}
        self.leader_event.set()
        for member in self.follower.to_evict(self.suspects):
            self.clock.later(self.clock.latency(), lambda worker=member.identity.worker: self.kafka.leave(worker))

    def lead(self, leader):
        signal = self.leader_event = self.kafka.on_report[self.identity.worker] = Signal()
        read = max(0, len(self.kafka.reports) - 12)
        while self.leader is leader:
            for report, written in self.kafka.reports[read:]:
                leader.roster.note_report(report, written)
            read = len(self.kafka.reports)
            leader.reports_replayed()
            leader.roster.suspects = self.suspects
            action = leader.next_action(self.clock.now)
            if action is None:
                yield signal.wait(leader.deadline(self.clock.now) - self.clock.now)
                continue
            try:
                result = yield from self.perform(action, leader)
            except Fenced:
                leader.failed()
            else:
                leader.succeeded(action, self.clock.now, result)

    def perform(self, action, leader):
        match action:
            case OpenLog():
                leader.log = Producer(self.kafka, self.leader_id())
                yield from leader.log.open()
            case ReadPlan():
                yield self.clock.latency()
                plan = self.kafka.plan
                yield self.clock.latency()
                return plan
            case Fence(incarnations):
                for incarnation in incarnations:
                    yield from self.fence(incarnation)
            case DeleteTopics(ids):
                yield self.clock.latency()
                if self.kafka.topics.get(CHANGELOG) == ids[CHANGELOG]:
                    self.kafka.delete_changelog()
            case ReadOffsets():
                yield self.clock.latency()
                return Saved()
            case WritePlan(plan):
                yield from leader.log.write_plan(plan)
        return None

    def leader_id(self):
        return "app-leader"

    def fence(self, incarnation):
        yield from Producer(self.kafka, incarnation).open()

    def data_loop(self):
        yield from self.new_incarnation()
        offered = None
        while True:
            assignment = self.follower.assignment
            if assignment is None:
                yield self.assigned.wait(1)
                continue
            if assignment.refusal is None and offered != assignment.plan.epoch:
                offered = assignment.plan.epoch
                self.offer(assignment.plan)
            try:
                if assignment.fenced:
                    raise Fenced
                yield from self.turn(assignment)
            except Fenced:
                self.drop(self.restoring.keys() | self.running.keys())
                yield from self.new_incarnation()
                continue
            if self.follower.phase == "draining":
                done = not assignment.active or not assignment.has_successor
                if done or self.clock.now > self.drain_until:
                    yield from self.stop(assignment)
            yield self.assigned.wait(0.1 if self.restoring else 0.4)

    def new_incarnation(self):
        self.producer = Producer(self.kafka, self.follower.begin_incarnation())
        yield from self.producer.open()
        self.follower.opened(self.producer.id, self.clock.now)

    def offer(self, plan):
        if CHANGELOG not in plan.topics:
            self.kafka.create_changelog()
        topics = dict(self.kafka.topics)
        self.follower.offered(Offer(plan.epoch, LAYOUTS[self.fingerprint], topics))

    def turn(self, assignment):
        epoch = assignment.plan.epoch
        self.drop((self.restoring.keys() | self.running.keys()) - assignment.active)
        for task in sorted(assignment.active - self.restoring.keys() - self.running.keys()):
            self.kafka.start_writing(task, self.producer, self.fingerprint)
            self.restoring[task] = None
            self.restoring[task] = yield from self.starting_point(task)
        for task in sorted(assignment.standby | self.restoring.keys()):
            store = self.restore(task, epoch)
            if task in self.restoring and store.position >= self.restoring[task][1]:
                self.running[task] = self.restoring.pop(task)[0]
        self.report(assignment)
        if self.running:
            yield from self.commit(epoch)

    def starting_point(self, task):
        """Rule 6."""
        yield self.clock.latency()
        while self.kafka.pending_offsets[task]:
            yield 0.05
        return self.kafka.offsets[task], len(self.kafka.changelogs[task])

    def store(self, task, epoch):
        key = self.identity.worker, task  # a sibling's copy is not shared, as with a store in memory
        if key not in self.disk or self.disk[key].epoch != epoch:
            self.disk[key] = Store(epoch)
        return self.disk[key]

    def restore(self, task, epoch):
        store = self.store(task, epoch)
        for entry in self.kafka.changelogs[task][store.position : store.position + RESTORE_BATCH]:
            if not entry.marked:
                break
            store.position += 1
            if entry.transaction.outcome == "committed":
                store.count = entry.count
        return store

    def commit(self, epoch):
        stores = {task: self.store(task, epoch) for task in self.running}
        work = {
            task: ((offset, stores[task].count), (offset + 1, stores[task].count + 1))
            for task, offset in self.running.items()
        }
        yield from self.producer.write(work)
        ends = {task: len(self.kafka.changelogs[task]) for task in work}
        yield from self.producer.commit()
        for task, (_, (offset, count)) in work.items():
            self.running[task], stores[task].count, stores[task].position = offset, count, ends[task]

    def drop(self, tasks):
        for task in tasks:
            self.restoring.pop(task, None)
            self.running.pop(task, None)
            self.kafka.stop_writing(task, self.producer)

    def report(self, assignment):
        active = frozenset(self.restoring.keys() | self.running.keys())
        copies = []
        for (worker, task), store in self.disk.items():
            if worker == self.identity.worker and store.epoch == assignment.plan.epoch and task.subtopology == 0:
                followed = task in active or task in assignment.standby
                lag = len(self.kafka.changelogs[task]) - store.position
                copies.append(Copy(task, store.position, lag if followed else None))
        self.follower.held(Holdings(assignment, active, tuple(copies)))
        self.send_report()

    def drain(self):
        if self.follower.phase == "running":
            self.follower.phase, self.drain_until = "draining", self.clock.now + 4
            self.send_report()

    def stop(self, assignment):
        self.drop(self.restoring.keys() | self.running.keys())
        self.follower.phase = "stopped"
        if self.leader is not None:
            self.leader.retire()
        self.report(assignment)
        deadline = self.clock.now + 2
        while not self.follower.may_leave(self.leader is not None) and self.clock.now < deadline:
            yield self.assigned.wait(0.5)
        self.kafka.leave(self.identity.worker)
        self.exit()
        yield 0

    def exit(self):
        self.alive = False
        self.kafka.plan_signals.remove(self.new_plan)
        self.drop(self.restoring.keys() | self.running.keys())  # though a commit that it has sent may still land
        self.world.exited(self)
