"""A worker's clients and background threads, for as long as one set of credentials works."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from tailrace.config import Config, Role
from tailrace.coordination.assignment import Assignment
from tailrace.coordination.coordinator import Coordinator
from tailrace.coordination.formats import Identity
from tailrace.engine.blueprints import written_topics
from tailrace.engine.copies.lookups import Lookups
from tailrace.engine.copies.mirror import Site
from tailrace.engine.copies.restoration import Restorer
from tailrace.engine.input_check import InputCheck
from tailrace.engine.processing import Processing
from tailrace.engine.stage import Stage
from tailrace.engine.survey import Survey
from tailrace.engine.topics import Setup
from tailrace.engine.upkeep.reporting import joined_topics
from tailrace.kafka import feed
from tailrace.kafka.admin import Admin
from tailrace.kafka.clients import Clients
from tailrace.kafka.incarnation import AbortNeeded, Incarnation, IncarnationLost
from tailrace.kafka.output import Output, RecordRejected
from tailrace.kafka.plan_log import plan_topic
from tailrace.kafka.trouble import KafkaTrouble
from tailrace.spec.status import Counters, Reason
from tailrace.topology import Blueprint

_ADMIN_TIMEOUT = 10.0
_COUNT_LIFETIME = 300.0


class Connection:
    def __init__(self, config: Config, blueprint: Blueprint, identity: Identity, counters: Counters) -> None:
        self.config, self.blueprint, self.worker, self._counters = config, blueprint, identity.worker, counters
        self._credentials = _digest(config.credential_files)
        self._woken, self._closed = threading.Event(), threading.Event()
        self._clients = Clients(config)
        self._admin = Admin(self._clients, timeout=_ADMIN_TIMEOUT, cancelled=self._closed)
        self.coordinator = Coordinator(config, blueprint, identity, self._woken.set)
        self.survey = Survey(
            self._clients, self._admin, blueprint, lambda: self.coordinator.assignment, self._woken.set
        )
        self.lookups = Lookups(self._clients, self._admin, self._woken.set)
        self._stage: Stage | None = None
        self._surveyed_for: object = None
        self._routed: dict[str, tuple[float, int]] = {}
        self._rejections_seen = 0
        self._output_ids: dict[str, str] = {}
        self._outputs_seen: object = None
        self._replaced_output: str | None = None

    def start(self) -> None:
        self.coordinator.start()
        self.survey.start()
        self._admin.offset_reader(self.config.application_id)

    def close(self, *, leave: bool) -> None:
        try:
            self.coordinator.close(leave=leave)
        finally:
            self._closed.set()
            self.survey.stop()
            self.lookups.close()
            self.open_stage(None)

    def poll(self) -> Assignment | None:
        """Raises whatever has killed a background thread."""
        if self.survey.failure is not None:
            raise self.survey.failure
        return self.coordinator.poll()

    def sleep(self, timeout: float) -> None:
        """Until a background thread has news."""
        if self._woken.wait(timeout):
            self._woken.clear()

    @property
    def trouble(self) -> KafkaTrouble | None:
        return self.survey.trouble or self.coordinator.trouble

    @property
    def is_cut_off(self) -> bool:
        trouble = self.survey.trouble
        return trouble is not None and trouble.reason in (Reason.BROKER_UNREACHABLE, Reason.AUTHENTICATION_FAILED)

    @property
    def topics_unfit(self) -> bool:
        assessment = self.survey.assessment
        return assessment is not None and assessment.setup is None

    @property
    def replaced_output(self) -> str | None:
        """One that was created again during this incarnation, whose producer may wait for lost partitions."""
        if (topics := self.survey.topics) is not self._outputs_seen:
            self._outputs_seen = topics
            for name in topics.keys() & written_topics(self.blueprint, self.config):
                if self._output_ids.setdefault(name, topics[name].id) != topics[name].id:
                    self._replaced_output = name
        return self._replaced_output

    def needs_new_credentials(self) -> bool:
        """Connections that work are left alone. Clients are replaced once one is refused, if the files have changed."""
        refused = self._clients.rejections > self._rejections_seen or self.trouble is not None
        if refused and _digest(self.config.credential_files) not in (self._credentials, None):
            return True
        self._rejections_seen = self._clients.rejections
        return False

    def setup_for(self, assignment: Assignment) -> Setup | None:
        """The latest Setup, if it is one under which this assignment may be carried out."""
        basis = assignment.plan.epoch, assignment.refusal is None, assignment.plan.topics, assignment.plan.layout
        if basis != self._surveyed_for:
            self._surveyed_for = basis
            self.survey.hurry()
        assessment = self.survey.assessment
        setup = None if assessment is None else assessment.setup
        if setup is None or assignment.refusal is not None or setup.epoch != assignment.plan.epoch:
            return None
        return self._stage.site.setup if self._stage is not None and self._stage.site.setup == setup else setup

    def open_stage(self, setup: Setup | None) -> Stage | None:
        """New consumers for each Setup, since one that knew a topic before it was recreated may misread it."""
        stage, self._stage = self._stage, None
        if stage is not None:
            stage.close()
        if setup is not None:
            inputs = {topic for topics in setup.partitioning.inputs.values() for topic in topics}
            joined = joined_topics(self.blueprint, setup.partitioning)
            sampled = {topic: setup.partitioning.topics[topic] for group in joined for topic in group}
            stateful = any(store.changelog for sub in self.blueprint.subtopologies for store in sub.stores)
            check = InputCheck(self._admin, setup, stateful=stateful)
            self._stage = Stage(
                self._site(setup, "restore", setup.partitioning.topics.keys() - inputs),
                self._site(setup, "global", setup.global_partitions) if setup.global_partitions else None,
                Processing(self._feed("consumer", inputs), self.config, sampled, check),
                joined,
            )
        return self._stage

    def open_incarnation(self, keep_waiting: Callable[[], bool]) -> tuple[Incarnation, Output]:
        def opener(transactional_id: str) -> Incarnation:
            incarnation = Incarnation(self._clients, transactional_id, keep_waiting)
            try:
                incarnation.open(plan_topic(self.config).name)
            except AbortNeeded as failure:
                raise IncarnationLost(failure.error) from None
            return incarnation

        self._output_ids, self._outputs_seen, self._replaced_output = {}, None, None
        incarnation = self.coordinator.open_incarnation(opener)
        known = {*written_topics(self.blueprint, self.config), *self.blueprint.internal_topics}
        return incarnation, Output(incarnation, known, self._partition_count)

    def _site(self, setup: Setup, role: Role, topics: Iterable[str]) -> Site:
        restorer = Restorer(self._feed(role, topics), self._counters)
        settings = self.survey.settings
        return Site(
            setup, restorer, self.lookups, settings.tombstone_retention_ms, settings.is_compacted, self._global_starts
        )

    def _global_starts(self) -> Mapping[str, Sequence[int]]:
        assignment = self.coordinator.assignment
        return {} if assignment is None else assignment.plan.global_starts

    def _feed(self, role: Role, topics: Iterable[str]) -> feed.Feed:
        return feed.Feed(self._clients.consumer(role, feed.SETTINGS), topics)

    def _partition_count(self, topic: str) -> int:
        """For a partitioner. Only a topic that is chosen record by record can make this wait for Kafka."""
        if (surveyed := self.survey.topics.get(topic)) is not None:
            return surveyed.partitions
        expires, count = self._routed.get(topic, (0.0, 0))
        if time.monotonic() >= expires:
            if (found := self._admin.describe([topic]).get(topic)) is None:
                if topic in (*written_topics(self.blueprint, self.config), *self.blueprint.internal_topics):
                    raise KafkaTrouble(Reason.TOPIC_MISSING, f"Topic {topic} does not exist.")
                raise RecordRejected(f"topic {topic} does not exist")
            _, count = self._routed[topic] = time.monotonic() + _COUNT_LIFETIME, found.partitions
        return count


def _digest(files: Iterable[Path]) -> bytes | None:
    """None while a file cannot be read, as in the middle of a change."""
    with suppress(OSError):
        return hashlib.sha256(b"\0".join(file.read_bytes() for file in files if not file.is_dir())).digest()
    return None
