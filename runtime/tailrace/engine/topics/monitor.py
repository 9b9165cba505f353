"""Looks after topics in the background, so that the data loop never waits for an admin request."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from tailrace.coordination.assignment import Assignment
from tailrace.coordination.formats import Plan
from tailrace.coordination.offset_notes import is_owing
from tailrace.engine.blueprints import written_topics
from tailrace.engine.halts import Halt
from tailrace.engine.pacing import Every
from tailrace.engine.topics.adoption import Adoption
from tailrace.engine.topics.assessment import Assessment, Setup, assess
from tailrace.engine.topics.dead_letters import DeadLetterTopic
from tailrace.engine.topics.declared import DeclaredTopics
from tailrace.engine.topics.key_survey import KeySurvey
from tailrace.engine.topics.preloading import PreloadWatch
from tailrace.engine.topics.settings import TopicSettings, too_few_replicas
from tailrace.ports import ACL_ADVICE, Admin, Background, Clock, Kafka, KafkaTrouble, Partition, Repeating, TopicInfo
from tailrace.spec.status import Problem, Reason, Severity, known_sum
from tailrace.topology import Blueprint, Partitioning

log = logging.getLogger("tailrace.worker")

_INTERVAL = 3.0
_SHORT_INTERVAL = 0.5
_INSPECTION_INTERVAL = 60.0


@dataclass(frozen=True)
class Watch:
    """What the data loop wants watched."""

    partitions: frozenset[Partition] = frozenset()
    changelogs: frozenset[Partition] = frozenset()
    """Those of the running tasks."""
    needless: Mapping[Partition, int] = field(default_factory=dict)
    """For internal topics, the offsets below which no task will read again."""
    setup: Setup | None = None
    """What those offsets are offsets of. Under any other, purging by them would delete unread records."""
    preloading: bool = False
    """Whether a task waits to hear where a preloaded table's rows end."""


