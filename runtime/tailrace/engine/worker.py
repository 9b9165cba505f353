"""One worker: a data loop on the thread that calls `run`, and what other threads may ask of it meanwhile."""

import dataclasses
import gc
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from tailrace.config import Config
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Identity
from tailrace.coordination.neighbours import program_of
from tailrace.engine import status as reporting
from tailrace.engine.blueprints import blueprint_for
from tailrace.engine.connection import Connection, Coordinate
from tailrace.engine.deaths.trail import keep_trail
from tailrace.engine.housekeeping import Housekeeping
from tailrace.engine.loop import Controls, DataLoop
from tailrace.engine.no_progress import patience_of
from tailrace.engine.notes.size import check_metadata_size
from tailrace.engine.pacing import Every
from tailrace.engine.restore.cleanup import Cleanup
from tailrace.engine.restore.state_directory import StateDirectory
from tailrace.engine.staleness import up_to_date
from tailrace.engine.steady_clock import SteadyClock
from tailrace.engine.task.attempt import TaskOptions, check_options
from tailrace.engine.task.sampling import StepSampler
from tailrace.engine.task_manager import TaskManager
from tailrace.ports import Ports
from tailrace.spec.status import Counters, Lock, Placement, Problem, Reason, Role, Severity, State, WorkerStatus
from tailrace.state import LoggedStore
from tailrace.topology import Partitioning, TaskId, Topology

log = logging.getLogger("tailrace.worker")


@dataclass(frozen=True)
class Held:
    store: LoggedStore
    role: Role
    restoring: bool
    leased: bool
    """False while the worker is out of touch with Kafka: the task may have moved, and this copy fallen behind."""


@dataclass(frozen=True)
class Session:
    """A worker's parts, for as long as one set of credentials works."""

    connection: Connection
    tasks: TaskManager
    loop: DataLoop
    housekeeping: Housekeeping

    def turn(self) -> None:
        self.loop.turn()
        self.housekeeping.do()

    def finish(self) -> None:
        """Commit what can be, and tell the leader that the tasks are free if that is certain."""
        if self.loop.finish():
            self.housekeeping.report(finished=True)


