"""What the engine needs from Kafka. Records are fetched in batches, and sent through the producer's own function."""

from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future
from threading import Event
from typing import Any, Protocol, TypeAlias

from tailrace.config import Config, Role
from tailrace.ports.failures import TransactionFailed
from tailrace.ports.topics import TopicInfo, TopicSpec
from tailrace.ports.values import Committed, Cursor, Fetched, Message, Partition

Send: TypeAlias = Callable[..., None]
"""Takes, by position: topic, value, key, partition, callback, None, timestamp, headers.

A partition of -1 is chosen by the key. The callback gets an error or None, and the record as it was written. It is
called from `wait_for_queue`, `commit` or `abort`.
"""


class RecordSource(Protocol):
    """Reads committed records from the partitions that it is given, and never hands one over twice."""

    @property
    def cursors(self) -> Mapping[Partition, Cursor]: ...

    @property
    def drains(self) -> int:
        """How often a fetch has taken all that there was."""

    def add(self, starts: Mapping[Partition, int], ends: Mapping[Partition, int]) -> None: ...

    def remove(self, partitions: Iterable[Partition]) -> None:
        """Partitions that it does not have are ignored."""

    def restart(self, starts: Mapping[Partition, int]) -> None:
        """Fetch from these offsets, which also ends a pause."""

    def pause(self, partition: Partition) -> None: ...

    def refetch(self, partitions: Iterable[Partition]) -> None:
        """`restart` at the present positions."""

    def fetch(self, limit: int, timeout: float = 0) -> Fetched:
        """Up to `limit` records. It may wait for `timeout` seconds if there is none."""

    def group_metadata(self) -> bytes:
        """What a transaction must show to commit the group's offsets."""

    def close(self) -> None: ...


class Producer(Protocol):
    """One incarnation's transactions, of which one is always open.

    Every call ends in one of three ways: it worked; `AbortNeeded`, and nothing was committed; or `IncarnationLost`,
    and the outcome may be unknown.
    """

    @property
    def send_output(self) -> Send:
        """In the transaction under exactly_once, and outside it under at_least_once."""

    @property
    def send_internal(self) -> Send:
        """Always in the transaction."""

    def send_alone(self, send: Send, *record: Any) -> None:
        """Send one record through either of those, and wait for it. If it is refused, `AbortNeeded` says why."""

    def is_broken(self, error: Exception) -> bool:
        """Whether an exception from sending is about the transaction, and not about the record."""

    def wait_for_queue(self, limit: int) -> None:
        """Wait until no more than `limit` records are on their way."""

    def commit(self, offsets: Mapping[Partition, Committed], group: bytes, confirm: Callable[[], None] = ...) -> None:
        """`confirm` has the last word, and raises if the transaction must be aborted."""

    def abort(self) -> None: ...

    def discard(self) -> None:
        """Send nothing more, and leave the transaction to whoever fences it."""


class Admin(Protocol):
    """Topics, offsets and groups. Any thread may use it. Calls block, and fail with a `KafkaTrouble`."""

    def partition_counts(self) -> dict[str, int]:
        """Every topic that this client may see."""

    def describe(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        """Those of the topics that exist."""

    def ask_about(self, topics: Collection[str]) -> Mapping[str, Future[TopicInfo | None]]:
        """Each topic's id and partitions, without waiting. The answer is None if Kafka did not describe it."""

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str | None]]: ...

    def alter(self, topic: str, settings: Mapping[str, str]) -> None: ...

    def create(self, topics: Collection[TopicSpec], *, inputs: Collection[str] = ()) -> None:
        """One that exists is left as it is. New ones get as many replicas as the `inputs` have."""

    def delete(self, names: Collection[str]) -> None: ...

    def delete_with_offsets(self, group: str, names: Collection[str]) -> None:
        """Returns only when the group's offsets in them have gone too."""

    def purge(self, before: Mapping[Partition, int]) -> None:
        """Delete each partition's records below an offset."""

    def start_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]: ...

    def end_offsets(self, partitions: Iterable[Partition], *, stable: bool = False) -> dict[Partition, int]:
        """The high watermarks, or with `stable` the offsets below which no transaction is open."""

    def offsets_at(self, partitions: Iterable[Partition], timestamp: int) -> dict[Partition, int]:
        """Each partition's first record at or after that time, or its end if there is none."""

    def committed(
        self, group: str, partitions: Iterable[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        """The group's offsets for those partitions that have one. If `stable`, once no transaction holds them open."""

    def warm_up(self, group: str) -> None:
        """Connect now, so that the first call of `committed` need not."""

    def members(self, group: str) -> frozenset[str]: ...

    def delete_group(self, group: str) -> None: ...


class PlanReader(Protocol):
    @property
    def group_metadata(self) -> bytes: ...

    def latest(self, *, stable: bool) -> bytes | None:
        """The last committed plan. With `stable`, do not wait for a write that is under way."""

    def close(self) -> None: ...


class PlanWriter(Protocol):
    def write(self, plan: bytes, offsets: Mapping[Partition, Committed], group_metadata: bytes) -> None:
        """Commit a plan and offsets atomically. Raises `Superseded` if another writer has been opened."""


class Kafka(Protocol):
    """Opens one application's clients. Setting a `cancelled` event ends the waits of whatever it was given to."""

    @property
    def config(self) -> Config: ...

    @property
    def rejections(self) -> int:
        """How often a broker has refused the credentials."""

    def admin(self, *, timeout: float = 30, cancelled: Event | None = None) -> Admin: ...

    def source(self, role: Role, topics: Iterable[str]) -> RecordSource:
        """`topics` are those whose partitions it may be given."""

    def producer(self, transactional_id: str, keep_waiting: Callable[[], bool]) -> Producer:
        """Fences whoever had the id. `keep_waiting` is asked during long waits, and ends one by returning False."""

    def outcome_of(self, error: Exception) -> TransactionFailed | None:
        """What an exception means for the transaction, if it is one that a client raised in its own terms."""

    def fence(self, transactional_ids: Collection[str], cancelled: Event) -> None:
        """Return once none of these can commit any more."""

    def read_ranges(
        self, ranges: Mapping[Partition, tuple[int, int]], cancelled: Event | None = None
    ) -> Generator[Message, None, None]:
        """The committed records from each partition's first offset up to its second. It blocks."""

    def plan_reader(self, admin: Admin, cancelled: Event, topic: str | None = None) -> PlanReader:
        """Of this application's plans, or of those in `topic`."""

    def plan_writer(self, cancelled: Event) -> PlanWriter:
        """Fences every earlier one."""


def read_committed(kafka: Kafka, admin: Admin, topics: Iterable[str], *, last: int | None = None) -> Iterator[Message]:
    """The committed records: all, or those in each partition's `last` offsets."""
    partitions = [(name, n) for name, topic in admin.describe(topics).items() for n in range(topic.partitions)]
    starts, ends = admin.start_offsets(partitions), admin.end_offsets(partitions, stable=True)
    return kafka.read_ranges({p: (max(starts[p], 0 if last is None else ends[p] - last), ends[p]) for p in partitions})
