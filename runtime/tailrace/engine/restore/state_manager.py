"""A set of local stores, kept in step with their changelogs: a task's, or the global ones.

    closed -> opening -> open -> asking Kafka -> following -> caught up

Any step may end in a halt, which is shown as a problem and tried again every few seconds.
"""

import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tailrace.config import Config
from tailrace.engine.halts import Halt
from tailrace.engine.restore.changelog_reader import ChangelogReader, Destination, Progress
from tailrace.engine.restore.lookups import Found, Lookups, Question
from tailrace.engine.restore.rules import Origin, Rebuild, has_reached, store_start
from tailrace.engine.topics.assessment import Setup
from tailrace.engine.topics.monitor import Ends
from tailrace.errors import StateError
from tailrace.ports import Clock, KafkaTrouble, Partition
from tailrace.spec.status import Reason
from tailrace.state import (
    CorruptStoreError,
    DiskFullError,
    LoggedStore,
    MemoryBudget,
    Provenance,
    StateLockedError,
    StoreSchema,
    TaskState,
)

log = logging.getLogger("tailrace.worker")

RETRY_SECONDS = 3.0
_LOCK_PATIENCE = 5.0  # a sibling that is handing the task over lets go well within this
_NEW_SECONDS = 1.0
_SAVE_PROVENANCE_MS = 600_000


@dataclass(frozen=True)
class RestoreContext:
    """What a state manager works with, for as long as one Setup holds."""

    setup: Setup
    reader: ChangelogReader
    clock: Clock
    lookups: Lookups
    tombstone_retention_ms: Callable[[str], int]
    is_compacted: Callable[[str], bool | None]
    """None if the topic's settings cannot be read."""
    global_starts: Callable[[], Mapping[str, Sequence[int]]]
    """By topic id, where the global stores' partitions began when the application first read them."""

    @property
    def config(self) -> Config:
        return self.lookups.kafka.config


