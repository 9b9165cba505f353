"""One seeded schedule: a while of faults, and then calm in which the application must settle."""

import itertools
import random
from collections import Counter, defaultdict

from tailrace.coordination import edits
from tailrace.coordination.formats import Identity, Reset, Saved
from tailrace.coordination.roster import Settings
from tests.unit.coordination.simulation.clock import Clock, Process
from tests.unit.coordination.simulation.kafka import CHANGELOG, Fenced, Kafka, Producer, Violation
from tests.unit.coordination.simulation.worker import LAYOUTS, Worker

STORM = 12
SETTLE_WITHIN = 90
STILL_FOR = 4


class Schedule:
    def __init__(self, seed, worker_kind=Worker, kafka_kind=Kafka):
        self.random = random.Random(seed)
        self.worker_kind = worker_kind
        self.settings = Settings(
            standby_replicas=self.random.choice((0, 1, 1, 2)),
            acceptable_lag=3,
            session_timeout=2,
            revocation_timeout=4,
            report_interval=1,
        )
        self.clock = Clock(self.random)
        self.kafka = kafka_kind(self.clock, self.settings.session_timeout)
        self.disks = defaultdict(dict)
        pods = self.random.choice(("ab", "abc", "abc", "aabc", "abcd"))
        self.identities = [Identity(f"{pod}{n}", pod) for n, pod in enumerate(pods)]
        self.workers = {}
        self.fingerprint = "v1"
        self.lossy_upgrade = self.random.random() < 0.3
        self.resetting = False
        self.faults = Counter()
        self._ids = itertools.count()

    def random_id(self):
        return str(next(self._ids))

    def wall_clock_ms(self):
        return int(self.clock.now * 1000)

    def run(self):
        for identity in self.identities:
            self.clock.later(self.random.uniform(0, 1), lambda identity=identity: self.start(identity))
        self.clock.hiccups = self.random.choice((0, 0.01, 0.04))
        self.kafka.lost_reports = self.random.choice((0, 0.05, 0.2))
        self.kafka.unknown_outcomes = self.random.choice((0, 0.01, 0.05))
        while self.clock.now < STORM:
            self.clock.run(self.random.expovariate(1.2))
            self.inject()
        self.clock.hiccups = self.kafka.lost_reports = self.kafka.unknown_outcomes = 0
        while (unsettled := self.unsettled()) is not None:
            if self.clock.now > STORM + SETTLE_WITHIN:
                raise Violation(f"no convergence: {unsettled}")
            self.clock.run(1)
        return self

    def start(self, identity):
        self.workers[identity.worker] = self.worker_kind(self, identity, self.fingerprint)

    def exited(self, worker):
        del self.workers[worker.identity.worker]
        if worker.producer is not None and self.random.random() < 0.7:
            for peer in self.workers.values():
                self.clock.later(
                    self.clock.latency(), lambda peer=peer: peer.alive and peer.suspect(worker.producer.id)
                )
        self.clock.later(self.random.choice((0.05, 0.5, 5)), lambda: self.start(worker.identity))

    def inject(self):
        if not self.workers:
            return
        leaders = [worker for worker in self.workers.values() if worker.leader is not None]
        worker = self.random.choice([*self.workers.values(), *leaders])
        fault = self.random.choices(
            ("crash", "wipe", "freeze", "drain", "cut off", "suspect", "evict", "upgrade", "reset"),
            (3, 1, 3, 2, 3, 2, 2, 0.5, 0.5),
        )[0]
        self.faults[fault] += 1
        match fault:
            case "crash":
                worker.exit()
            case "wipe":
                for each in [w for w in self.workers.values() if w.identity.pod == worker.identity.pod]:
                    each.exit()
                worker.disk.clear()
            case "freeze":
                worker.frozen_until = self.clock.now + self.random.uniform(0.1, 6)
            case "drain":
                worker.drain()
            case "cut off":  # from the group's coordinator only, so a leader goes on believing that it leads
                worker.unheard_until = self.clock.now + self.random.uniform(1, 7)
            case "suspect":
                if (victim := self.random.choice(list(self.workers.values())).producer) is not None:
                    worker.suspect(victim.id)
            case "evict":
                self.kafka.leave(worker.identity.worker)
            case "upgrade" if self.fingerprint == "v1":
                self.fingerprint = "v2"
                self.clock.spawn(Process(), self.roll())
            case "reset" if not self.resetting:
                self.resetting = True
                self.clock.spawn(Process(), self.reset(f"reset-{self.random_id()}"))

    def roll(self):
        while old := [worker for worker in self.workers.values() if worker.fingerprint != self.fingerprint]:
            old[0].drain()
            yield self.random.uniform(0.5, 3)

    def reset(self, id):
        """The steps of `administration.reset`, which is interrupted at random and run again."""
        kafka, clock = self.kafka, self.clock
        while True:
            log = Producer(kafka, "app-leader")
            yield from log.open()
            plan = kafka.plan or edits.first_plan("", self.wall_clock_ms())
            if any(reset.id == id and reset.phase == "done" for reset in plan.resets):
                break
            try:
                plan = edits.begin_reset(plan, Reset(id, "earliest", "clear", "started"))
                yield from log.write_plan(plan)
                for member in plan.members:
                    yield from Producer(kafka, member.incarnation).open()
                    if self.random.random() < 0.1:
                        raise Fenced
                if CHANGELOG in plan.topics:
                    kafka.delete_changelog()
                offsets = [(task, 0) for task in LAYOUTS["v2"].task_ids()]
                yield from log.write_plan(edits.finish_reset(plan, Saved(), self.wall_clock_ms()), offsets)
            except Fenced:
                yield clock.latency()
        self.resetting = False

    def unsettled(self):
        """What is still wrong, if anything is."""
        plan, now = self.kafka.plan, self.clock.now
        if plan is None or self.resetting or now - self.kafka.planned_at < STILL_FOR:
            return "plans are still being written"
        if plan.layout != LAYOUTS[self.fingerprint]:
            return "the topology has not been switched"
        if len(plan.members) != len(self.identities) or any(member.revoked for member in plan.members):
            return "a worker is missing, or has not let go"
        loads = [len(member.active) for member in plan.members]
        if max(loads) - min(loads) > 1:
            return f"the loads are {loads}"
        copies = min(1 + self.settings.standby_replicas, len({identity.pod for identity in self.identities}))
        for task in plan.layout.task_ids():
            if self.kafka.committed_at.get(task, 0) < now - 2:
                return f"task {task} is not committing"
            pods = [member.identity.pod for member in (plan.active_member(task), *plan.standby_members(task))]
            if task.subtopology == 0 and not len(pods) == len(set(pods)) == copies:
                return f"task {task} is on pods {pods}"
        return None
