"""The tasks that a worker holds: as standbys, restoring, or running.

A replica is a Mirror of a task's state. An active one, once it has caught up, stops following and gets a Runner.
"""

import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tailrace.config import Config
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Copy, Plan
from tailrace.engine.copies.directory import StateDirectory, Summary
from tailrace.engine.copies.lookups import Ends, Found
from tailrace.engine.copies.mirror import Mirror, Site
from tailrace.engine.copies.starting import Halt
from tailrace.engine.launch import Launch
from tailrace.engine.ledger.ledger import latest_checkpoint
from tailrace.engine.processing import Runner
from tailrace.engine.stage import Stage
from tailrace.engine.tasks.run import Offsets
from tailrace.engine.tasks.task import Task, TaskOptions
from tailrace.errors import StateError
from tailrace.kafka.clients import Partition
from tailrace.kafka.output import Output
from tailrace.kafka.trouble import KafkaTrouble
from tailrace.spec.status import Counters, Reason
from tailrace.state import MemoryBudget, TaskState
from tailrace.topology import Blueprint, TaskId

log = logging.getLogger("tailrace.worker")

_WARNING_SECONDS = 3600.0
_OPENING_SECONDS = 0.02  # opening stores blocks, so many tasks are opened over several turns
_HEAD_START_SECONDS = 0.2  # how long a task that has been gained has the loop before standbys are opened


@dataclass(eq=False)
class Replica:
    id: TaskId
    mirror: Mirror
    active: bool = False
    inputs: tuple[Partition, ...] = ()
    launch: Launch | None = None
    runner: Runner | None = None
    global_state: TaskState | None = None
    """The global stores as they were opened when the runner started."""
    written: Summary | None = None
    gaps: dict[str, float] = field(default_factory=dict)
    """Warnings of input that was passed over, each with the time until which it is shown."""


