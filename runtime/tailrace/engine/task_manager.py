"""Follows the plan: which tasks this worker holds, and where each is in its lifecycle.

Every task that it holds has a `StateManager`, which keeps its stores in step with their changelogs. An active one that
has caught up stops following them, and gets a `StreamTask`. A task is committed before it is stopped, so the methods
that take a collector can fail as a commit does. They have then stopped nothing.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from tailrace.config import Config
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Plan
from tailrace.engine.collector import RecordCollector
from tailrace.engine.footprint import Footprint
from tailrace.engine.halts import Halt
from tailrace.engine.left_out import RecentlyLeftOut
from tailrace.engine.letter_feed import LetterFeed
from tailrace.engine.notes.writer import latest_checkpoint
from tailrace.engine.pipeline import Pipeline
from tailrace.engine.restore.lookups import Found
from tailrace.engine.restore.state_directory import StateDirectory, Summary
from tailrace.engine.restore.state_manager import RestoreContext, StateManager
from tailrace.engine.task.attempt import TaskOptions
from tailrace.engine.task.lifecycle import Event, Lifecycle
from tailrace.engine.task.startup import Startup
from tailrace.engine.task.stream_task import StreamTask
from tailrace.engine.topics.monitor import Ends
from tailrace.errors import StateError
from tailrace.ports import Clock, KafkaTrouble, Partition
from tailrace.spec.status import Counters, Reason
from tailrace.state import MemoryBudget, TaskState
from tailrace.topology import Blueprint, TaskId

log = logging.getLogger("tailrace.worker")

_WARNING_SECONDS = 3600.0
_OPENING_SECONDS = 0.02  # opening stores blocks, so many tasks are opened over several turns
_HEAD_START_SECONDS = 0.2  # how long a task that has been gained has the loop before standbys are opened


@dataclass(eq=False)
class ManagedTask:
    id: TaskId
    state_manager: StateManager
    lifecycle: Lifecycle = field(default_factory=Lifecycle)
    inputs: tuple[Partition, ...] = ()
    startup: Startup | None = None
    """While it is STARTING."""
    task: StreamTask | None = None
    """From when it is RUNNING until it is stopped."""
    global_state: TaskState | None = None
    """The global stores as they were opened when the task started."""
    written: Summary | None = None
    gaps: dict[str, float] = field(default_factory=dict)
    """Warnings of input that was passed over, each with the time until which it is shown."""

    @property
    def active(self) -> bool:
        return self.lifecycle.is_active


class TaskManager:
    def __init__(
        self,
        config: Config,
        blueprint: Blueprint,
        options: TaskOptions,
        directory: StateDirectory,
        slot: int,
        clock: Clock,
        counters: Counters,
    ) -> None:
        self.left_out, self.letters = RecentlyLeftOut(clock), LetterFeed(blueprint)
        self._config, self._blueprint = config, blueprint
        self._options = replace(options, note_left_out=self.left_out.add)
        self._directory, self._clock, self._counters = directory, clock, counters
        self.budget = MemoryBudget(
            config.memory.stores, cache_bytes=config.cache_bytes or None, uncommitted_bytes=config.uncommitted_bytes
        )
        self.held: Mapping[TaskId, ManagedTask] = {}  # replaced whole, since queries read it
        self.footprint = Footprint()
        self.globals = StateManager(
            "global", directory.of_global_stores(slot), blueprint.global_stores, self.budget, None, clock
        )
        self.pipeline: Pipeline | None = None
        """Replace it only after `stop_all`."""
        self.restore_seconds: float | None = None
        self.changed = True
        """Something has happened that the coordinator and the status should hear of at once."""
        self.unrestorable: set[TaskId] = set()
        """It outlasts the holding of a task, or the task would be sent straight back."""
        self.clockless: set[TaskId] = set()
        """The tasks that could not start without another disk's clocks. It too outlasts the holding of a task."""
        self._plan: Plan | None = None
        self._leaving: list[ManagedTask] = []  # closing a store blocks too, so the leader is told first
        self._gained_at = 0.0

    @property
    def globals_loaded(self) -> bool:
        return self.globals.caught_up or not self._blueprint.global_stores

    @property
    def catching_up(self) -> bool:
        """Whether any state is on its way, as against halted or up to date."""
        managers = [managed.state_manager for managed in self.held.values() if managed.task is None]
        managers += [] if self.globals_loaded else [self.globals]
        if any(managed.startup is not None and managed.startup.is_busy for managed in self.held.values()):
            return True
        return self.pipeline is not None and any(not each.caught_up and each.halt is None for each in managers)

    @property
    def changelogs(self) -> list[Partition]:
        """The partitions whose ends `record_progress` needs."""
        pipeline = self.pipeline
        return (
            []
            if pipeline is None
            else [p for manager in self._state_managers() for p in manager.changelogs(pipeline.setup)]
        )

    def commit_changes(self, collector: RecordCollector | None) -> None:
        if collector is not None and self.pipeline is not None:
            self.pipeline.executor.commit(collector, only_changes=True)

    def stop_all(self, collector: RecordCollector | None) -> None:
        """Have every task let go of the pipeline. Each keeps its role, and starts over on the next."""
        self.commit_changes(collector)
        self._close_leavers()
        for managed in self.held.values():
            self._stop(managed, Event.START_OVER)
            managed.state_manager.restart()
            managed.state_manager.halt = None
        self.globals.restart()
        self.pipeline, self.changed = None, True

    def follow(self, assignment: Assignment, worker: str, collector: RecordCollector | None) -> None:
        if any(each.task is not None and not self._goes_on(each, assignment) for each in self.held.values()):
            self.commit_changes(collector)
        plan = self._plan = assignment.plan
        if self.pipeline is not None:
            self.pipeline.executor.progress.workers = [member.active for member in plan.members]
        self._close_leavers()
        # Between two incarnations the stores stay open, since their tasks will most likely come back.
        awaited = assignment.refusal is None and all(m.incarnation != assignment.incarnation for m in plan.members)
        held = dict(self.held)
        for task in sorted((assignment.active | assignment.standby) - held.keys()):
            stores = self._blueprint.subtopologies[task.subtopology].stores
            manager = StateManager(
                str(task), self._directory.of_task(task), stores, self.budget, task.partition, self._clock
            )
            held[task] = ManagedTask(task, manager)
        for task, managed in list(held.items()):
            if not self._goes_on(managed, assignment):
                self._set_role(managed, assignment)
            owner = plan.active_member(task)
            expected_back = awaited and (owner is None or owner.identity.worker == worker)
            if not managed.active and task not in assignment.standby and not expected_back:
                self._leaving.append(held.pop(task))
            elif managed.task is not None:
                self._apply_skips(managed.task)
        self.held, self.changed = held, True
        self.footprint = Footprint.of(self._blueprint.subtopologies[task.subtopology].stores for task in held)
        self.budget.set_aside(self.footprint.memory_bytes)

    def lose_tasks(self) -> None:
        """Drop every active task with its buffers. The stores hold committed data only, so they stay."""
        for managed in self.held.values():
            if managed.active:
                self._stop(managed, Event.REVOKE)
                managed.state_manager.restart()
                managed.inputs, self.changed = (), True
                self._count_handover("lost")

    def advance(self, now: float, collector: RecordCollector | None) -> None:
        """Move each task as far along its lifecycle as it can go without waiting."""
        self._close_leavers()
        if (pipeline := self.pipeline) is None:
            return
        if any(map(self._must_start_over, self.held.values())):
            self.commit_changes(collector)
            for managed in list(filter(self._must_start_over, self.held.values())):
                managed.state_manager.restart()  # first, or it would cancel the wait that follows a fault
                self._stop(managed, Event.START_OVER)
        if pipeline.restoring_globals is not None:
            self._advance_stores(self.globals, now, pipeline.restoring_globals, (), active=False)
        for managed in self.held.values():
            if managed.task is not None:
                continue
            if (halt := pipeline.setup.halts.get(managed.id.subtopology)) is not None:
                self._hold(managed, halt)
            elif (
                (found := self._restore(managed, now, pipeline)) is not None
                and self.globals_loaded
                and collector is not None
            ):
                try:
                    self._start(managed, pipeline, found, collector)
                except (StateError, KafkaTrouble) as error:
                    self._stop(managed, Event.START_OVER)
                    managed.state_manager.fail(error)
        if self._plan is not None:
            self.letters.step(self._plan, pipeline, now)

    def summaries(self, epoch: int, on_disk: Mapping[TaskId, Summary]) -> dict[TaskId, Summary]:
        """Of every copy from that epoch, whether it is held or only lies on the disk."""
        held = [(task, self._summary(managed)) for task, managed in self.held.items()]
        return {task: each for task, each in (*on_disk.items(), *held) if each is not None and each.epoch == epoch}

    def lag_of(self, task: TaskId, epoch: int) -> int | None:
        """How many changelog offsets its copy has left to read, if that is known."""
        managed = self.held.get(task)
        if managed is None or (summary := self._summary(managed)) is None or summary.epoch != epoch:
            return None
        progress = managed.state_manager.progress
        return 0 if managed.task is not None else None if progress is None else progress.lag

    def record_progress(self, ends: Ends) -> None:
        """Write down how far each copy has come, and which were up to date when `ends` were asked for."""
        for managed in self.held.values():
            self._write_summary(managed)
            if not managed.active and managed.state_manager.cut and managed.state_manager.found is not None:
                managed.state_manager.ask_again()  # to hear of the repair
        if self.pipeline is not None:
            for manager in self._state_managers():
                manager.note_ends(ends, self.pipeline.setup)

    def close(self) -> None:
        for managed in self.held.values():
            self._close(managed)
        self.held = {}
        self._close_leavers()
        self.globals.close()

    def _may_open(self, managed: ManagedTask, turn_began: float) -> bool:
        now = self._clock.monotonic()
        return now <= turn_began + _OPENING_SECONDS and (managed.active or now > self._gained_at + _HEAD_START_SECONDS)

    def _close_leavers(self) -> None:
        while self._leaving:
            self._close(self._leaving.pop())

    def _state_managers(self) -> Iterator[StateManager]:
        yield self.globals
        yield from (managed.state_manager for managed in self.held.values())

    def inputs_of(self, task: TaskId) -> tuple[Partition, ...]:
        return () if self._plan is None else self._inputs(task, self._plan)

    def _inputs(self, task: TaskId, plan: Plan) -> tuple[Partition, ...]:
        """Those that both this worker and the plan know of."""
        if self.pipeline is None or plan.layout is None:
            return ()
        topics = self.pipeline.setup.partitioning.topics_of(task)
        return tuple((t, task.partition) for t in topics if task.partition < plan.layout.partitions.get(t, 0))

    def _goes_on(self, managed: ManagedTask, assignment: Assignment) -> bool:
        active = managed.id in assignment.active
        return managed.active == active and (not active or managed.inputs == self._inputs(managed.id, assignment.plan))

    def _set_role(self, managed: ManagedTask, assignment: Assignment) -> None:
        active = managed.id in assignment.active
        if active == managed.active:  # its inputs have changed
            self._stop(managed, Event.START_OVER)
        else:
            self._stop(managed, Event.ASSIGN if active else Event.REVOKE)
            self._gained_at = self._clock.monotonic() if active else self._gained_at
            self._count_handover("gained" if active else "released")
            log.info("Task %s is %s", managed.id, "ours" if active else "handed over", extra={"task": str(managed.id)})
        managed.state_manager.ask_again()
        managed.inputs = self._inputs(managed.id, assignment.plan) if active else ()

    def _restore(self, managed: ManagedTask, now: float, pipeline: Pipeline) -> Found | None:
        """Returns the offsets that an active task is to start from, once its stores have caught up."""
        manager = managed.state_manager
        if managed.startup is not None and managed.startup.found is not manager.found:
            self._stop(managed, Event.START_OVER)
        if manager.state is None and not self._may_open(managed, now):
            return None
        inputs = managed.inputs if managed.active else self.inputs_of(managed.id)
        self._advance_stores(manager, now, pipeline.restoring, inputs, active=managed.active)
        if manager.halt is not None and manager.halt.reason == Reason.CHANGELOG_LOST:
            self.unrestorable.add(managed.id)
        elif manager.found is not None:
            self.unrestorable.discard(managed.id)
        if manager.found is None or not manager.caught_up:
            return None
        if not managed.active:
            manager.halt = None
            self.clockless.discard(managed.id)
        return manager.found if managed.active else None

    def _advance_stores(
        self, manager: StateManager, now: float, context: RestoreContext, inputs: tuple[Partition, ...], *, active: bool
    ) -> None:
        before = manager.caught_up, manager.halt, manager.found is None
        manager.advance(now, context, inputs, active=active)
        self.changed |= before != (manager.caught_up, manager.halt, manager.found is None)
        if manager.caught_up and not before[0] and manager.progress is not None:
            done, seconds = manager.progress.status().done, manager.progress.seconds
            if done > len(manager.progress.targets):  # more than the last commit's markers
                log.info("Restored %d offsets in %.1f s", done, seconds, extra={"task": manager.name})
                self.restore_seconds = seconds if manager.progress.from_scratch else self.restore_seconds

    def _hold(self, managed: ManagedTask, halt: Halt) -> None:
        if managed.state_manager.halt != halt:
            self._stop(managed, Event.START_OVER)
            managed.state_manager.stop_for(halt)
            self.changed = True

    def _start(self, managed: ManagedTask, pipeline: Pipeline, found: Found, collector: RecordCollector) -> None:
        manager = managed.state_manager
        assert self._plan is not None and manager.state is not None
        if managed.startup is None:
            managed.lifecycle.on(Event.RESTORED)
            managed.startup = Startup(managed.id, self._blueprint, pipeline.restoring, manager, found)
        if (start := managed.startup.step([topic for topic, _ in managed.inputs], self._plan)) is None:
            return
        warnings, managed.startup, self.changed = managed.startup.warnings, None, True
        self.clockless.discard(managed.id)
        if isinstance(start, Halt):
            if start.needs_clocks:
                self.clockless.add(managed.id)
            self._stop(managed, Event.START_OVER)
            manager.stop_for(start)
            return
        manager.stop_following()
        shared, lifecycle = self.globals.stores, managed.lifecycle
        task = StreamTask(
            managed.id, start, manager.state, collector, self._options, global_stores=shared, lifecycle=lifecycle
        )
        managed.gaps |= dict.fromkeys(warnings, self._clock.monotonic() + _WARNING_SECONDS)
        managed.task, managed.global_state, manager.halt = task, self.globals.state, None
        pipeline.executor.add(task, {topic: found.spans[topic, number].end for topic, number in task.partitions})
        self._apply_skips(task)

    def _apply_skips(self, task: StreamTask) -> None:
        assert self._plan is not None and self.pipeline is not None
        topics = (*task.topics, *(() if task.preload is None else task.preload.streams))
        for skip in self._plan.skips_in(self.pipeline.setup.topic_ids):
            if skip.partition == task.id.partition and skip.topic in topics:
                task.skip(skip.topic, skip.offset)
                self.pipeline.executor.wake(task)

    def _must_start_over(self, managed: ManagedTask) -> bool:
        globals_reopened = managed.task is not None and managed.global_state is not self.globals.state
        return managed.lifecycle.must_start_over or globals_reopened

    def _stop(self, managed: ManagedTask, event: Event) -> None:
        """Drop its startup or its running task, and take it to the state that `event` leads to."""
        if managed.startup is not None:
            managed.startup.cancel()
        task, managed.task, managed.startup = managed.task, None, None
        managed.lifecycle.on(event)
        if task is not None and self.pipeline is not None:
            self.pipeline.executor.remove(task)
            task.close()
            self.changed = True
            if task.trouble is not None:
                self._pass_on(task.trouble, managed)

    def _pass_on(self, trouble: StateError | KafkaTrouble, managed: ManagedTask) -> None:
        """Tell the manager of whichever stores the trouble is with."""
        if not (isinstance(trouble, StateError) and self.globals.is_named_in(trouble)):
            managed.state_manager.fail(trouble)
        elif managed.global_state is self.globals.state:  # or it has only found them closed
            self.globals.fail(trouble)

    def _close(self, managed: ManagedTask) -> None:
        self._stop(managed, Event.CLOSE)
        self._write_summary(managed)
        managed.state_manager.close()

    def _summary(self, managed: ManagedTask) -> Summary | None:
        stores = managed.state_manager.stores.values()
        epoch = min((store.provenance.epoch for store in stores if store.provenance.epoch is not None), default=None)
        position, has_clocks = sum(store.position or 0 for store in stores), latest_checkpoint(stores) is not None
        return None if epoch is None else Summary(epoch, position, has_clocks=has_clocks)

    def _write_summary(self, managed: ManagedTask) -> None:
        if (summary := self._summary(managed)) is not None and summary != managed.written:
            self._directory.summarize(managed.id, summary)
            managed.written = summary

    def _count_handover(self, kind: str) -> None:
        self._counters.handovers[kind] = self._counters.handovers.get(kind, 0) + 1
