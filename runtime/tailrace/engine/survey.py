"""The thread that looks after topics, so that the data loop never waits for an admin request."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Plan
from tailrace.engine.blueprints import written_topics
from tailrace.engine.copies.lookups import Ends
from tailrace.engine.dead_letters import DeadLetterTopic
from tailrace.engine.pacing import Every
from tailrace.engine.topics import Assessment, Setup, assess, unsafe_settings
from tailrace.kafka.admin import Admin, TopicInfo
from tailrace.kafka.clients import Clients, Partition
from tailrace.kafka.trouble import KafkaTrouble
from tailrace.spec.status import Problem, Severity, known_sum
from tailrace.times import DAY_MS, wall_clock_ms
from tailrace.topology import Blueprint, Partitioning

log = logging.getLogger("tailrace.worker")

_INTERVAL = 3.0
_SHORT_INTERVAL = 0.5
_SETTINGS_INTERVAL = 300.0


@dataclass(frozen=True)
class Watch:
    """What the data loop wants surveyed."""

    partitions: frozenset[Partition] = frozenset()
    committed: Mapping[Partition, int] = field(default_factory=dict)
    setup: Setup | None = None
    """What those offsets are offsets of. Under any other, purging by them would delete unread records."""


class Survey:
    """Its public attributes are replaced whole, so any thread may read them, and the data loop may set `watch`."""

    def __init__(
        self,
        clients: Clients,
        admin: Admin,
        blueprint: Blueprint,
        assignment: Callable[[], Assignment | None],
        on_change: Callable[[], None],
    ) -> None:
        self._config, self._admin, self._blueprint = clients.config, admin, blueprint
        self._assignment, self._on_change = assignment, on_change
        self._dead_letters = DeadLetterTopic(admin, blueprint, self._config)
        self.watch = Watch()
        self.assessment: Assessment | None = None
        self.trouble: KafkaTrouble | None = None
        self.topics: Mapping[str, TopicInfo] = {}
        self.ends = Ends()
        self.upstream_lags: Mapping[int, int | None] = {}
        """For each sub-topology with `idle=`, how far those that feed it are behind, on all workers."""
        self._upstream_ends: Mapping[Partition, int] = {}
        self.failure: BaseException | None = None
        self._warnings: dict[str, tuple[Problem, ...]] = {}
        self._settings: Mapping[str, Mapping[str, str | None]] = {}
        self._settings_check = Every(_SETTINGS_INTERVAL)
        self._purging = Every(self._config.purge_interval_ms / 1000)
        self._purged: dict[tuple[str, int], int] = {}  # by topic id
        self._wanted, self._stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="tailrace-survey", daemon=True)

    @property
    def problems(self) -> list[Problem]:
        found = () if self.assessment is None else self.assessment.problems
        return [*found, *(warning for group in self._warnings.copy().values() for warning in group)]

    def tombstone_retention_ms(self, topic: str) -> int:
        assumed = self._config.topic_settings.get("delete.retention.ms", DAY_MS)
        return int(self._settings.get(topic, {}).get("delete.retention.ms") or assumed)

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        self._wanted.set()

    def stop(self) -> None:
        self._stopped = True
        self._wanted.set()
        if self._thread.is_alive():
            self._thread.join(5)

    def _run(self) -> None:
        try:
            while not self._stopped:
                self._wanted.clear()
                try:
                    self._survey()
                    self.trouble = None
                except KafkaTrouble as trouble:
                    self.trouble, self.upstream_lags = KafkaTrouble(trouble.reason, str(trouble)), {}
                settled = self.trouble is None and self.assessment is not None and self.assessment.setup is not None
                interval = min(_INTERVAL, max(self._config.purge_interval_ms / 1000, _SHORT_INTERVAL))
                self._wanted.wait(interval if settled and not self.upstream_lags else _SHORT_INTERVAL)
        except BaseException as error:
            self.failure = error
            self._on_change()

    def _survey(self) -> None:
        # The plan first: whatever topic it records already existed when the description was asked for.
        assignment = self._assignment()
        self.topics = self._describe()
        if assignment is None or assignment.refusal is not None:
            self._publish(None)
            return
        self._dead_letters.ensure()
        assessment = self._assess(assignment.plan)
        if assessment.setup is not None and (
            self._settings_check.due(time.monotonic()) or assessment != self.assessment
        ):
            self._settings = self._admin.settings(assessment.setup.topic_ids)
            self._warnings["settings"] = tuple(unsafe_settings(self._blueprint, self._settings))
        self._publish(assessment)
        watch = self.watch
        existing = [(t, p) for t, p in watch.partitions if t in self.topics and p < self.topics[t].partitions]
        self.ends = Ends(wall_clock_ms(), self._admin.end_offsets(existing, stable=True))
        setup = assessment.setup
        if setup is not None:
            self._measure_upstream_lags(setup.partitioning)
        if setup is not None and setup == watch.setup and not setup.halts and self._purging.due(time.monotonic()):
            self._purge(watch.committed)

    def _assess(self, plan: Plan) -> Assessment:
        assessment = assess(self._blueprint, self._config, plan, self.topics)
        while assessment.create and not self._stopped:
            self._admin.create(assessment.create)
            log.info("Created %s", ", ".join(topic.name for topic in assessment.create))
            self.topics = self._describe()
            assessment = assess(self._blueprint, self._config, plan, self.topics)
        return assessment

    def _describe(self) -> dict[str, TopicInfo]:
        blueprint = self._blueprint
        names = {*blueprint.input_topics, *written_topics(blueprint, self._config), *blueprint.internal_topics}
        if patterns := [pattern for sub in blueprint.subtopologies for pattern in sub.patterns]:
            own = {f"{self._config.application_id}-{suffix}" for suffix in ("plan", "reports", "dead-letters")}
            listed = self._admin.partition_counts().keys() - own
            names |= {name for name in listed if any(pattern.fullmatch(name) for pattern in patterns)}
        return self._admin.describe(names)

    def _publish(self, assessment: Assessment | None) -> None:
        if assessment != self.assessment:
            self.assessment = assessment
            self._on_change()

    def _measure_upstream_lags(self, partitioning: Partitioning) -> None:
        """Against the ends of the survey before, since a busy input that keeps up is never quite at its end."""
        feeding = {
            sub.id: [
                (topic, number)
                for upstream in sub.upstream
                for topic in partitioning.inputs[upstream]
                for number in range(partitioning.topics[topic])
                if topic in self.topics
            ]
            for sub in self._blueprint.subtopologies
            if sub.idle_ms is not None and sub.upstream
        }
        partitions = {partition for each in feeding.values() for partition in each}
        committed, ends = self._admin.committed(self._config.application_id, partitions), self._upstream_ends
        lags = {p: max(ends[p] - committed[p].offset, 0) for p in committed.keys() & ends.keys()}
        self.upstream_lags = {sub: known_sum(map(lags.get, each)) for sub, each in feeding.items()}
        self._upstream_ends = self._admin.end_offsets(partitions, stable=True)

    def _purge(self, committed: Mapping[Partition, int]) -> None:
        internal = self._blueprint.internal_topics
        consumed = {
            (topic, partition): offset
            for (topic, partition), offset in committed.items()
            if topic in internal and offset > self._purged.get((self.topics[topic].id, partition), 0)
        }
        try:
            self._admin.purge(consumed)
        except KafkaTrouble as trouble:
            message = f"Consumed repartition records are piling up. {trouble}"
            self._warnings["purge"] = (Problem(reason=trouble.reason, message=message, severity=Severity.WARNING),)
        else:
            self._warnings.pop("purge", None)
            self._purged |= {(self.topics[topic].id, number): offset for (topic, number), offset in consumed.items()}
