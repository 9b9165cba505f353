"""Real workers on a cluster in memory, stepped in an order that the case's seed decides."""

import random
from collections import Counter, defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.coordination.offset_notes import is_owing
from tailrace.engine.task.attempt import TaskOptions
from tailrace.engine.task.lifecycle import State
from tailrace.ports import Ports
from tailrace.state.held import UnmatchedLayout
from tailrace.state.key_value import ExpiringLayout
from tailrace.state.offset_metadata import decode_metadata
from tailrace.testing.memory import MemoryCluster, MemoryKafka, SimulatedClock, SteppedWorker
from tailrace.testing.memory.system import SteppedCalls, WouldWait
from tailrace.times import DAY_MS
from tailrace.topology import Blueprint
from tests.unit.engine.simulation.disks import Volume, disks
from tests.unit.engine.simulation.feeder import START_MS, Feeder
from tests.unit.engine.simulation.program import MAIN, SECOND, Program
from tests.unit.engine.simulation.replays import Replays

APP = "app"
SESSION_MS = 1000
_PATIENCE = 400  # steps, which come to about two minutes
_PROPERTIES = {
    "application.id": APP,
    "bootstrap.servers": "127.0.0.1:1",
    "tailrace.memory.bytes": 256 << 20,
    "session.timeout.ms": SESSION_MS,
    "heartbeat.interval.ms": 100,
}
_REFERENCE_PROPERTIES = {"statestore.cache.max.bytes": 0}


class Violation(AssertionError):
    """`rule` tells one kind of failure from another while a case is reduced."""

    def __init__(self, rule, detail):
        super().__init__(f"{rule}: {detail}")
        self.rule = rule


@dataclass(eq=False)
class Machine:
    worker: SteppedWorker
    traps: dict = field(default_factory=dict)
    """By point, what happens when the worker next gets there."""
    is_frozen: bool = False

    @property
    def directory(self):
        return self.worker.worker.config.state_dir

    @property
    def held(self):
        return {} if self.worker.session is None else self.worker.session.tasks.held

    @property
    def tasks(self):
        return [managed.task for managed in self.held.values() if managed.task is not None]