class Replicas:
    """Whoever calls a method that stops a task must first have committed or aborted. `must_commit` says when."""

    def __init__(
        self,
        config: Config,
        blueprint: Blueprint,
        options: TaskOptions,
        directory: StateDirectory,
        slot: int,
        counters: Counters,
    ) -> None:
        self._config, self._blueprint, self._options = config, blueprint, options
        self._directory, self._counters = directory, counters
        self._budget = MemoryBudget(
            config.memory.stores, cache_bytes=config.cache_bytes or None, uncommitted_bytes=config.uncommitted_bytes
        )
        self.held: Mapping[TaskId, Replica] = {}  # replaced whole, since queries read it
        self.globals = Mirror("global", directory.of_global_stores(slot), blueprint.global_stores, self._budget, None)
        self.stage: Stage | None = None
        self.restore_seconds: float | None = None
        self.changed = True
        """Something has happened that the coordinator and the status should hear of at once."""
        self.unrestorable: set[TaskId] = set()
        """It outlasts the holding of a task, or the task would be sent straight back."""
        self.clockless: set[TaskId] = set()
        """The tasks that could not start without another disk's clocks. It too outlasts the holding of a task."""
        self._plan: Plan | None = None
        self._leaving: list[Replica] = []  # closing a store blocks too, so the leader is told first
        self._gained_at = 0.0

    @property
    def globals_loaded(self) -> bool:
        return self.globals.caught_up or not self._blueprint.global_stores

    @property
    def catching_up(self) -> bool:
        """Whether any state is on its way, as against halted or up to date."""
        mirrors = [replica.mirror for replica in self.held.values() if replica.runner is None]
        mirrors += [] if self.globals_loaded else [self.globals]
        return self.stage is not None and any(not each.caught_up and each.halt is None for each in mirrors)

    @property
    def any_trouble(self) -> bool:
        """Whether `advance` will stop a task."""
        return any(map(self._must_start_over, self.held.values()))

    @property
    def changelogs(self) -> list[Partition]:
        """The partitions whose ends `record_progress` needs."""
        stage = self.stage
        return [] if stage is None else [p for mirror in self._mirrors() for p in mirror.changelogs(stage.site.setup)]

    def must_commit(self, assignment: Assignment) -> bool:
        return any(r.runner is not None and not self._goes_on(r, assignment) for r in self.held.values())

    def set_stage(self, stage: Stage | None) -> None:
        self._close_leavers()
        for replica in self.held.values():
            self._stop_task(replica)
            replica.mirror.restart()
            replica.mirror.halt = None
        self.globals.restart()
        self.stage, self.changed = stage, True

    def follow(self, assignment: Assignment, worker: str) -> None:
        plan = self._plan = assignment.plan
        self._close_leavers()
        # Between two incarnations the stores stay open, since their tasks will most likely come back.
        awaited = assignment.refusal is None and all(m.incarnation != assignment.incarnation for m in plan.members)
        held = dict(self.held)
        for task in sorted((assignment.active | assignment.standby) - held.keys()):
            stores = self._blueprint.subtopologies[task.subtopology].stores
            mirror = Mirror(str(task), self._directory.of_task(task), stores, self._budget, task.partition)
            held[task] = Replica(task, mirror)
        for task, replica in list(held.items()):
            if not self._goes_on(replica, assignment):
                self._set_role(replica, assignment)
            owner = plan.active_member(task)
            expected_back = awaited and (owner is None or owner.identity.worker == worker)
            if not replica.active and task not in assignment.standby and not expected_back:
                self._leaving.append(held.pop(task))
            elif replica.runner is not None:
                self._apply_skips(replica.runner)
        self.held, self.changed = held, True

    def lose_tasks(self) -> None:
        """Drop every active task with its buffers. The stores hold committed data only, so they stay."""
        for replica in self.held.values():
            if replica.active:
                self._stop_task(replica)
                replica.mirror.restart()
                replica.active, replica.inputs, self.changed = False, (), True
                self._count_handover("lost")

    def advance(self, now: float, output: Output | None) -> None:
        self._close_leavers()
        if self.stage is None:
            return
        # Chosen before anything changes, since the caller has committed only if `any_trouble` said so.
        for replica in list(filter(self._must_start_over, self.held.values())):
            self._start_over(replica)
        if self.stage.global_site is not None:
            self._advance_mirror(self.globals, now, self.stage.global_site, (), active=False)
        halts = self.stage.site.setup.halts
        for replica in self.held.values():
            if replica.runner is not None:
                continue
            if (halt := halts.get(replica.id.subtopology)) is not None:
                self._hold(replica, halt)
                continue
            if replica.mirror.state is None and not self._may_open(replica, now):
                continue
            inputs = replica.inputs if replica.active else self.inputs_of(replica.id)
            self._advance_mirror(replica.mirror, now, self.stage.site, inputs, active=replica.active)
            found, halt = replica.mirror.found, replica.mirror.halt
            if halt is not None and halt.reason == Reason.CHANGELOG_LOST:
                self.unrestorable.add(replica.id)
            elif found is not None:
                self.unrestorable.discard(replica.id)
            if found is None or not replica.mirror.caught_up:
                continue
            if not replica.active:
                replica.mirror.halt = None
                self.clockless.discard(replica.id)
            elif self.globals_loaded and output is not None:
                try:
                    self._start_task(replica, self.stage, found, output)
                except (StateError, KafkaTrouble) as error:
                    replica.mirror.fail(error)

    def copies(self, epoch: int, on_disk: Mapping[TaskId, Summary]) -> tuple[Copy, ...]:
        found = {
            task: Copy(task, summary.position, has_clocks=summary.has_clocks)
            for task, summary in on_disk.items()
            if summary.epoch == epoch
        }
        for task, replica in self.held.items():
            summary, progress = self._summary(replica), replica.mirror.progress
            if summary is not None and summary.epoch == epoch:
                lag = 0 if replica.runner is not None else None if progress is None else progress.lag
                found[task] = Copy(task, summary.position, lag, summary.has_clocks)
        return tuple(found.values())

    def record_progress(self, ends: Ends) -> None:
        """Write down how far each copy has come, and which were up to date when `ends` were asked for."""
        for replica in self.held.values():
            self._write_summary(replica)
            if not replica.active and replica.mirror.cut and replica.mirror.found is not None:
                replica.mirror.ask_again()  # to hear of the repair
        if self.stage is not None:
            for mirror in self._mirrors():
                mirror.note_ends(ends, self.stage.site.setup)

    def close(self) -> None:
        for replica in self.held.values():
            self._close(replica)
        self.held = {}
        self._close_leavers()
        self.globals.close()

    def _may_open(self, replica: Replica, turn_began: float) -> bool:
        now = time.monotonic()
        return now <= turn_began + _OPENING_SECONDS and (replica.active or now > self._gained_at + _HEAD_START_SECONDS)

    def _close_leavers(self) -> None:
        while self._leaving:
            self._close(self._leaving.pop())

    def _mirrors(self) -> Iterator[Mirror]:
        yield self.globals
        yield from (replica.mirror for replica in self.held.values())

    def inputs_of(self, task: TaskId) -> tuple[Partition, ...]:
        return () if self._plan is None else self._inputs(task, self._plan)

    def _inputs(self, task: TaskId, plan: Plan) -> tuple[Partition, ...]:
        """Those that both this worker and the plan know of."""
        if self.stage is None or plan.layout is None:
            return ()
        topics = self.stage.site.setup.partitioning.topics_of(task)
        return tuple((t, task.partition) for t in topics if task.partition < plan.layout.partitions.get(t, 0))

    def _goes_on(self, replica: Replica, assignment: Assignment) -> bool:
        active = replica.id in assignment.active
        return replica.active == active and (not active or replica.inputs == self._inputs(replica.id, assignment.plan))

    def _set_role(self, replica: Replica, assignment: Assignment) -> None:
        active = replica.id in assignment.active
        if active != replica.active:
            self._gained_at = time.monotonic() if active else self._gained_at
            self._count_handover("gained" if active else "released")
            log.info("Task %s is %s", replica.id, "ours" if active else "handed over", extra={"task": str(replica.id)})
        self._stop_task(replica)
        replica.mirror.ask_again()
        replica.active, replica.inputs = active, self._inputs(replica.id, assignment.plan) if active else ()

    def _advance_mirror(
        self, mirror: Mirror, now: float, site: Site, inputs: tuple[Partition, ...], *, active: bool
    ) -> None:
        before = mirror.caught_up, mirror.halt, mirror.found is None
        mirror.advance(now, site, inputs, active=active)
        self.changed |= before != (mirror.caught_up, mirror.halt, mirror.found is None)
        if mirror.caught_up and not before[0] and mirror.progress is not None:
            done, seconds = mirror.progress.status().done, mirror.progress.seconds
            if done > len(mirror.progress.targets):  # more than the last commit's markers
                log.info("Restored %d offsets in %.1f s", done, seconds, extra={"task": mirror.name})
                self.restore_seconds = seconds if mirror.progress.from_scratch else self.restore_seconds

    def _hold(self, replica: Replica, halt: Halt) -> None:
        if replica.mirror.halt != halt:
            self._stop_task(replica)
            replica.mirror.stop_for(halt)
            self.changed = True

    def _start_task(self, replica: Replica, stage: Stage, found: Found, output: Output) -> None:
        mirror = replica.mirror

        def new_task(blueprint: Blueprint, committed: Offsets) -> Task:
            mirror.stop_following()
            assert mirror.state is not None
            state, options, stores = mirror.state, self._options, self.globals.stores
            return Task(
                replica.id, blueprint, state, output, committed, options, topics=committed, global_stores=stores
            )

        if replica.launch is None or replica.launch.found is not found:
            self._stop_task(replica)
            replica.launch = Launch(replica.id, self._blueprint, stage.site, mirror, found)
        assert self._plan is not None
        if (outcome := replica.launch.step([topic for topic, _ in replica.inputs], self._plan, new_task)) is None:
            return
        warnings, replica.launch, self.changed = replica.launch.warnings, None, True
        self.clockless.discard(replica.id)
        if isinstance(outcome, Halt):
            if outcome.needs_clocks:
                self.clockless.add(replica.id)
            mirror.stop_for(outcome)
            return
        replica.gaps |= dict.fromkeys(warnings, time.monotonic() + _WARNING_SECONDS)
        replica.runner, replica.global_state, mirror.halt = outcome, self.globals.state, None
        stage.processing.add(outcome, {topic: found.spans[topic, number].end for topic, number in outcome.partitions})
        self._apply_skips(outcome)

    def _apply_skips(self, runner: Runner) -> None:
        assert self._plan is not None and self.stage is not None
        for skip in self._plan.skips_in(self.stage.site.setup.topic_ids):
            if skip.partition == runner.task.id.partition and skip.topic in (*runner.resume_from, *runner.held_back):
                runner.task.skip(skip.topic, skip.offset)
                self.stage.processing.wake(runner)

    def _must_start_over(self, replica: Replica) -> bool:
        runner = replica.runner
        if runner is None:
            return False
        return runner.trouble is not None or runner.relaunch or replica.global_state is not self.globals.state

    def _start_over(self, replica: Replica) -> None:
        assert replica.runner is not None
        trouble = replica.runner.trouble
        self._stop_task(replica)
        replica.mirror.restart()
        if isinstance(trouble, StateError) and self.globals.is_named_in(trouble):
            if replica.global_state is self.globals.state:  # or it has only found them closed
                self.globals.fail(trouble)
        elif trouble is not None:
            replica.mirror.fail(trouble)

    def _stop_task(self, replica: Replica) -> None:
        if replica.launch is not None:
            replica.launch.cancel()
        runner, replica.runner, replica.launch = replica.runner, None, None
        if runner is not None and self.stage is not None:
            self.stage.processing.remove(runner)
            runner.task.close()
            self.changed = True

    def _close(self, replica: Replica) -> None:
        self._stop_task(replica)
        self._write_summary(replica)
        replica.mirror.close()

    def _summary(self, replica: Replica) -> Summary | None:
        stores = replica.mirror.stores.values()
        epoch = min((store.provenance.epoch for store in stores if store.provenance.epoch is not None), default=None)
        position, has_clocks = sum(store.position or 0 for store in stores), latest_checkpoint(stores) is not None
        return None if epoch is None else Summary(epoch, position, has_clocks=has_clocks)

    def _write_summary(self, replica: Replica) -> None:
        if (summary := self._summary(replica)) is not None and summary != replica.written:
            self._directory.summarize(replica.id, summary)
            replica.written = summary

    def _count_handover(self, kind: str) -> None:
        self._counters.handovers[kind] = self._counters.handovers.get(kind, 0) + 1