class Worker:
    """`slot` tells apart the workers that share a state directory.

    `run` takes the calling thread. So do `claim`, `leaving_trail` and `session`, which are its parts, for a caller that
    makes the turns itself. Every other method is for any thread.
    """

    def __init__(
        self,
        topology: Topology,
        config: Config,
        ports: Ports,
        coordinate: Coordinate,
        *,
        slot: int = 0,
        options: TaskOptions | None = None,
    ) -> None:
        self.config = config
        self._ports, self._clock, self._coordinate = ports, ports.clock, coordinate
        self._steady_clock = SteadyClock(ports.clock)
        self.blueprint = blueprint_for(topology, config)
        self._options = options or TaskOptions.of(config, ports.start_call)
        check_options(self.blueprint, self._options)
        check_metadata_size(self.blueprint, config.largest_metadata)
        self.has_started = self.has_failed = False
        self._slot = slot
        self._lock = self.blueprint.lock()
        self._fingerprint = self._lock.fingerprint
        self._directory = StateDirectory(config)
        self._controls = Controls()
        self.counters = Counters()
        """The live ones, for the data loop's thread. `status` has a copy."""
        self._session: Session | None = None
        self._between_sessions = WorkerStatus(id="")
        self._logged: set[Problem] = set()
        self._logging = threading.Lock()

    def run(self) -> None:
        """Work until `stop`. Raises only for what waiting cannot mend."""
        sampler = StepSampler(lambda: (session := self._session) is None or session.loop.idle)
        try:
            with closing(sampler), self.claim() as identity, self.leaving_trail(identity), _rare_collections():
                while self._controls.stop_asked_at is None:
                    self._run_session(identity)
                    gc.collect()  # a producer or an admin client keeps its threads until it is collected
        except BaseException:
            self.has_failed = True
            raise
        finally:
            self._between_sessions = replace(self._between_sessions, state=State.STOPPED)

    @contextmanager
    def claim(self) -> Iterator[Identity]:
        """Hold this worker's slot in the state directory."""
        with self._directory.claim(self._slot, self._ports.random_id) as (worker, pod):
            yield self._identity(worker, pod)

    @contextmanager
    def leaving_trail(self, identity: Identity) -> Iterator[None]:
        """Within `claim`, have the sessions find any record that kills this worker."""
        with keep_trail(self._directory.path, self._slot, identity.revision) as trail:
            self._options = dataclasses.replace(self._options, trail=trail)
            yield

    @contextmanager
    def session(self, identity: Identity) -> Iterator[Session]:
        """Connect, and at the end close the stores and the clients. It commits and aborts nothing by itself."""
        config, counters = self.config, self.counters
        connection = Connection(
            config, self.blueprint, identity, self._ports, self._coordinate, counters, self._steady_clock
        )
        tasks = TaskManager(config, self.blueprint, self._options, self._directory, self._slot, self._clock, counters)
        loop = DataLoop(connection, tasks, self._controls, counters)
        cleanup = Cleanup(identity.pod, self._fingerprint, config.cleanup_delay_ms / 1000)
        housekeeping = Housekeeping(connection, loop, tasks, self._directory, cleanup, counters)
        self._session, leave = Session(connection, tasks, loop, housekeeping), False
        try:
            connection.start()
            self.has_started = True
            yield self._session
            leave = self._controls.stop_asked_at is not None and not connection.is_cut_off
        finally:
            self._between_sessions = WorkerStatus(id=identity.worker, counters=counters)
            try:
                tasks.close()
            finally:
                connection.close(leave=leave)
                self._session = None

    def stop(self) -> None:
        """Hand the tasks over, and have `run` return. Only sets a flag, so a signal handler may call it."""
        if self._controls.stop_asked_at is None:
            self._controls.stop_asked_at = self._clock.monotonic()

    def pause(self) -> None:
        """Take no more records. Restoration and standbys go on."""
        self._controls.paused = True

    def resume(self) -> None:
        self._controls.paused = False

    def status(self) -> WorkerStatus:
        """Never waits for the data loop, and says so if that is stuck."""
        session = self._session
        if session is None:
            return self._between_sessions
        age = self._clock.monotonic() - session.housekeeping.published_at
        published, assignment = session.housekeeping.status, self._assignment
        problems = list(dict.fromkeys([*self._live_problems(session), *published.problems]))
        self._log_news(problems)
        state = State.PAUSED if self._controls.paused and published.state == State.RUNNING else published.state
        state = reporting.state_given(problems, state if self._controls.stop_asked_at is None else State.DRAINING)
        plan = None if assignment is None else assignment.plan
        layout = None if plan is None else plan.layout
        refusal = None if assignment is None else assignment.refusal
        current = replace(
            published,
            state=state,
            problems=problems,
            leader=session.connection.coordinator.is_leader,
            plan=None if plan is None else plan.number,
            plan_version=None if plan is None else plan.version,
            task_count=None if layout is None else sum(layout.tasks.values()),
            settled=None if plan is None else reporting.is_settled(plan, self.config.standby_replicas),
            lock=Lock(
                fingerprint=self._fingerprint,
                plan_fingerprint=None if layout is None else layout.fingerprint,
                differences=[] if layout is None else reporting.lock_differences(layout, self._lock, self.blueprint),
                refused=refusal is not None and refusal.reason == "IncompatibleTopology",
            ),
        )
        return up_to_date(current, age, session.connection, session.loop)

    def placement(self) -> dict[TaskId, Placement]:
        """Where the plan puts each of the application's tasks."""
        assignment = self._assignment
        return {} if assignment is None else reporting.placement(assignment.plan)

    @property
    def partitioning(self) -> Partitioning | None:
        pipeline = None if (session := self._session) is None else session.tasks.pipeline
        return None if pipeline is None else pipeline.setup.partitioning

    @property
    def active_tasks(self) -> frozenset[TaskId]:
        assignment = self._assignment
        return frozenset() if assignment is None else assignment.active

    @contextmanager
    def reading(self, task: TaskId | None, store: str) -> Iterator[Held | None]:
        """A task's store, or with no task a global one, which stays open meanwhile. None if it is not held here."""
        session = self._session
        leased = session is not None and session.connection.coordinator.holds_lease
        assignment = self._assignment
        managed = None if session is None or task is None else session.tasks.held.get(task)
        if session is None or assignment is None or (task is not None and managed is None):
            yield None
            return
        manager = session.tasks.globals if managed is None else managed.state_manager
        with manager.lock:
            found = manager.stores.get(store)
            if found is None or not manager.trusted:
                yield None
            elif managed is None:
                yield Held(found, Role.ACTIVE, restoring=not manager.caught_up, leased=leased)
            elif managed.active and managed.id in assignment.active:
                yield Held(found, Role.ACTIVE, restoring=managed.task is None, leased=leased)
            else:
                yield Held(found, Role.STANDBY, restoring=not manager.caught_up, leased=leased)

    @property
    def _assignment(self) -> Assignment | None:
        session = self._session
        return None if session is None else session.connection.coordinator.assignment

    def _identity(self, worker: str, directory: str) -> Identity:
        environment, endpoint = os.environ, self.config.endpoint
        return Identity(
            worker=worker,
            pod=environment.get("TAILRACE_POD") or directory,
            host=environment.get("TAILRACE_POD_IP") or (endpoint or "").rpartition(":")[0].strip("[]") or "127.0.0.1",
            endpoint=endpoint,
            zone=environment.get("TAILRACE_ZONE") or None,
            revision=environment.get("TAILRACE_REVISION") or None,
            owner=self.config.owner or "",
            program=None if self.config.owner else program_of(self.blueprint),
        )

    def _run_session(self, identity: Identity) -> None:
        """Until the worker has stopped, or needs clients with new credentials."""
        checking = Every(1.0)
        with self.session(identity) as session:
            try:
                while not session.loop.drained():
                    session.turn()
                    if checking.due(session.loop.turned_at):
                        self.status()  # which logs new problems, even if nobody asks
                        if session.connection.needs_new_credentials():
                            log.info("The credential files have changed, so Kafka's clients are being opened again")
                            break
                session.finish()
            except BaseException:
                session.loop.abandon()
                raise

    def _live_problems(self, session: Session) -> Iterator[Problem]:
        connection, assignment = session.connection, self._assignment
        if (trouble := connection.trouble) is not None:
            yield Problem(reason=trouble.reason, message=str(trouble))
        elif (problem := session.loop.problem or session.loop.long_wait) is not None:
            yield problem
        yield from session.loop.long_turns
        yield from connection.monitor.problems
        yield from () if assignment is None else reporting.assignment_problems(assignment)
        stuck_for = self._clock.monotonic() - session.loop.turned_at
        if stuck_for > self.config.max_poll_interval_ms / 1000:
            message = (
                f"The data loop has been stuck for max.poll.interval.ms, at {session.loop.whereabouts()}. "
                "Give that call a timeout, or raise the property if it is meant to take so long."
            )
            yield Problem(reason=Reason.STALLED, message=message)
        elif stuck_for >= patience_of(self.config):
            message = (
                f"No task here has made progress for task.timeout.ms. "
                f"The data loop is at {session.loop.whereabouts()}. Give that call a timeout."
            )
            yield Problem(reason=Reason.NO_PROGRESS, message=message)

    def _log_news(self, problems: list[Problem]) -> None:
        with self._logging:
            before, self._logged = self._logged, set(problems)
        said = {_gist(problem) for problem in before}
        for problem in problems:
            if _gist(problem) not in said and problem.failure is None:
                said.add(_gist(problem))
                log.log(logging.ERROR if problem.severity == Severity.ERROR else logging.WARNING, "%s", problem.message)
        if any(p.severity == Severity.ERROR and p.task is None for p in before) and not problems:
            log.info("Nothing is wrong any more")


def _gist(problem: Problem) -> str:
    """Without the detail in brackets, such as librdkafka's or a count, which differs from one moment to the next."""
    return problem.message.partition(". (")[0]


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Python's default of a collection every 700 allocations scans each batch and the caches over and over.

    The thresholds are the whole process's, so they are changed only where the worker is the process's main business.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(100_000, 20, 10)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
