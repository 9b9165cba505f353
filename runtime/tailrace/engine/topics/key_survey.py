"""Learns from the user's topics how their keys are placed, and compares that with what the plan records."""

import logging
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from tailrace.coordination.formats import Placement, Plan
from tailrace.engine.pacing import Every
from tailrace.engine.topics.key_placement import Finding, Sample, Sighting, judge, judge_alone
from tailrace.errors import SerdeError, UnavailableError
from tailrace.partitioner import MURMUR2, PARTITIONERS
from tailrace.ports import Admin, Clock, Kafka, KafkaTrouble, Partition, partition_of
from tailrace.spec.status import Reason
from tailrace.topology import Blueprint, Partitioning
from tailrace.topology.key_groups import KeyGroup

log = logging.getLogger("tailrace.worker")

_OFFSETS = 50  # at each end of each partition
_LONE_TOPIC_SECONDS = 60.0


@dataclass(frozen=True)
class KeyLayout:
    """How keys are to be placed. No task starts until they are."""

    partitioners: Mapping[str, str] = field(default_factory=dict)
    """For the user's topics whose keys are checked, and the repartition topics that follow them."""
    conflicts: Mapping[int, str] = field(default_factory=dict)
    """Why a sub-topology's keys cannot meet."""
    changes: Mapping[str, Placement] = field(default_factory=dict)
    """The internal topics whose records have yet to be placed, and how."""
    recorded: Mapping[str, Placement] = field(default_factory=dict)
    moving: bool = False
    """These two are the plan's."""
    unrefuted: Mapping[str, set[str]] = field(default_factory=dict, compare=False)
    """For each topic that meets no other, the partitioners that fit every key stored. Tasks strike them out."""

    @property
    def is_settled(self) -> bool:
        return not self.changes and not self.moving

    def is_for(self, plan: Plan) -> bool:
        return (self.recorded, self.moving) == (plan.placements, plan.moving)

    def partitioner(self, group: KeyGroup) -> str:
        return self.partitioners.get(group.ours[0], MURMUR2)


@dataclass(frozen=True)
class _Sampled:
    sample: Sample
    ends: Mapping[Partition, int]
    is_open: bool
    """Whether more records could well change what it says."""


