"""Several real workers of one application on a cluster in memory, stepped in turn by the test."""

import shutil

import pytest

from tailrace.config import Config
from tailrace.coordination import administration
from tailrace.coordination.rewinding import Uses
from tailrace.engine.blueprints import blueprint_for, written_topics
from tailrace.ports import Ports
from tailrace.testing.memory import MemoryCluster, MemoryKafka, SimulatedClock, SteppedWorker

START_MS = 1_800_000_000_000
STEP_MS = 20


class SteppedApp:
    """Its input and output topics exist from the start. Keys and values go in and come out as text."""

    def __init__(self, directory, builder, properties=None, partitions=1):
        self.cluster = MemoryCluster(SimulatedClock(START_MS))
        self.workers = []
        self._directory, self._topology = directory, builder.build()
        own = {"application.id": "app", "bootstrap.servers": "127.0.0.1:1", "tailrace.memory.bytes": 256 << 20}
        self.config = Config.parse(own | (properties or {}))
        self.blueprint = blueprint_for(self._topology, self.config)
        self.ports = Ports(lambda config: MemoryKafka(self.cluster, config), self.cluster.clock)
        for topic in (*self.blueprint.input_topics, *written_topics(self.blueprint, self.config)):
            self.cluster.create_topic(topic, partitions, {"retention.ms": "-1"})

    def start(self, properties=None, topology=None):
        """A new worker, on a disk of its own."""
        disk = {"state.dir": self._directory / f"disk-{len(self.workers)}"}
        config = self.config.with_properties(disk | (properties or {}))
        worker = SteppedWorker(self.cluster, self._topology if topology is None else topology, config)
        self.workers.append(worker)
        worker.start()
        return worker

    def wipe(self, worker):
        shutil.rmtree(worker.worker.config.state_dir)

    def reset(self, id, **options):
        return administration.reset(self.config, id, uses=Uses.of(self.blueprint), ports=self.ports, **options)

    def send(self, topic, key, value, timestamp=None, **options):
        key, value = (None if text is None else str(text).encode() for text in (key, value))
        return self.cluster.write(topic, key, value, timestamp, **options)

    def read(self, topic="out", value=bytes.decode):
        """Every committed key and value so far."""
        history = self.cluster.topics[topic].history
        return [(m.key() and m.key().decode(), None if m.value() is None else value(m.value())) for m in history]

    def counts(self, topic="out"):
        return dict(self.read(topic, value=int.from_bytes))

    def step(self, *only):
        """Workers that are left out are frozen meanwhile."""
        for worker in only or self.workers:
            worker.step()
        self.cluster.clock.advance(STEP_MS)

    def run_until(self, condition, *only, seconds=60):
        """The seconds are simulated."""
        __tracebackhide__ = True
        for _ in range(seconds * 1000 // STEP_MS):
            if result := condition():
                return result
            self.step(*only)
        problems = [problem.message for each in self.workers for problem in each.worker.status().problems]
        raise AssertionError(f"It did not happen within {seconds} s. The workers' problems: {problems}")

    def settle(self, *only):
        """Until every input's offset has been committed at its end."""
        __tracebackhide__ = True
        self.run_until(self._has_consumed_everything, *only)

    def _has_consumed_everything(self):
        topics, offsets = self.cluster.topics, self.cluster.offsets[self.config.application_id]
        read = [topic for sub in self.blueprint.subtopologies for topic in sub.topics]
        return all(topic in topics for topic in read) and all(
            (topic, number) in offsets and offsets[topic, number].offset == log.end
            for topic in read
            for number, log in enumerate(topics[topic].logs)
        )


def running(worker):
    """The ids of the tasks that it is running."""
    held = {} if worker.session is None else worker.session.tasks.held
    return {str(task) for task, managed in held.items() if managed.task is not None}


@pytest.fixture
def stepped(tmp_path):
    """Makes SteppedApps, and kills their workers when the test ends."""
    made = []

    def make(builder, properties=None, partitions=1):
        made.append(SteppedApp(tmp_path / f"app-{len(made)}", builder, properties, partitions))
        return made[-1]

    yield make
    for worker in (worker for app in made for worker in app.workers):
        worker.kill()