class StateManager:
    """`partition` is None for the global stores, which read every partition of their topics."""

    def __init__(
        self,
        name: str,
        directory: Path,
        schemas: Sequence[StoreSchema],
        budget: MemoryBudget,
        partition: int | None,
        clock: Clock,
    ) -> None:
        self.name, self._clock = name, clock
        self._directory, self._schemas, self._budget, self._partition = directory, schemas, budget, partition
        self._is_global = partition is None
        self.lock = threading.RLock()
        """Held by queries as they read, and here to close or empty a store."""
        self.state: TaskState | None = None
        self.halt: Halt | None = None
        self.found: Found | None = None
        self.progress: Progress | None = None
        self.cut: list[str] = []
        """The task's changelogs that were not whole when it last asked."""
        self.caught_up = False
        self.trusted = False
        """The stores hold a part of the present changelogs, and so may be read."""
        self._opening: TaskState | None = None
        self._reader: ChangelogReader | None = None
        self._asking: Future[Found] | None = None
        self._retry_at = self._opened_at = 0.0
        self._locked_since: float | None = None
        self._saved_at = 0

    @property
    def stores(self) -> Mapping[str, LoggedStore]:
        state = self.state
        return {} if state is None else state.stores

    @property
    def is_converting(self) -> bool:
        """Whether it is part way through opening the stores of release 0.1.0, or waits for its turn to."""
        return self._opening is not None

    @property
    def is_new(self) -> bool:
        """Whether it has only just been opened, as in a hand-over, which nothing that can wait should hold up."""
        return self._clock.monotonic() < self._opened_at + _NEW_SECONDS

    def advance(
        self, now: float, context: RestoreContext, inputs: Collection[Partition] = (), *, active: bool = False
    ) -> None:
        """Take whatever steps need no waiting. If `active`, the offsets of `inputs` are looked up too."""
        try:
            if self.found is None and now >= self._retry_at and self._open(now):
                self._ask(context, inputs, active)
            if self.progress is not None and not self.caught_up and self.progress.complete:
                self.caught_up = True
        except (StateError, KafkaTrouble) as error:
            self.fail(error)

    def ask_again(self) -> None:
        """Go on following, but count as caught up only at the ends that the changelogs have from now on."""
        self.found = self._asking = None
        self.caught_up, self._retry_at = False, 0.0
        if self.progress is not None:
            self.progress.suspend()

    def stop_following(self) -> None:
        if self._reader is not None and self.progress is not None:
            self._reader.drop(self.progress.targets)
        self._reader = self.progress = None

    def restart(self) -> None:
        self.stop_following()
        self.ask_again()
        self.trusted = False

    def stop_for(self, halt: Halt) -> None:
        if self.is_converting:
            self.close()  # other tasks may be waiting for their turn to convert
        self.restart()
        self.halt, self._retry_at = halt, self._clock.monotonic() + RETRY_SECONDS

    def fail(self, error: StateError | KafkaTrouble) -> None:
        if isinstance(error, KafkaTrouble) and error.reason == Reason.OFFSETS_LOST:
            self.restart()  # the rules for a start say what that means
        elif isinstance(error, KafkaTrouble):
            self.stop_for(Halt(error.reason, str(error)))
        elif isinstance(error, CorruptStoreError) and self.state is not None:
            try:
                self.state.note_damage(error)
                self.restart()
            except StateError as beyond_repair:
                self.fail(beyond_repair)
        else:
            reason = Reason.DISK_FULL if isinstance(error, DiskFullError) else Reason.STATE_UNUSABLE
            self.close()  # RocksDB stays read-only after an error, until it is opened again
            self.stop_for(Halt(reason, f"{error}."))

    def is_named_in(self, error: StateError) -> bool:
        return f"{self._directory}{os.sep}" in str(error)

    def changelogs(self, setup: Setup) -> list[Partition]:
        return [partition for store in self.stores.values() for partition, _ in self._logs(store, setup)]

    def note_ends(self, ends: Ends, setup: Setup) -> None:
        """Record when each store last had all of its changelog, which decides whether it may have missed tombstones.

        Neither a lag of 0 nor running the task would show that: a worker that was frozen or cut off believes both.
        """
        if not self.trusted:
            return
        save = ends.asked_at_ms - self._saved_at >= _SAVE_PROVENANCE_MS
        for store in self.stores.values():
            logs = list(self._logs(store, setup))
            reached = [
                partition
                for partition, index in logs
                if partition in ends.offsets
                and has_reached(store.positions.get(index, 0), ends.offsets[partition], is_global=self._is_global)
            ]
            if self._reader is not None:
                self._reader.note_reached(reached, ends.asked_at_ms)
            if len(reached) == len(logs) and ends.asked_at_ms > (store.provenance.caught_up_at or 0):
                store.provenance = replace(store.provenance, caught_up_at=ends.asked_at_ms)
            if save:
                with suppress(StateError):  # the next write meets the same error, and deals with it
                    store.save()
        self._saved_at = ends.asked_at_ms if save else self._saved_at

    def close(self) -> None:
        self.restart()
        with self.lock:
            state, self.state, self._opening = self.state or self._opening, None, None
            if state is not None:
                state.close()

    def _open(self, now: float) -> bool:
        if self.state is None:
            opening = self._opening or TaskState(self._directory, self._schemas, self._budget, stepwise=True)
            self._opening = None
            try:
                if opening.open_further():
                    self.state = opening
                else:
                    self._opening, self.halt = opening, None
                self._locked_since, self._opened_at = None, now
            except StateLockedError as error:
                self._locked_since = now if self._locked_since is None else self._locked_since
                if now - self._locked_since > _LOCK_PATIENCE:
                    self.halt = Halt(Reason.STATE_DIRECTORY_LOCKED, f"{error}.")
                self._retry_at = now + 0.01
        return self.state is not None

    def _ask(self, context: RestoreContext, inputs: Collection[Partition], active: bool) -> None:
        if self._asking is None:
            logs = {
                p: store.schema.layout for store in self.stores.values() for p, _ in self._logs(store, context.setup)
            }
            self._asking = context.lookups.ask(Question(logs, context.setup.topic_ids, inputs, active))
        if not self._asking.done():
            return
        found, self._asking = self._asking.result(), None
        self.cut = [] if self._is_global else [log[0] for log in found.extents if not found.is_whole(log)]
        if self.progress is not None:
            self.progress.retarget({partition: found.spans[partition].end for partition in self.progress.targets})
        elif (halt := self._judge(context, found)) is not None:
            self.stop_for(halt)
            return
        else:
            self._follow(context, found)
        self.found = found
        # Lost offsets are judged only when the task is about to start. Until then the halt stands.
        self.halt = self.halt if self.halt is not None and self.halt.reason == Reason.OFFSETS_LOST else None

    def _logs(self, store: LoggedStore, setup: Setup) -> Iterator[tuple[Partition, int]]:
        """A store's changelog partitions, each with the index of its position."""
        topic = store.schema.changelog
        if topic is not None and self._partition is not None:
            yield (topic, self._partition), 0
        elif topic is not None:
            yield from (((topic, number), number) for number in range(setup.global_partitions[topic]))

    def _judge(self, context: RestoreContext, found: Found) -> Halt | None:
        """Empty the stores that cannot be trusted, unless something calls for keeping the whole disk."""
        now, stale = self._clock.wall_ms(), {}
        for store in self.stores.values():
            origin, expected = (
                Origin(store.provenance.epoch, store.provenance.topic_id),
                self._origin(store, context.setup),
            )
            if store.schema.changelog is None and origin.epoch not in (None, expected.epoch):
                stale[store] = "the application has been reset since it was written"
            for (topic, number), index in self._logs(store, context.setup):
                verdict = store_start(
                    f"{topic}/{number}",
                    position=store.positions.get(index),
                    origin=origin,
                    expected=expected,
                    span=found.spans[topic, number],
                    whole=self._may_restore(context, found, (topic, number)),
                    damage=None if store.damage is None else str(store.damage),
                    behind_for_ms=now - (store.provenance.caught_up_at or 0),
                    tombstone_retention_ms=context.tombstone_retention_ms(topic),
                    is_global=self._is_global,
                )
                if isinstance(verdict, Halt):
                    return verdict
                if isinstance(verdict, Rebuild):
                    stale[store] = verdict.why
        for store, why in stale.items():
            log.warning("Rebuilding store %s: %s", store.schema.name, why, extra={"task": self.name})
            try:
                with self.lock:
                    store.wipe()
            except OSError as error:
                raise StateError(f"cannot empty store {store.name} in {self._directory}: {error.strerror}") from None
        for store in self.stores.values():
            expected = self._origin(store, context.setup)
            if store.provenance.epoch is None:
                starts = tuple(found.spans[log].start for log, _ in self._logs(store, context.setup) if self._is_global)
                store.provenance = Provenance(*expected, now, starts)
            store.provenance = replace(store.provenance, epoch=expected.epoch)
        return None

    def _may_restore(self, context: RestoreContext, found: Found, changelog: Partition) -> bool:
        """Whether the changelog is whole, or the user has said that what is left of it will do."""
        if context.config.allow_state_loss:
            return True
        if not self._is_global:
            return found.is_whole(changelog)
        (topic, number), start = changelog, found.spans[changelog].start
        first = context.global_starts().get(context.setup.topic_ids[topic])
        if first is None or context.config.offset_reset in ("earliest", "latest"):
            return True
        return start <= (first[number] if number < len(first) else 0)

    def _origin(self, store: LoggedStore, setup: Setup) -> Origin:
        # A reset leaves the user's topics alone, and so whatever merely mirrors one.
        return Origin(0 if self._is_global else setup.epoch, setup.topic_ids.get(store.schema.changelog or ""))

    def _follow(self, context: RestoreContext, found: Found) -> None:
        targets = {}
        for store in self.stores.values():
            for partition, index in self._logs(store, context.setup):
                start, targets[partition] = found.spans[partition]
                retention = partial(context.tombstone_retention_ms, partition[0])
                destination = Destination(store, index, self.fail, retention, self._clock.wall_ms())
                start = max(start, store.positions.get(index, 0))  # a disk may lack only the last commit's marker
                context.reader.follow(partition, destination, start, targets[partition])
        empty = not any(store.positions for store in self.stores.values())
        self._reader, self.progress = (
            context.reader,
            Progress(context.reader.source, targets, self._clock, from_scratch=empty),
        )
        self.trusted = True
