"""Which partitioner has placed the keys of topics that meet in a task, judged from samples of them. No I/O.

1. The partitioner in use stays for as long as every key fits it.
2. Another takes its place if every key fits that one, at the topics' beginnings as well as their ends.
3. Topics that none fits may have a partitioner of their own, and are left to it unless they are seen to disagree.
   The application's own topics cannot follow one.
4. Otherwise the latest keys decide. A few strays each stop a task as it comes to them; many stop all the tasks at once,
   since those keys may have been read long ago.
5. A heartbeat, which is a key that its producer writes to every partition, says nothing of a partitioner.

Topics that are left to their own partitioner, and any that meets no other, are watched by a `KeyWitness`.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import comb
from typing import NamedTuple

from tailrace.partitioner import PARTITIONERS
from tailrace.processors.key_witness import remedy

_MANY_STRAYS = 6
_FEW_HEARTBEATS = 2
_BEYOND_CHANCE = 4096
"""A partitioner is proven once the odds are this long against its fitting by chance."""
_BEYOND_DOUBT = 2**30
"""The same, where a mistake would stop an application whose topic has a partitioner of its own."""


class Sighting(NamedTuple):
    key: bytes
    partition: int


@dataclass(frozen=True)
class Sample:
    partitions: int
    oldest: frozenset[Sighting] = frozenset()
    latest: frozenset[Sighting] = frozenset()

    @property
    def sightings(self) -> frozenset[Sighting]:
        return self.oldest | self.latest

    def without_heartbeats(self) -> "Sample":
        """A sample may miss a heartbeat in the busier partitions. Many such keys are a producer's fault instead."""
        places = Counter(each.key for each in self.sightings)
        beats = {key for key, count in places.items() if count >= min(self.partitions, 3)}
        if len(beats) > max(_FEW_HEARTBEATS, len(places) // 4):
            return self
        oldest, latest = (frozenset(s for s in each if s.key not in beats) for each in (self.oldest, self.latest))
        return Sample(self.partitions, oldest, latest)

    def strays(self, partitioner: str, sightings: Collection[Sighting] | None = None) -> int:
        place, among = PARTITIONERS[partitioner], self.latest if sightings is None else sightings
        return sum(place(key, self.partitions) != partition for key, partition in among)

    @property
    def fitting(self) -> list[str]:
        return [name for name in PARTITIONERS if not self.strays(name, self.sightings)]

    @property
    def is_telling(self) -> bool:
        """Whether it has too many keys for a partitioner to fit them by chance."""
        return bool(self.partitions ** len(self.latest) >= _BEYOND_CHANCE)

    @property
    def proven(self) -> list[str]:
        """The partitioners that have placed too many of its keys for chance. The older keys are asked first."""

        def is_proven(partitioner: str, sightings: Collection[Sighting]) -> bool:
            strays = self.strays(partitioner, sightings)
            return bool(self.partitions ** (len(sightings) - strays) >= _BEYOND_DOUBT * comb(len(sightings), strays))

        by_oldest = [name for name in PARTITIONERS if is_proven(name, self.oldest)]
        return by_oldest or [name for name in PARTITIONERS if is_proven(name, self.sightings)]

    def contradicts(self, partitioner: str) -> bool:
        strays = self.strays(partitioner)
        return strays >= _MANY_STRAYS and 4 * strays >= len(self.latest)

    def follows(self, partitioner: str) -> bool:
        return self.is_telling and 4 * self.strays(partitioner) < len(self.latest) and not self.contradicts(partitioner)


class Finding(NamedTuple):
    partitioner: str | None
    """None for one of the producers' own."""
    conflict: str | None = None


def judge(samples: Mapping[str, Sample], in_use: str, *, meets_ours: bool) -> Finding:
    """`samples` are of the user's topics. If they disagree, the earlier ones are taken to be right."""
    samples = {topic: sample.without_heartbeats() for topic, sample in samples.items()}
    names = sorted(PARTITIONERS, key=lambda name: name != in_use)
    for name in names:
        if all(name in sample.fitting for sample in samples.values()):
            return Finding(name)
    proven = [name for sample in samples.values() for name in names if sample.follows(name)]
    if not proven and not meets_ours:
        return Finding(None, _disagreement(samples))
    best = proven[0] if proven else in_use
    for topic, sample in samples.items():
        if sample.contradicts(best):
            return Finding(in_use, _conflict(topic, sample, best))
    return Finding(best)


def _disagreement(samples: Mapping[str, Sample]) -> str | None:
    seen: dict[bytes, tuple[str, int]] = {}
    for topic, sample in samples.items():
        for key, partition in sorted(sample.latest):
            other, there = seen.setdefault(key, (topic, partition))
            if other != topic and there != partition and (key, partition) not in samples[other].latest:
                return (
                    f"Equal keys of {other} and {topic} lie in different partitions, and cannot meet. {remedy(topic)}"
                )
    return None


def _conflict(topic: str, sample: Sample, partitioner: str) -> str:
    placer = next(filter(sample.follows, PARTITIONERS), "a partitioner of their own, or by several")
    return (
        f"Keys in topic {topic} are placed by {placer}, and those that they must meet by {partitioner}, so equal keys "
        f"reach different tasks. {remedy(topic)}"
    )
