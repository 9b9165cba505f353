"""Read changelogs into stores, on a consumer of their own, a batch at a time.

Records are applied as bytes. Progress is the consumer's position, never the last record seen: a changelog usually ends
in a transaction marker, and may end in aborted records or in nothing at all.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tailrace.errors import StateError
from tailrace.ports import Clock, KafkaTrouble, Message, Partition, RecordSource
from tailrace.spec.status import Counters, Reason, Restoration
from tailrace.state import LoggedStore

BATCH = 4000
# The topic monitor looks several times within this, so it finds a copy that is merely idle to be up to date.
SILENCE_MS = 15_000


@dataclass(slots=True)
class Destination:
    store: LoggedStore
    index: int  # which of the store's positions: 0 for a task's store, the partition's number for a global one
    on_failure: Callable[[StateError | KafkaTrouble], None]
    tombstone_retention_ms: Callable[[], int]
    heard_at_ms: int

    def may_have_missed_tombstones(self, now_ms: int) -> bool:
        """After a silence, such as a freeze or an outage. Once it had read on to the end, it would look sound."""
        if now_ms - self.heard_at_ms <= SILENCE_MS:
            return False
        return now_ms - (self.store.provenance.caught_up_at or 0) > max(self.tombstone_retention_ms(), SILENCE_MS)


class ChangelogReader:
    def __init__(self, source: RecordSource, clock: Clock, counters: Counters) -> None:
        self._clock = clock
        self.source = source
        self._counters = counters
        self._destinations: dict[Partition, Destination] = {}

    def follow(self, partition: Partition, destination: Destination, start: int, end: int) -> None:
        self._destinations[partition] = destination
        self.source.add({partition: start}, {partition: end})

    def drop(self, partitions: Iterable[Partition]) -> None:
        self.source.remove(
            [partition for partition in partitions if self._destinations.pop(partition, None) is not None]
        )

    def note_reached(self, partitions: Iterable[Partition], at_ms: int) -> None:
        """Their stores had all of these partitions then, so a silence until then was no gap."""
        for destination in filter(None, map(self._destinations.get, partitions)):
            destination.heard_at_ms = max(destination.heard_at_ms, at_ms)

    def step(self) -> bool:
        """Apply one batch, and say whether there was one."""
        if not self._destinations:
            return False
        fetched = self.source.fetch(BATCH)
        for partition, messages in fetched.runs:
            self._apply(partition, messages, (messages[-1].offset() or 0) + 1)
        for partition in fetched.moved:
            if (
                cursor := self.source.cursors.get(partition)
            ) is not None:  # one store's failure drops all of its task's
                self._apply(partition, [], cursor.position)
        for partition, trouble in fetched.stopped.items():
            if partition in self._destinations:
                self._destinations[partition].on_failure(trouble)
        self._counters.restored_records += fetched.count
        return bool(fetched.count or fetched.moved)

    def _apply(self, partition: Partition, messages: Sequence[Message], position: int) -> None:
        destination = self._destinations.get(partition)
        if destination is None or destination.store.positions.get(destination.index) == position:
            return
        now_ms = self._clock.wall_ms()
        if destination.may_have_missed_tombstones(now_ms):
            destination.on_failure(KafkaTrouble(Reason.OFFSETS_LOST, f"Tombstones in {partition[0]} may be gone."))
            return
        destination.heard_at_ms = now_ms
        try:
            destination.store.restore(messages, position, destination.index)
        except StateError as error:
            destination.on_failure(error)
            return
        if destination.store.schema.subtopology is None:
            read = self._counters.global_records_in
            read[partition[0]] = read.get(partition[0], 0) + len(messages)


class Progress:
    """One restoration: from where it began to the ends that its changelogs had then."""

    def __init__(
        self, source: RecordSource, targets: Mapping[Partition, int], clock: Clock, *, from_scratch: bool
    ) -> None:
        self._clock = clock
        self.from_scratch = from_scratch
        self._cursors = {partition: source.cursors[partition] for partition in targets}
        self.targets = targets
        self._began_at = self._clock.monotonic()
        self._began_from = self.position
        self._suspended = False

    def suspend(self) -> None:
        """The targets are out of date, so it is not complete until `retarget`."""
        if self.complete:
            self._began_at, self._began_from, self.from_scratch = self._clock.monotonic(), self.position, False
        self._suspended = True

    def retarget(self, targets: Mapping[Partition, int]) -> None:
        self.targets, self._suspended = targets, False

    @property
    def position(self) -> int:
        return sum(self._cursors[partition].position for partition in self.targets)

    @property
    def complete(self) -> bool:
        return not self._suspended and all(self._cursors[p].position >= end for p, end in self.targets.items())

    @property
    def lag(self) -> int:
        """How far the changelogs' present ends are."""
        return sum(self._cursors[partition].fetchable for partition in self.targets)

    @property
    def seconds(self) -> float:
        return self._clock.monotonic() - self._began_at

    def status(self) -> Restoration:
        done, seconds = self.position - self._began_from, self.seconds
        left = sum(max(end - self._cursors[partition].position, 0) for partition, end in self.targets.items())
        return Restoration(
            done=done, left=max(left, self.lag), rate=done / seconds if done > 0 and seconds > 0 else None
        )
