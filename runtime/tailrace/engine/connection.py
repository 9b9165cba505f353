"""A worker's clients and background work, for as long as one set of credentials works."""

import hashlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from tailrace.config import Config, Role
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Identity
from tailrace.coordination.participant import Participant
from tailrace.engine.blueprints import written_topics
from tailrace.engine.collector import RecordCollector
from tailrace.engine.executor import TaskExecutor
from tailrace.engine.fetcher import Fetcher
from tailrace.engine.moves.mover import Mover
from tailrace.engine.pipeline import Pipeline
from tailrace.engine.progress_watch import ProgressWatch
from tailrace.engine.rejections import RecordRejected
from tailrace.engine.restore.changelog_reader import ChangelogReader
from tailrace.engine.restore.lookups import Lookups
from tailrace.engine.restore.state_manager import RestoreContext
from tailrace.engine.steady_clock import SteadyClock
from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.input_check import InputCheck
from tailrace.engine.topics.key_survey import KeySurvey
from tailrace.engine.topics.monitor import TopicMonitor
from tailrace.ports import KafkaTrouble, Ports
from tailrace.spec.status import Counters, Reason
from tailrace.topology import Blueprint

Coordinate: TypeAlias = Callable[[Config, Blueprint, Identity, Callable[[], None]], Participant]
"""Makes a worker's coordinator. The last argument wakes the data loop."""

_ADMIN_TIMEOUT = 10.0
_COUNT_LIFETIME = 300.0