@dataclass(frozen=True)
class Starts:
    """Partitions' first offsets, and what they are offsets of."""

    setup: Setup | None = None
    offsets: Mapping[Partition, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Ends:
    """Partitions' last stable offsets. Whatever was committed before `asked_at_ms` lies below them."""

    asked_at_ms: int = 0
    offsets: Mapping[Partition, int] = field(default_factory=dict)


class Mover(Protocol):
    """Moves the keys that are not where a Setup needs them."""

    @property
    def problems(self) -> Sequence[Problem]: ...

    def advance(self, assignment: Assignment, setup: Setup) -> None: ...


class TopicMonitor:
    """Its public attributes are replaced whole, so any thread may read them, and the data loop may set `watch`."""

    def __init__(
        self,
        kafka: Kafka,
        admin: Admin,
        clock: Clock,
        blueprint: Blueprint,
        keys: KeySurvey,
        mover: Mover,
        assignment: Callable[[], Assignment | None],
        on_change: Callable[[], None],
    ) -> None:
        self._config, self._admin, self._blueprint = kafka.config, admin, blueprint
        self._assignment, self._on_change, self._clock = assignment, on_change, clock
        self._declared = DeclaredTopics(admin, blueprint, self._config)
        self._dead_letters = DeadLetterTopic(admin, blueprint, self._config)
        self.keys, self._mover = keys, mover
        self.watch = Watch()
        self.assessment: Assessment | None = None
        self.trouble: KafkaTrouble | None = None
        self.topics: Mapping[str, TopicInfo] = {}
        self.ends, self.starts = Ends(), Starts()
        self.settings = TopicSettings(admin, blueprint, self._config)
        self.upstream_lags: Mapping[int, int | None] = {}
        """For each sub-topology with `idle=`, how far those that feed it are behind, on all workers."""
        self._upstream_ends: Mapping[Partition, int] = {}
        self.preload: PreloadWatch | None = None
        self.failure: BaseException | None = None
        self._warnings: dict[str, tuple[Problem, ...]] = {}
        self._adoption, self._fingerprint = Adoption(kafka, admin, blueprint), blueprint.lock().fingerprint
        self._inspection = Every(_INSPECTION_INTERVAL)
        self._passed: object = None
        self._purging = Every(self._config.purge_interval_ms / 1000)
        self._purged: dict[tuple[str, int], int] = {}  # by topic id
        self._job: Repeating | None = None
        self._stopped = False

    @property
    def problems(self) -> list[Problem]:
        found = () if self.assessment is None else self.assessment.problems
        return [
            *found,
            *self._mover.problems,
            *(warning for group in self._warnings.copy().values() for warning in group),
        ]

    def start(self, background: Background) -> None:
        self._job = background.repeat("topics", self._look)

    def hurry(self) -> None:
        if self._job is not None:
            self._job.hurry()

    def stop(self) -> None:
        self._stopped = True
        if self._job is not None:
            self._job.stop()

    def _look(self) -> float | None:
        """Returns the seconds until the next look."""
        try:
            self._check_topics()
            self.trouble = None
        except KafkaTrouble as trouble:
            self.trouble, self.upstream_lags = KafkaTrouble(trouble.reason, str(trouble)), {}
        except BaseException as error:
            self.failure = error
            self._on_change()
            return None
        settled = self.trouble is None and self.assessment is not None and self.assessment.setup is not None
        interval = min(_INTERVAL, max(self._config.purge_interval_ms / 1000, _SHORT_INTERVAL))
        is_awaited = bool(self.upstream_lags) or self.watch.preloading or not self.keys.layout.is_settled
        return interval if settled and not is_awaited else _SHORT_INTERVAL

    def _check_topics(self) -> None:
        # The plan first: whatever topic it records already existed when the description was asked for.
        assignment = self._assignment()
        if assignment is not None and assignment.refusal is None:
            self._declared.ensure(assignment.plan)
        self.topics = self._describe()
        if assignment is None or assignment.refusal is not None:
            self._publish(None)
            return
        self._dead_letters.ensure()
        assessment = self._with_keys(self._assess(assignment.plan), assignment.plan)
        self._publish(assessment)
        if assessment.setup is not None:
            self._mover.advance(assignment, assessment.setup)
        watch, setup = self.watch, assessment.setup
        existing = [(t, p) for t, p in watch.partitions if t in self.topics and p < self.topics[t].partitions]
        self.ends = Ends(self._clock.wall_ms(), self._admin.end_offsets(existing, stable=True))
        if setup is not None:
            self._measure_upstream_lags(setup.partitioning)
        if setup is not None and setup == watch.setup:
            self.starts = Starts(setup, self._admin.start_offsets(watch.changelogs.intersection(existing)))
            if watch.preloading:
                self._follow_preload(setup)
            if not setup.halts and self._purging.due(self._clock.monotonic()):
                self._purge(watch.needless)

    def _assess(self, plan: Plan) -> Assessment:
        assessment = assess(self._blueprint, self._config, plan, self.topics)
        if assessment.setup is None and not assessment.create:
            return assessment
        # A revision that only waits for its turn leaves the topics as the running one needs them.
        in_charge = plan.layout is None or plan.layout.fingerprint == self._fingerprint
        if not self._inspection.due(self._clock.monotonic()) and self._passed == (assessment, plan.topics, in_charge):
            return assessment
        self._passed = None
        if objections := self._adoption.objections(plan, self.topics):
            latest = self._assignment()
            if latest is None or (latest.plan.layout, latest.plan.topics) != (plan.layout, plan.topics):
                return self.assessment or Assessment()  # what it found may be the work of a sibling that has just begun
            return Assessment(problems=objections)
        assessment = self._create(assessment, plan)
        if assessment.setup is None:
            return assessment
        read = {name: self.topics[name] for name in assessment.setup.topic_ids if name in self.topics}
        if unsafe := self.settings.refresh(read, put_right=in_charge):
            return Assessment(problems=unsafe)
        self._warnings["replicas"] = tuple(too_few_replicas(self._blueprint, self._config, self.topics))
        self._passed = assessment, plan.topics, in_charge
        return assessment

    def _with_keys(self, assessment: Assessment, plan: Plan) -> Assessment:
        if (setup := assessment.setup) is None:
            return assessment
        keys = self.keys.look(plan, setup.partitioning, setup.topic_ids)
        halts = {number: Halt(Reason.KEYS_MISPLACED, message) for number, message in keys.conflicts.items()}
        return replace(assessment, setup=replace(setup, keys=keys, halts={**halts, **setup.halts}))

    def _create(self, assessment: Assessment, plan: Plan) -> Assessment:
        while assessment.create and not self._stopped:
            internal = self._blueprint.internal_topics
            read = [name for name in self.topics if any(s.source_node(name) for s in self._blueprint.subtopologies)]
            self._admin.create(assessment.create, inputs={*read, *self._blueprint.input_topics} - internal.keys())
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
        """Against the ends of the look before, since a busy input that keeps up is never quite at its end."""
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
        known = committed.keys() & ends.keys()
        lags = {p: max(ends[p] - committed[p].offset, int(is_owing(committed[p]))) for p in known}
        self.upstream_lags = {sub: known_sum(map(lags.get, each)) for sub, each in feeding.items()}
        self._upstream_ends = self._admin.end_offsets(partitions)  # what an open transaction hides is lag too

    def _follow_preload(self, setup: Setup) -> None:
        if self.preload is None or self.preload.setup != setup:
            self.preload = PreloadWatch(self._admin, self._blueprint, setup)
        self.preload.look()

    def _purge(self, needless: Mapping[Partition, int]) -> None:
        due = {
            (topic, number): offset
            for (topic, number), offset in needless.items()
            if offset > self._purged.get((self.topics[topic].id, number), 0)
        }
        denied = sorted({topic for topic, _ in due if not self.topics[topic].allows("DELETE")})
        allowed = {partition: offset for partition, offset in due.items() if partition[0] not in denied}
        why = f"The application's user has no Delete ACL on {', '.join(denied)}. {ACL_ADVICE}" if denied else None
        try:
            self._admin.purge(allowed)
            self._purged |= {(self.topics[topic].id, number): offset for (topic, number), offset in allowed.items()}
            reason = Reason.AUTHORIZATION_FAILED
        except KafkaTrouble as trouble:
            reason, why = trouble.reason, str(trouble)
        message = f"Records that are no longer needed are piling up in internal topics. {why}"
        self._warnings["purge"] = (Problem(reason=reason, message=message, severity=Severity.WARNING),) if why else ()