class KeySurvey:
    """The monitor's thread and the data loop both use it."""

    def __init__(self, kafka: Kafka, admin: Admin, clock: Clock, blueprint: Blueprint) -> None:
        self._kafka, self._admin, self._clock, self._blueprint = kafka, admin, clock, blueprint
        self.layout = KeyLayout()
        """The latest."""
        self._lock = threading.Lock()
        self._basis: object = None
        self._partitioning = Partitioning({}, {}, {})
        self._topics: dict[KeyGroup, list[str]] = {}
        self._sampled: dict[str, _Sampled] = {}
        self._open: Collection[int] = ()
        self._first_counts: Mapping[str, int] = {}
        self._unrefuted: dict[str, set[str]] = {}  # never replaced, since a Setup may outlast its layout
        self._judged_with: dict[str, set[str]] = {}
        self._resampling = Every(_LONE_TOPIC_SECONDS, clock.monotonic() + _LONE_TOPIC_SECONDS)

    def look(self, plan: Plan, partitioning: Partitioning, topic_ids: Mapping[str, str]) -> KeyLayout:
        with self._lock, serdes_available():
            self._first_counts = plan.first_counts
            is_first = self._basis is None
            # Once the plan has changed, an earlier sample could only undo what a later one has brought about.
            if (basis := (plan.epoch, plan.placements, plan.moving, partitioning, topic_ids)) != self._basis:
                self._basis, self._partitioning, self._sampled, self._judged_with = basis, partitioning, {}, {}
                groups = {group: self._checked_topics(group) for group in self._blueprint.key_groups.all}
                self._topics = {group: topics for group, topics in groups.items() if topics}
                self._unrefuted.clear()
                self._unrefuted |= {topic: set(PARTITIONERS) for topic in self._lone_topics}
            doubted = set(self.layout.conflicts)
            if self._resampling.due(self._clock.monotonic()):  # tasks cannot check a partitioner that we do not know
                doubted.update(self._lone_topics.values())
            # A lone topic's sample need not hold up the start, since nothing shows before `confirms` has had its say.
            is_hasty = is_first and self._kafka.config.exactly_once
            return self._survey(plan.placements, plan.moving, doubted, skips_lone_topics=is_hasty)

    def confirms(self, layout: KeyLayout, subtopologies: Collection[int], doubted: Collection[int]) -> bool:
        """Before a commit: whether the keys that have come meanwhile leave `layout` standing.

        While a topic is all but empty, a task may have missed a row that lies in another task's partition. Otherwise
        this costs nothing, unless a task has met a stray key and so `doubted` its sub-topology's partitioner.
        """
        doubted = {*doubted, *(number for topic, number in self._lone_topics.items() if self._is_in_doubt(topic))}
        if doubted or any(number in self._open for number in subtopologies):
            with self._lock, serdes_available():
                self._survey(self.layout.recorded, self.layout.moving, doubted)
        return (layout.partitioners, layout.conflicts) == (self.layout.partitioners, self.layout.conflicts)

    def sample(self, topic: str, group: KeyGroup, partitions: int) -> Sample:
        return self._sample(topic, group, self._ends(topic, partitions)).sample

    @property
    def _lone_topics(self) -> dict[str, int]:
        """Those that meet no other, each with its sub-topology."""
        return {topics[0]: group.subtopology for group, topics in self._topics.items() if _is_alone(group, topics)}

    def _is_in_doubt(self, topic: str) -> bool:
        """Whether tasks have since struck out the last partitioner that its sample allows."""
        unrefuted, sampled = self._unrefuted.get(topic), self._sampled.get(topic)
        if unrefuted is None or sampled is None or unrefuted == self._judged_with.get(topic):
            return False
        self._judged_with[topic] = set(unrefuted)
        return unrefuted.isdisjoint(sampled.sample.proven or sampled.sample.fitting)

    def _checked_topics(self, group: KeyGroup) -> list[str]:
        """Tables come first, since it is they that hold state."""
        sub = self._blueprint.subtopologies[group.subtopology]
        topics = [name for name in self._partitioning.inputs[sub.id] if sub.source_node(name) in group.theirs]
        counts = {self._partitioning.topics[name] for name in topics}
        has_partner = not _is_alone(group, topics) or self._blueprint.key_groups.keeps_state(group)
        if not group.is_checked or not has_partner or counts <= {1}:
            return []
        return sorted(topics, key=lambda name: not sub.source(name).feeds_table)

    def _survey(
        self,
        recorded: Mapping[str, Placement],
        moving: bool,
        doubted: Collection[int],
        *,
        skips_lone_topics: bool = False,
    ) -> KeyLayout:
        partitioners, conflicts = dict[str, str](), dict[int, str]()
        for group, topics in self._topics.items():
            if skips_lone_topics and _is_alone(group, topics):
                self._sampled[topics[0]] = _Sampled(Sample(0), {}, is_open=True)
                continue
            found = self._judge(group, topics, recorded, is_doubted=group.subtopology in doubted)
            if found.partitioner is not None:
                partitioners |= dict.fromkeys((*topics, *group.ours), found.partitioner)
            if found.conflict is not None:
                conflicts[group.subtopology] = found.conflict
        self._open = {
            g.subtopology for g, topics in self._topics.items() if any(self._sampled[t].is_open for t in topics)
        }

        def of(group: KeyGroup | None) -> str:
            return MURMUR2 if group is None else partitioners.get(group.ours[0], MURMUR2)

        needed = {
            topic: Placement(of(each.group), each.basis, of(each.left))
            for topic, each in self._blueprint.key_groups.keyed.items()
        }
        changes = {topic: each for topic, each in needed.items() if each != recorded.get(topic, Placement())}
        self.layout = KeyLayout(partitioners, conflicts, changes, recorded, moving, self._unrefuted)
        return self.layout

    def _judge(
        self, group: KeyGroup, topics: list[str], recorded: Mapping[str, Placement], *, is_doubted: bool
    ) -> Finding:
        for topic in topics:
            if (last := self._sampled.get(topic)) is None or last.is_open or is_doubted:
                ends = self._ends(topic, self._partitioning.topics[topic])
                if last is None or last.ends != ends:
                    self._sampled[topic] = self._sample(topic, group, ends)
        if _is_alone(group, topics):
            return judge_alone(topics[0], self._sampled[topics[0]].sample, self._unrefuted[topics[0]])
        in_use = next((recorded[topic].partitioner for topic in group.ours if topic in recorded), MURMUR2)
        return judge({topic: self._sampled[topic].sample for topic in topics}, in_use, meets_ours=bool(group.ours))

    def _ends(self, topic: str, partitions: int) -> dict[Partition, int]:
        return self._admin.end_offsets([(topic, number) for number in range(partitions)], stable=True)

    def _sample(self, topic: str, group: KeyGroup, ends: Mapping[Partition, int]) -> _Sampled:
        starts = self._admin.start_offsets(ends)
        latest = {p: (max(starts[p], end - _OFFSETS), end) for p, end in ends.items()}
        firsts = dict(starts)
        if topic in self._unrefuted:
            # New records must agree with those that were last read. Before those, a producer may have been put right.
            committed = self._admin.committed(self._blueprint.application_id, ends, stable=False)
            firsts |= {p: max(starts[p], each.offset - _OFFSETS) for p, each in committed.items()}
        oldest = {p: (min(firsts[p], latest[p][0]), min(firsts[p] + _OFFSETS, latest[p][0])) for p in ends}
        sample = Sample(len(ends), self._sightings(topic, group, oldest), self._sightings(topic, group, latest))
        is_short = all(end - starts[p] <= _OFFSETS for p, end in ends.items())
        return _Sampled(sample, ends, is_short and not sample.is_telling)

    def _sightings(
        self, topic: str, group: KeyGroup, ranges: Mapping[Partition, tuple[int, int]]
    ) -> frozenset[Sighting]:
        source = next(sub.source(topic) for sub in self._blueprint.subtopologies if sub.source_node(topic))
        keys = self._blueprint.codec(source.key, topic, is_key=True, place=f"of topic {topic}")
        found = set()
        for data, (_, number) in {(each.key(), partition_of(each)) for each in self._kafka.read_ranges(ranges)}:
            with suppress(SerdeError):  # the task that reads it will say so
                if data and (key := keys.decode(data)) is not None:
                    found.add(Sighting(group.key_bytes(key), number))
        return frozenset(each for each in found if not self._is_from_before_growth(topic, each))

    def _is_from_before_growth(self, topic: str, sighting: Sighting) -> bool:
        """A reset sees to it that such a record is never read."""
        (key, number), count = sighting, self._partitioning.topics[topic]
        earlier = range(self._first_counts.get(topic) or count, count)
        return any(place(key, n) == number != place(key, count) for n in earlier for place in PARTITIONERS.values())


def _is_alone(group: KeyGroup, topics: Collection[str]) -> bool:
    return len(topics) + len(group.ours) < 2


@contextmanager
def serdes_available() -> Iterator[None]:
    try:
        yield
    except UnavailableError as error:
        # A serde's own words may quote a record or a credential, and the status is open to all.
        log.warning("Cannot tell where keys belong yet: %s", error)
        message = "A service that a key's serde needs is unavailable. The log says why."
        raise KafkaTrouble(Reason.SERVICE_UNAVAILABLE, message) from None