class Connection:
    def __init__(
        self,
        config: Config,
        blueprint: Blueprint,
        identity: Identity,
        ports: Ports,
        coordinate: Coordinate,
        counters: Counters,
        steady_clock: SteadyClock,
    ) -> None:
        self.config, self.blueprint, self.worker, self._counters = config, blueprint, identity.worker, counters
        self.clock, self._steady_clock, self._background = ports.clock, steady_clock, ports.background
        self._credentials = _digest(config.credential_files)
        self._woken, self._closed = threading.Event(), threading.Event()
        self.kafka = ports.connect(config)
        self._admin = self.kafka.admin(timeout=_ADMIN_TIMEOUT, cancelled=self._closed)
        self.coordinator = coordinate(config, blueprint, identity, self._woken.set)
        keys = KeySurvey(self.kafka, self._admin, self.clock, blueprint)
        mover = Mover(self.kafka, self._admin, self.clock, blueprint, keys, self._closed)
        self.monitor = TopicMonitor(
            self.kafka,
            self._admin,
            self.clock,
            blueprint,
            keys,
            mover,
            lambda: self.coordinator.assignment,
            self._woken.set,
        )
        self.lookups = Lookups(self.kafka, self._admin, ports.background, self._woken.set)
        self._sampling = ports.background.pool("progress", 1)
        self._pipeline: Pipeline | None = None
        self._assessed_for: object = None
        self._routed: dict[str, tuple[float, int]] = {}
        self._rejections_seen = 0
        self._output_ids: dict[str, str] = {}
        self._outputs_seen: object = None
        self._replaced_output: str | None = None

    def start(self) -> None:
        self.coordinator.start()
        self.monitor.start(self._background)
        self._admin.warm_up(self.config.application_id)

    def close(self, *, leave: bool) -> None:
        try:
            self.coordinator.close(leave=leave)
        finally:
            self._closed.set()
            self.monitor.stop()
            self.lookups.close()
            self._sampling.shutdown(cancel_futures=True)
            self.open_pipeline(None)

    def poll(self) -> Assignment | None:
        """Raises whatever has killed a background thread."""
        if self.monitor.failure is not None:
            raise self.monitor.failure
        return self.coordinator.poll()

    def sleep(self, timeout: float) -> None:
        """Until a background thread has news."""
        if self.clock.wait(self._woken, timeout):
            self._woken.clear()

    @property
    def trouble(self) -> KafkaTrouble | None:
        return self.monitor.trouble or self.coordinator.trouble

    @property
    def is_cut_off(self) -> bool:
        trouble = self.monitor.trouble
        return trouble is not None and trouble.reason in (Reason.BROKER_UNREACHABLE, Reason.AUTHENTICATION_FAILED)

    @property
    def topics_unfit(self) -> bool:
        assessment = self.monitor.assessment
        return assessment is not None and assessment.setup is None

    @property
    def replaced_output(self) -> str | None:
        """One that was created again during this incarnation, whose producer may wait for lost partitions."""
        if (topics := self.monitor.topics) is not self._outputs_seen:
            self._outputs_seen = topics
            for name in topics.keys() & written_topics(self.blueprint, self.config):
                if self._output_ids.setdefault(name, topics[name].id) != topics[name].id:
                    self._replaced_output = name
        return self._replaced_output

    def needs_new_credentials(self) -> bool:
        """Connections that work are left alone. Clients are replaced once one is refused, if the files have changed."""
        refused = self.kafka.rejections > self._rejections_seen or self.trouble is not None
        if refused and _digest(self.config.credential_files) not in (self._credentials, None):
            return True
        self._rejections_seen = self.kafka.rejections
        return False

    def setup_for(self, assignment: Assignment) -> Setup | None:
        """The latest Setup, if it is one under which this assignment may be carried out."""
        plan, keys = assignment.plan, self.monitor.keys.layout
        progress = None if keys.is_settled else (plan.is_idle, plan.members)  # each step of a move waits for the last
        basis = plan.epoch, assignment.refusal is None, plan.topics, plan.layout, plan.moving, keys, progress
        if basis != self._assessed_for:
            self._assessed_for = basis
            self.monitor.hurry()
        assessment = self.monitor.assessment
        setup = None if assessment is None else assessment.setup
        if setup is None or assignment.refusal is not None or setup.epoch != plan.epoch:
            return None
        if setup.keys != keys or not keys.is_for(plan):
            return None
        return self._pipeline.setup if self._pipeline is not None and self._pipeline.setup == setup else setup

    def open_pipeline(self, setup: Setup | None) -> Pipeline | None:
        """New consumers for each Setup, since one that knew a topic before it was recreated may misread it."""
        pipeline, self._pipeline = self._pipeline, None
        if pipeline is not None:
            pipeline.close()
        if setup is not None:
            inputs = {topic for topics in setup.partitioning.inputs.values() for topic in topics}
            stateful = any(store.changelog for sub in self.blueprint.subtopologies for store in sub.stores)
            check = InputCheck(self._admin, setup, self.monitor.keys, stateful=stateful)
            fetcher = Fetcher(self.kafka.source("consumer", inputs), self.blueprint, self.config)
            progress = ProgressWatch(self._admin, self._sampling, self.blueprint, setup.partitioning)
            executor = TaskExecutor(fetcher, progress, check, self.config, self._steady_clock, self._counters)
            self._pipeline = Pipeline(
                setup,
                executor,
                self._restoring(setup, "restore", setup.partitioning.topics.keys() - inputs),
                self._restoring(setup, "global", setup.global_partitions) if setup.global_partitions else None,
                self._background.repeat("turns", executor.turn_watch.look),
            )
        return self._pipeline

    def open_incarnation(self, keep_waiting: Callable[[], bool]) -> RecordCollector:
        self._output_ids, self._outputs_seen, self._replaced_output = {}, None, None
        producer = self.coordinator.open_incarnation(lambda name: self.kafka.producer(name, keep_waiting))
        known = {*written_topics(self.blueprint, self.config), *self.blueprint.internal_topics}
        return RecordCollector(producer, known, self._partition_count, self.clock.wall_ms)

    def _restoring(self, setup: Setup, role: Role, topics: Iterable[str]) -> RestoreContext:
        reader = ChangelogReader(self.kafka.source(role, topics), self.clock, self._counters)
        retention, is_compacted = self.monitor.settings.tombstone_retention_ms, self.monitor.settings.is_compacted
        return RestoreContext(setup, reader, self.clock, self.lookups, retention, is_compacted, self._global_starts)

    def _global_starts(self) -> Mapping[str, Sequence[int]]:
        assignment = self.coordinator.assignment
        return {} if assignment is None else assignment.plan.global_starts

    def _partition_count(self, topic: str) -> int:
        """For a partitioner. Only a topic that is chosen record by record can make this wait for Kafka."""
        if (watched := self.monitor.topics.get(topic)) is not None:
            return watched.partitions
        expires, count = self._routed.get(topic, (0.0, 0))
        if self.clock.monotonic() >= expires:
            if (found := self._admin.describe([topic]).get(topic)) is None:
                if topic in (*written_topics(self.blueprint, self.config), *self.blueprint.internal_topics):
                    raise KafkaTrouble(Reason.TOPIC_MISSING, f"Topic {topic} does not exist.")
                raise RecordRejected(f"topic {topic} does not exist")
            _, count = self._routed[topic] = self.clock.monotonic() + _COUNT_LIFETIME, found.partitions
        return count


def _digest(files: Iterable[Path]) -> bytes | None:
    """None while a file cannot be read, as in the middle of a change."""
    with suppress(OSError):
        return hashlib.sha256(b"\0".join(file.read_bytes() for file in files if not file.is_dir())).digest()
    return None
