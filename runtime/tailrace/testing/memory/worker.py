"""A real `Worker` on the ports in memory, which does nothing except when it is stepped."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from tailrace.config import Config
from tailrace.coordination.formats import Identity
from tailrace.engine.task.attempt import TaskOptions
from tailrace.engine.worker import Session, Worker
from tailrace.ports import Ports
from tailrace.testing.memory.cluster import MemoryCluster
from tailrace.testing.memory.coordinator import SteppedCoordinator
from tailrace.testing.memory.faults import Faults, Killed
from tailrace.testing.memory.kafka import MemoryKafka
from tailrace.testing.memory.system import SteppedBackground, SteppedCalls
from tailrace.topology import Topology


class SteppedWorker:
    """Its stores are real, in the `state.dir` of `config`. One that is not stepped is frozen."""

    def __init__(
        self, cluster: MemoryCluster, topology: Topology, config: Config, options: TaskOptions | None = None
    ) -> None:
        self.faults = Faults()
        self.leaves_trail = False
        self.calls = SteppedCalls()
        self.background = SteppedBackground(cluster.clock)
        connect = partial(MemoryKafka, cluster, faults=self.faults)
        self.ports = Ports(connect, cluster.clock, self.background, self.calls, cluster.new_id)
        coordinate = partial(SteppedCoordinator, cluster, self.ports)
        self._new_worker = partial(Worker, topology, config, self.ports, coordinate, options=options)
        self.worker = self._new_worker()
        self.identity: Identity | None = None
        self.session: Session | None = None
        """Its data loop and tasks, until it has stopped or been killed."""
        self.coordinator: SteppedCoordinator | None = None
        self._group = cluster.groups[config.application_id]
        self._running = ExitStack()
        self._was_stopped = False

    @property
    def is_alive(self) -> bool:
        return self.coordinator is not None and not self.coordinator.is_closed

    def start(self) -> None:
        assert not self.is_alive, "it is running already"
        if self._was_stopped:
            self.worker, self._was_stopped = self._new_worker(), False
        self.identity = self._running.enter_context(self.worker.claim())
        if self.leaves_trail:
            self._running.enter_context(self.worker.leaving_trail(self.identity))
        self.session = self._running.enter_context(self.worker.session(self.identity))
        coordinator = self.session.connection.coordinator
        assert isinstance(coordinator, SteppedCoordinator)
        self.coordinator = coordinator

    def step(self) -> None:
        """Its coordinator, its background work and one turn of its data loop."""
        self.coordinate()
        self.run_background()
        self.turn()

    def coordinate(self) -> None:
        if self.coordinator is not None:
            self._unless_killed(self.coordinator.step)

    def run_background(self) -> None:
        self._unless_killed(self.background.step)

    def turn(self) -> None:
        self._unless_killed(self._turn)

    def stop(self) -> None:
        """As SIGTERM does. It hands its tasks over in the steps that follow, until it is no longer alive."""
        self._was_stopped = True
        self.worker.stop()

    def kill(self, *, noticed: bool = False) -> None:
        """As `kill -9` does. If `noticed`, its peers take it out of the group before its session times out."""
        self.session = None
        with suppress(Killed), self._running:
            raise Killed
        if self.coordinator is not None:
            self.coordinator.close(leave=False)
        if noticed and self.identity is not None:
            self._group.leave(self.identity.worker)

    def _turn(self) -> None:
        if (session := self.session) is None:
            return
        if session.loop.drained():
            session.finish()
            self.session = None
            self._running.close()
        else:
            session.turn()

    def _unless_killed(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Killed:
            self.kill()