class World:
    def __init__(self, case, directory, reference_for=None):
        """A reference run is sent the records that the other run was to take."""
        is_reference = reference_for is not None
        self.case, self.rng = case, random.Random(case.seed)
        self.cluster = MemoryCluster(SimulatedClock(START_MS))
        self.program = self._new_program(is_reference)
        self.topology = self.program.build()
        self.replays = Replays(self)
        self.feeder = self._new_feeder(reference_for)
        properties = _PROPERTIES | (_REFERENCE_PROPERTIES if is_reference else case.properties)
        self.config = Config.parse(properties | self._ordering())
        self.ports = Ports(lambda config: MemoryKafka(self.cluster, config), self.cluster.clock)
        self.volume = None if case.rocksdb and not is_reference else Volume()
        self.machines = []
        self.happened = Counter()
        self.results_from = {}
        """By topic, how much of its history came before the last reset."""
        self.inputs_are_whole = True
        self._directory, self._is_reference = directory, is_reference
        self._steps, self._agenda = 0, defaultdict(list)
        self._stepping = None
        self._task_starts, self._skipped = defaultdict(dict), set()

    def _new_program(self, is_reference):
        return Program(self.case, is_reference=is_reference, reach=self._reach)

    def _new_feeder(self, reference_for):
        if reference_for is not None:
            self.program.mended = reference_for.program.mended
        inputs = list(enumerate(self.case.inputs)) if reference_for is None else reference_for.feeder.taken
        return Feeder(self.cluster, self.program, inputs)

    def _ordering(self):
        """For an ordered topic's sake a writer moves its clocks on at no certain moment, which decides the fate of
        records that are later than their grace. These cases are full of such records, so `ordered/` has that rule.
        """
        blueprint = Blueprint(self.topology, APP)
        nodes = [blueprint.graph.nodes[step] for topic in blueprint.ordered_topics.values() for step in topic.steps]
        layouts = [blueprint.graph.stores[store].layout for node in nodes for store in node.stores]
        holds = any(node.operator.holds_ms or getattr(node.operator, "timer_store", None) for node in nodes)
        holds |= any(isinstance(layout, ExpiringLayout) for layout in layouts)
        repartitions = blueprint.graph.internal_topics.values()
        has_several_writers = max(self.case.partitions, *(count or 1 for count in (1, *repartitions))) > 1
        return {"tailrace.repartition.ordered": False} if holds and has_several_writers else {}

    def _new_worker(self, config):
        calls = SteppedCalls()
        worker = SteppedWorker(self.cluster, self.topology, config, self._options(TaskOptions.of(config, calls)))
        worker.calls = calls
        return worker

    def _options(self, options):
        turn_bytes = None if self._is_reference else self.case.turn_bytes
        return replace(options, turn_bytes=turn_bytes or options.turn_bytes)

    @contextmanager
    def running(self):
        with disks(self.volume, self._reach):
            try:
                yield self
            finally:
                for machine in self.machines:
                    machine.worker.kill()

    # Machines

    def add_machine(self):
        config = self.config.with_properties({"state.dir": self._directory / str(len(self.machines))})
        machine = Machine(self._new_worker(config))
        machine.worker.faults.at = self._reach
        self.machines.append(machine)
        machine.worker.start()

    def restart(self, machine):
        if not machine.worker.is_alive:
            machine.traps.clear()
            machine.worker.start()

    @property
    def blueprint(self):
        return self.machines[0].worker.worker.blueprint

    @property
    def has_restarted_a_task(self):
        return any(len(starts) > 1 for starts in self._task_starts.values())

    @property
    def has_moved_a_task(self):
        return any(len(set(starts.values())) > 1 for starts in self._task_starts.values())

    @property
    def may_commit_ahead_of_records(self):
        """Whether the timers, expiries or unmatched records that a record releases can be committed before it is."""
        if self.case.on_error != "fail":
            return False
        has_little_room = self.case.turn_bytes is not None or "statestore.uncommitted.max.bytes" in self.case.properties
        graph = self.blueprint.graph
        operators = [node.operator for node in graph.nodes.values()]
        return has_little_room and (
            any(getattr(operator, "timer_store", None) for operator in operators)
            or any(isinstance(store.layout, ExpiringLayout | UnmatchedLayout) for store in graph.stores.values())
        )

    def _reach(self, point, *details):
        if point == "commit":
            self.replays.look()
        if (machine := self._stepping) is None:
            return
        if (trap := machine.traps.pop(point, None)) is not None or point == "commit":
            self._note_tasks(machine)  # one that has only just started may be gone by the end of the step
        if trap is not None:
            trap(*details)

    def _note_tasks(self, machine):
        for task in machine.tasks:
            self._task_starts[task.id][task] = machine

    # The main topic

    def committed(self):
        return {number: each.offset for (topic, number), each in self.cluster.offsets[APP].items() if topic == MAIN}

    def offsets_at(self, position):
        """Where "earliest", "latest" or a time is."""

        def first(log):
            later = (each.offset() for each in log.read(0) if each.timestamp()[1] >= position)
            return log.start if position == "earliest" else log.end if position == "latest" else next(later, log.end)

        return {number: first(log) for number, log in enumerate(self.cluster.topics[MAIN].logs)}

    # Time

    def later(self, steps, action):
        self._agenda[self._steps + steps].append(action)

    def step(self, milliseconds=None):
        """It may be called from within a worker's step, if that worker is frozen meanwhile."""
        self._steps += 1
        for action in self._agenda.pop(self._steps, ()):
            action()
        for machine in self.rng.sample(self.machines, len(self.machines)):
            if machine.worker.is_alive and not machine.is_frozen:
                self._step_machine(machine)
        self.cluster.clock.advance(milliseconds or self.rng.choice((5, 20, 50, 110)))
        self.cluster.expire_transactions()

    def _step_machine(self, machine):
        worker, outer, self._stepping = machine.worker, self._stepping, machine
        parts = [worker.coordinate, worker.run_background, worker.turn]
        if not self._is_reference and self.rng.random() < 0.2:  # its threads do not keep pace with each other
            parts = self.rng.choices(parts, k=3)
        elif self._steps % 2 and machine.tasks:
            parts.remove(worker.coordinate)  # which is costly, and mostly finds nothing to do
        for part in parts:
            if worker.is_alive:
                part()
        self._stepping = outer
        for call in worker.calls.pending:
            if self.rng.random() < 0.3:
                call.finish()
        self._note_tasks(machine)
        for task in machine.tasks:
            self.happened["a release is under way"] += task.is_releasing
            if task.failure is not None and task.retry_at is None:
                self._skip(task.failure)
        if not worker.is_alive:
            self.later(self.rng.choice((1, 3, 6, 20)), lambda: self.restart(machine))

    def _skip(self, failure):
        """As the person would who is called to a parked task."""
        place = failure.partition, failure.offset
        if self.case.on_error != "fail" or failure.topic != MAIN or place not in {d[:2] for d in self.feeder.doomed}:
            raise Violation("a task has parked", failure) from failure.error
        if place not in self._skipped:
            outer, self._stepping = self._stepping, None
            with suppress(WouldWait):
                if place in {each[1:3] for each in administration.parked(self.config, ports=self.ports)}:
                    administration.skip(self.config, MAIN, *place, ports=self.ports)
                    self._skipped.add(place)
                    self.happened["a parked record is skipped"] += 1
            self._stepping = outer

    def run_until(self, condition):
        """It gives up once no offset has moved for a long time, or after ten times as long."""
        offsets, moved_at = None, 0
        for step in range(10 * _PATIENCE):
            if condition():
                return
            if step % 50 == 0 and (now := {p: each.offset for p, each in self.cluster.offsets[APP].items()}) != offsets:
                offsets, moved_at = now, step
            if step >= moved_at + _PATIENCE:
                break
            # What is still to come after a while is waiting for a timeout.
            self.step(110 if step < 8 else SESSION_MS // 3)
        problems = [problem.message for each in self.machines for problem in each.worker.worker.status().problems]
        states = [{str(id): each.lifecycle.state.name for id, each in m.held.items()} for m in self.machines]
        raise Violation("no progress", f"unread: {self._unread()}, tasks: {states}, problems: {problems}")

    def settle(self):
        """Until all that was sent has been processed and committed, and a step later still is."""
        calm = []

        def has_stayed_calm():
            calm[:] = [*calm, True] if self._is_calm() else []
            return len(calm) > (0 if self._is_reference else 1)

        self.run_until(has_stayed_calm)

    def idle(self):
        """Until `idle=` has moved time past every window, which a jump of the clock does once a task is quiet."""
        for step in range(_PATIENCE):
            if self._has_idled():
                return
            self.step(400)
            if step % 10 == 9:
                self.cluster.clock.advance(2 * DAY_MS)
                for machine in (each for each in self.machines if each.worker.is_alive and not each.is_frozen):
                    machine.worker.turn()  # or its coordinator would find it stuck, and its tasks would start again
        raise Violation("no progress", "idle= has not moved time on")

    def _has_idled(self):
        topics = {topic for sub in self.blueprint.subtopologies if sub.idle_ms is not None for topic in sub.topics}
        clocks = [decode_metadata(each.metadata) for p, each in self.cluster.offsets[APP].items() if p[0] in topics]
        if any(map(is_owing, self.cluster.offsets[APP].values())):
            return False
        return all(time < 0 or max(marks.values(), default=0) > time + 1.5 * DAY_MS for time, marks in clocks)

    def _is_calm(self):
        if self._unread() or any(each.is_open for each in self.cluster.transactions.values()):
            return False
        running = [task for machine in self.machines for task in machine.tasks]
        layouts = [machine.worker.worker.partitioning for machine in self.machines if machine.tasks]
        if not running or sorted(task.id for task in running) != sorted(layouts[0].task_ids()):
            return False
        rooms = [task.state.stores.get(name) for task in running for name in self.program.waiting_rooms]
        is_idle = all(task.lifecycle.state is State.RUNNING and not task.has_results for task in running)
        is_idle &= not any(task.is_releasing for task in running)
        return is_idle and not any(room.count() for room in rooms if room is not None)

    def _unread(self):
        topics, offsets = self.cluster.topics, self.cluster.offsets[APP]
        main = {MAIN, SECOND} & topics.keys()  # the blueprint does not list those that a pattern matches
        read = [*sorted(main), *(topic for sub in self.blueprint.subtopologies for topic in sub.topics)]
        return [topic for topic in read if topic not in topics] or [
            (topic, number)
            for topic in read
            for number, log in enumerate(topics[topic].logs)
            if (topic, number) not in offsets or offsets[topic, number].offset != log.end
        ]
