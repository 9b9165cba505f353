"""Learns from the user's topics how their keys are placed, and compares that with what the plan records."""

import logging
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

from msgspec.structs import replace

from tailrace.coordination.formats import Placement, Plan
from tailrace.engine.pacing import Every
from tailrace.engine.topics.key_placement import Finding, Sample, Sighting, judge
from tailrace.errors import SerdeError, UnavailableError
from tailrace.partitioner import MURMUR2, PARTITIONERS
from tailrace.ports import Admin, Clock, Kafka, KafkaTrouble, Partition, partition_of
from tailrace.processors.key_witness import KeyWitness
from tailrace.serdes.codec import Codec
from tailrace.spec.status import Reason
from tailrace.topology import Blueprint, Partitioning
from tailrace.topology.key_groups import KeyGroup
from tailrace.topology.table_sources import spliced_row_stores

log = logging.getLogger("tailrace.worker")

_OFFSETS = 50  # at each end of each partition
_RECENT_RECORDS = 20_000
"""Of a topic with a partitioner of its own, since only such a record can show a worker the keys of another's tasks."""
_RESAMPLING_SECONDS = 60.0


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
    witnesses: Mapping[str, KeyWitness] = field(default_factory=dict, compare=False)
    """For the user's topics whose keys are checked, and that have no entry in `partitioners`."""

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
        self._fillable = set(map(blueprint.changelog, spliced_row_stores(blueprint)))
        self._lock = threading.Lock()
        self._basis: object = None
        self._partitioning = Partitioning({}, {}, {})
        self._topics: dict[KeyGroup, list[str]] = {}
        self._sampled: dict[str, _Sampled] = {}
        self._open: Collection[int] = ()
        self._first_counts: Mapping[str, int] = {}
        # Never replaced, since a Setup may outlast its layout.
        self._witnesses = defaultdict[KeyGroup, KeyWitness](
            partial(KeyWitness, is_strict=not kafka.config.exactly_once)
        )
        self._watched: set[KeyGroup] = set()
        """The groups that are left to their witnesses."""
        self._judged_with: dict[KeyGroup, set[str]] = {}
        self._resampling = Every(_RESAMPLING_SECONDS, clock.monotonic() + _RESAMPLING_SECONDS)

    def look(self, plan: Plan, partitioning: Partitioning, topic_ids: Mapping[str, str]) -> KeyLayout:
        with self._lock, serdes_available():
            self._first_counts = plan.first_counts
            is_first = self._basis is None
            # Once the plan has changed, an earlier sample could only undo what a later one has brought about.
            if (basis := (plan.epoch, plan.placements, plan.moving, partitioning, topic_ids)) != self._basis:
                self._basis, self._partitioning = basis, partitioning
                self._sampled, self._watched, self._judged_with = {}, set(), {}
                groups = {group: self._checked_topics(group) for group in self._blueprint.key_groups.all}
                self._topics = {group: topics for group, topics in groups.items() if topics}
                for group, topics in self._topics.items():
                    self._witnesses[group].start_over(topics[-1], partitioning.topics[topics[-1]])
            doubted = set(self.layout.conflicts)
            if self._resampling.due(self._clock.monotonic()):  # tasks cannot check a partitioner that we do not know
                doubted.update(group.subtopology for group in self._watched)
            # A lone topic's sample need not hold up the start, since nothing shows before `confirms` has had its say.
            is_hasty = is_first and self._kafka.config.exactly_once
            return self._survey(plan.placements, plan.moving, doubted, skips_lone_topics=is_hasty)

    def confirms(self, layout: KeyLayout, subtopologies: Collection[int], doubted: Collection[int]) -> bool:
        """Before a commit: whether the keys that have come meanwhile leave `layout` standing.

        While a topic is all but empty, a task may have missed a row that lies in another task's partition. Otherwise
        this costs nothing, unless a task has met a stray key and so `doubted` its sub-topology's partitioner.
        """
        doubted = {*doubted, *(group.subtopology for group in tuple(self._watched) if self._is_in_doubt(group))}
        if doubted or any(number in self._open for number in subtopologies):
            with self._lock, serdes_available():
                self._survey(self.layout.recorded, self.layout.moving, doubted)
        return (layout.partitioners, layout.conflicts) == (self.layout.partitioners, self.layout.conflicts)

    def sample(self, topic: str, group: KeyGroup, partitions: int) -> Sample:
        return self._sample(group, self._ends({topic: partitions}), is_alone=False)[topic].sample

    def _is_in_doubt(self, group: KeyGroup) -> bool:
        """Whether its witness has news: a conflict, or that the last partitioner which its samples allow is out."""
        witness = self._witnesses[group]
        if witness.conflict is not None:
            return group.subtopology not in self.layout.conflicts
        if witness.unrefuted == self._judged_with.get(group):
            return False
        self._judged_with[group] = set(witness.unrefuted)
        samples = [each.sample for each in map(self._sampled.get, self._topics.get(group, ())) if each is not None]
        return any(witness.unrefuted.isdisjoint(each.proven or each.fitting) for each in samples)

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
                self._watched.add(group)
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
        changes = {topic: each for topic, each in needed.items() if each != self._as_recorded(topic, recorded)}
        witnesses = {topic: self._witnesses[group] for group in self._watched for topic in self._topics[group]}
        self.layout = KeyLayout(partitioners, conflicts, changes, recorded, moving, witnesses)
        return self.layout

    def _as_recorded(self, topic: str, recorded: Mapping[str, Placement]) -> Placement:
        """To be behind calls for a move only where that can fill the store."""
        placement = recorded.get(topic, Placement())
        return placement if topic in self._fillable else replace(placement, is_behind=False)

    def _judge(
        self, group: KeyGroup, topics: list[str], recorded: Mapping[str, Placement], *, is_doubted: bool
    ) -> Finding:
        stale = [name for name in topics if is_doubted or name not in self._sampled or self._sampled[name].is_open]
        ends = self._ends({topic: self._partitioning.topics[topic] for topic in stale})
        grown = {
            topic: each
            for topic, each in ends.items()
            if topic not in self._sampled or self._sampled[topic].ends != each
        }
        self._sampled |= self._sample(group, grown, is_alone=_is_alone(group, topics))
        if not _is_alone(group, topics):
            in_use = next((recorded[topic].partitioner for topic in group.ours if topic in recorded), MURMUR2)
            found = judge({topic: self._sampled[topic].sample for topic in topics}, in_use, meets_ours=bool(group.ours))
            if found != Finding(None):
                self._watched.discard(group)
                return found
        if grown or group not in self._watched:
            self._show_witness(group, topics)
        return Finding(None, self._witnesses[group].conflict)

    def _show_witness(self, group: KeyGroup, topics: list[str]) -> None:
        samples = [self._sampled[topic].sample for topic in topics]
        sightings = {sighting for sample in samples for sighting in sample.sightings}
        proven = samples[0].proven if _is_alone(group, topics) else []
        if not proven and not all(sample.without_heartbeats().fitting for sample in samples):
            sightings = sightings.union(*self._sightings(group, self._around_offsets(topics)).values())
        self._witnesses[group].note_sample(sightings, proven)
        self._watched.add(group)

    def _around_offsets(self, topics: list[str]) -> dict[Partition, tuple[int, int]]:
        """The records that the tasks have last taken, and those that they will take next."""
        ends = {partition: end for topic in topics for partition, end in self._sampled[topic].ends.items()}
        starts, depth = self._admin.start_offsets(ends), _RECENT_RECORDS // (2 * len(ends))
        offsets = starts | self._committed(ends)
        return {p: (max(starts[p], offset - depth), min(ends[p], offset + depth)) for p, offset in offsets.items()}

    def _committed(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        committed = self._admin.committed(self._blueprint.application_id, partitions, stable=False)
        return {partition: each.offset for partition, each in committed.items()}

    def _ends(self, counts: Mapping[str, int]) -> dict[str, dict[Partition, int]]:
        partitions = {topic: [(topic, number) for number in range(count)] for topic, count in counts.items()}
        ends = self._admin.end_offsets(list(chain(*partitions.values())), stable=True) if counts else {}
        return {topic: {p: ends[p] for p in each} for topic, each in partitions.items()}

    def _sample(
        self, group: KeyGroup, topics: Mapping[str, Mapping[Partition, int]], *, is_alone: bool
    ) -> dict[str, _Sampled]:
        """`topics` has their ends. They are read together, since most of what a read costs is to connect."""
        if not (ends := {partition: end for each in topics.values() for partition, end in each.items()}):
            return {}
        starts = self._admin.start_offsets(ends)
        latest = {p: (max(starts[p], end - _OFFSETS), end) for p, end in ends.items()}
        firsts = dict(starts)
        if is_alone:
            # New records must agree with those that were last read. Before those, a producer may have been put right.
            firsts |= {p: max(starts[p], offset - _OFFSETS) for p, offset in self._committed(ends).items()}
        oldest = {p: (min(firsts[p], latest[p][0]), min(firsts[p] + _OFFSETS, latest[p][0])) for p in ends}
        old, new, sampled = self._sightings(group, oldest), self._sightings(group, latest), {}
        for topic, own in topics.items():
            sample = Sample(len(own), frozenset(old[topic]), frozenset(new[topic]))
            is_short, plain = all(end - starts[p] <= _OFFSETS for p, end in own.items()), sample.without_heartbeats()
            sampled[topic] = _Sampled(sample, own, is_short and not (plain.proven if is_alone else plain.is_telling))
        return sampled

    def _sightings(self, group: KeyGroup, ranges: Mapping[Partition, tuple[int, int]]) -> dict[str, set[Sighting]]:
        codecs = {topic: self._keys_of(topic) for topic in {topic for topic, _ in ranges}}
        found: dict[str, set[Sighting]] = {topic: set() for topic in codecs}
        for data, (topic, number) in {(each.key(), partition_of(each)) for each in self._kafka.read_ranges(ranges)}:
            with suppress(SerdeError):  # the task that reads it will say so
                if data and (key := codecs[topic].decode(data)) is not None:
                    sighting = Sighting(group.key_bytes(key), number)
                    if not self._is_from_before_growth(topic, sighting):
                        found[topic].add(sighting)
        return found

    def _keys_of(self, topic: str) -> Codec:
        source = next(sub.source(topic) for sub in self._blueprint.subtopologies if sub.source_node(topic))
        return self._blueprint.codec(source.key, topic, is_key=True, place=f"of topic {topic}")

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
