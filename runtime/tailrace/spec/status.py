"""The document that a pod serves at `/status`: workers fill it; the operator, the commands and the console read it.

Rules that every writer keeps and every reader may rely on:

- It is served without a token, so it holds no keys, values, credentials or text of a user's exception.
- `None` means unknown, and is never shown as 0.
- Pods and readers are upgraded apart. So fields are only ever added, with a default; unknown fields are ignored; and
  states and reasons are typed `str`, so that one added later still decodes. The enums list today's.
- Times are epoch milliseconds, and durations are seconds.
"""

from bisect import bisect_left
from collections.abc import Iterable
from enum import StrEnum

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from tailrace.errors import MALFORMED

VERSION = 1
STALE_SECONDS = 4.0
"""A worker renews its figures, and hears from Kafka, about once a second. After this long they are not live."""


class State(StrEnum):
    """What a worker is doing. A pod is in the state of its least settled worker: the first in this order."""

    FAILED = "failed"  # cannot run until a person changes something; `problems` says what
    DRAINING = "draining"  # handing its tasks over before it exits
    STARTING = "starting"  # not yet in a plan
    WAITING = "waiting"  # for a broker, a topic or a reset; `problems` says which
    RESTORING = "restoring"  # an active task is still reading its changelogs
    PAUSED = "paused"
    RUNNING = "running"  # in the plan, with every active task (perhaps none) running or parked
    STOPPED = "stopped"


class Role(StrEnum):
    ACTIVE = "active"
    STANDBY = "standby"
    WARMUP = "warmup"  # a copy that becomes active once it has caught up


class TaskState(StrEnum):
    RESTORING = "restoring"  # for a standby or warm-up too, until it first catches up
    RUNNING = "running"  # processing; for a standby or warm-up, following its changelogs
    PARKED = "parked"  # stopped by a failure or a problem


class WaitReason(StrEnum):
    """Why the task that others wait for does not go on, or not fast enough."""

    BEHIND = "behind"  # it is working through a backlog
    NOT_RUNNING = "not_running"  # it has records to take and commits nothing: restoring, stuck, or on no worker
    PARKED = "parked"
    OPEN_TRANSACTION = "open_transaction"  # one that a producer has left open hides its input
    HOLDING_RESULTS = "holding_results"  # it is about to let go results that the other writers have passed


_WAIT_WORDS: dict[str, str] = {
    WaitReason.BEHIND: "is working through a backlog",
    WaitReason.NOT_RUNNING: "has input and commits nothing",
    WaitReason.PARKED: "is parked",
    WaitReason.OPEN_TRANSACTION: "is behind a producer's open transaction",
    WaitReason.HOLDING_RESULTS: "is holding results back",
}


class StaleReason(StrEnum):
    """Why a worker's figures are not live."""

    HELD = "held"  # one call holds its data loop; its lags are worked out beside the loop, or are unknown
    NO_KAFKA = "no_kafka"  # it has not heard from Kafka, so its lags are unknown
    SILENT = "silent"  # it does not answer its supervisor, so its tasks' states are only the last that were heard


class Severity(StrEnum):
    WARNING = "warning"  # processing goes on
    ERROR = "error"  # some or all processing has stopped


class Reason(StrEnum):
    """Why something is wrong. These are stable, and fit a Kubernetes condition's `reason`."""

    INVALID_CONFIG = "InvalidConfig"
    IMPORT_FAILED = "ImportFailed"
    INVALID_TOPOLOGY = "InvalidTopology"
    BROKER_UNREACHABLE = "BrokerUnreachable"
    AUTHENTICATION_FAILED = "AuthenticationFailed"
    AUTHORIZATION_FAILED = "AuthorizationFailed"
    TOPIC_MISSING = "TopicMissing"
    TOPIC_MISMATCH = "TopicMismatch"
    PARTITIONS_CHANGED = "PartitionsChanged"
    CHANGELOG_LOST = "ChangelogLost"
    OFFSETS_LOST = "OffsetsLost"
    KEYS_MISPLACED = "KeysMisplaced"
    RECORD_FAILED = "RecordFailed"
    LATE_RECORDS = "LateRecords"
    RECORDS_LEFT_OUT = "RecordsLeftOut"
    SERVICE_UNAVAILABLE = "ServiceUnavailable"
    COMMIT_FAILING = "CommitFailing"
    INCOMPATIBLE_TOPOLOGY = "IncompatibleTopology"
    PLAN_TOO_NEW = "PlanTooNew"
    APPLICATION_ID_IN_USE = "ApplicationIdInUse"
    RESET_IN_PROGRESS = "ResetInProgress"
    STATE_DIRECTORY_LOCKED = "StateDirectoryLocked"
    STATE_UNUSABLE = "StateUnusable"
    STANDBYS_MISSING = "StandbysMissing"
    DISK_NEARLY_FULL = "DiskNearlyFull"
    DISK_FULL = "DiskFull"
    LIMITS_TOO_LOW = "LimitsTooLow"
    STALLED = "Stalled"
    NO_PROGRESS = "NoProgress"
    OPEN_TRANSACTION = "OpenTransaction"
    THREAD_DIED = "ThreadDied"
    WORKER_CRASHED = "WorkerCrashed"


class Failure(Struct, kw_only=True, frozen=True):
    """Where an exception came from. Its text is only in the log, since it may quote a record."""

    type: str
    file: str | None = None
    line: int | None = None
    step: str | None = None
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        place = "" if self.file is None else f" at {self.file}:{self.line}"
        step = "" if self.step is None else f" in step {self.step}"
        record = "" if self.offset is None else f" on {self.topic}/{self.partition}@{self.offset}"
        return f"{self.type}{place}{step}{record}"


class Problem(Struct, kw_only=True, frozen=True):
    """Something that is wrong now. It leaves the document when it is over."""

    reason: str
    message: str  # the cause and the remedy, in our own words
    severity: str = Severity.ERROR
    task: str | None = None
    failure: Failure | None = None


class LeftOut(Struct, kw_only=True, frozen=True):
    """What a worker has left out for one cause. It leaves the document when there has been none for 15 minutes."""

    action: str  # skipped or dead_letter
    kind: str  # record, or the kind of result, such as update or window
    failure: Failure  # with the place of the latest
    count: int  # committed, since `first_at`
    first_at: int
    last_at: int
    by_hand: bool = False  # a person ordered the skip, and not `on_error`


class Input(Struct, kw_only=True):
    """One input partition of an active task."""

    topic: str
    partition: int
    offset: int | None = None  # the next to process
    lag: int | None = None  # offsets from there to the end
    lag_seconds: float | None = None  # how old the record at hand is; 0 when there is no lag


class Restoration(Struct, kw_only=True):
    """Progress through changelogs, counted in offsets."""

    done: int = 0
    left: int | None = None
    rate: float | None = None  # per second

    @property
    def fraction(self) -> float | None:
        if self.left is None:
            return None
        return 1.0 if self.left == 0 else self.done / (self.done + self.left)

    @property
    def seconds_left(self) -> float | None:
        if self.left == 0:
            return 0.0
        return None if self.left is None or self.rate is None or self.rate <= 0 else self.left / self.rate

    @staticmethod
    def total(parts: Iterable["Restoration"]) -> "Restoration | None":
        """Several restorations as one, or None if there are none."""
        parts = list(parts)
        if not parts:
            return None
        rates = [part.rate for part in parts if part.rate is not None]
        return Restoration(
            done=sum(part.done for part in parts),
            left=known_sum(part.left for part in parts),
            rate=sum(rates) if rates else None,
        )


class Store(Struct, kw_only=True):
    """One task's share of a store."""

    name: str
    entries: int | None = None  # an estimate, for a store on disk
    bytes: int | None = None
    cache_hits: int = 0
    cache_misses: int = 0
    rocksdb: dict[str, int] = {}  # RocksDB's properties without their prefix, such as "total-sst-files-size"


class Step(Struct, kw_only=True):
    """The time that a step took by itself, without the steps after it, estimated by sampling."""

    samples: int = 0
    seconds: float = 0.0


class Waiting(Struct, kw_only=True):
    """A task leaves records untaken, to keep the order of a repartition."""

    topic: str  # the repartition topic
    paused: bool = False  # it writes that topic, and is too far ahead; otherwise it reads it
    task: str  # the one that it waits for in the end, perhaps through others
    reason: str  # a WaitReason, which is about that task
    seconds: float = 0.0  # since it last took a record


class Task(Struct, kw_only=True):
    id: str  # "<sub-topology>_<partition>"
    role: str = Role.ACTIVE
    state: str = TaskState.RUNNING
    inputs: list[Input] = []
    restoration: Restoration | None = None  # only while restoring
    changelog_lag: int | None = None  # only for a standby or warm-up
    stores: list[Store] = []
    steps: dict[str, Step] = {}  # by name
    waiting: Waiting | None = None
    event_time_lag_seconds: float | None = None  # from its stream time to now; 0 when its inputs have no lag

    def without_lags(self) -> "Task":
        """With all that says how far it is behind made unknown."""
        return replace(
            self,
            inputs=[replace(each, lag=None, lag_seconds=None) for each in self.inputs],
            restoration=None if self.restoration is None else Restoration(done=self.restoration.done),
            changelog_lag=None,
            event_time_lag_seconds=None,
        )


class Holdup(Struct, kw_only=True):
    """All that wait for one task, for one reason."""

    task: str
    reason: str
    waiting: list[str]
    seconds: float  # the longest wait

    def __str__(self) -> str:
        """It has no figure, so it stays the same for as long as the wait does."""
        *others, last = self.waiting
        who = f"Tasks {', '.join(others)} and {last} wait" if others else f"Task {last} waits"
        why = f", which {_WAIT_WORDS[self.reason]}" if self.reason in _WAIT_WORDS else f" ({self.reason})"
        return f"{who} for task {self.task}{why}."

    @staticmethod
    def among(tasks: Iterable[Task]) -> "list[Holdup]":
        waits: dict[tuple[str, str], dict[str, float]] = {}
        for task in sorted(tasks, key=lambda task: [part.zfill(9) for part in task.id.split("_")]):
            if (wait := task.waiting) is not None:
                waits.setdefault((wait.task, wait.reason), {})[task.id] = wait.seconds
        return [
            Holdup(task=task, reason=reason, waiting=list(seconds), seconds=max(seconds.values()))
            for (task, reason), seconds in waits.items()
        ]


class Histogram(Struct, kw_only=True):
    """Durations: `counts[i]` of them were over `bounds[i - 1]` and at most `bounds[i]`. The last count is the rest."""

    bounds: tuple[float, ...] = (0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
    counts: list[int] = []
    sum: float = 0.0

    def __post_init__(self) -> None:
        self.counts += [0] * (len(self.bounds) + 1 - len(self.counts))

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(self.bounds, seconds)] += 1
        self.sum += seconds


_ROUND_DURATIONS = (
    *(0.01, 0.1),
    *(count * unit for unit in (1, 60) for count in (1, 2, 5, 10, 15, 20, 30)),
    *(hours * 3600 for hours in (1, 2, 3, 6, 12, 24, 2 * 24, 7 * 24, 30 * 24)),
)


class Lateness(Histogram, kw_only=True):
    """How far records were behind the latest timestamp that their step had seen."""

    bounds: tuple[float, ...] = _ROUND_DURATIONS
    most: float = 0.0
    option: str = "grace"  # the step's option that says how far they may be

    def observe(self, seconds: float) -> None:
        super().observe(seconds)
        self.most = max(self.most, seconds)

    def add(self, other: "Lateness") -> None:
        self.counts = [own + more for own, more in zip(self.counts, other.counts, strict=True)]
        self.sum, self.most = self.sum + other.sum, max(self.most, other.most)


class Drops(Struct, kw_only=True):
    """What one step has dropped."""

    by_reason: dict[str, int] = {}
    timed_records: int = 0  # all that it has judged by their time, late or not
    lateness: Lateness | None = None  # of those that were late, if any were
    unmatched: int = 0  # records for which an inner join found no partner; they are not among `by_reason`


class Counters(Struct, kw_only=True):
    """Totals since a worker's process started. They never fall, even when a task leaves."""

    records_in: dict[str, int] = {}  # committed, by topic
    records_out: dict[str, int] = {}  # committed, by topic
    records_out_by_step: dict[str, int] = {}  # the same without dead letters, by the step that wrote them
    global_records_in: dict[str, int] = {}  # read into global stores, by topic; every worker reads them all
    dropped: dict[str, int] = {}  # by reason: late, null_key, skipped, dead_letter, ...
    drops: dict[str, Drops] = {}  # the same, by step
    errors: dict[str, int] = {}  # by kind: deserialization, processing, production, commit, ...
    handovers: dict[str, int] = {}  # active tasks, by kind: gained, released (in good order), lost (fenced)
    commits: int = 0  # those that moved an input offset
    aborts: int = 0
    restored_records: int = 0
    busy_seconds: float = 0.0  # spent processing and committing, as against waiting for input
    commit_latency: Histogram = field(default_factory=Histogram)
    end_to_end_latency: Histogram = field(default_factory=Histogram)  # sampled: a record's timestamp to its commit

    def add_drops(self, step: str, drops: Drops) -> None:
        total = self.drops.setdefault(step, Drops())
        total.timed_records += drops.timed_records
        total.unmatched += drops.unmatched
        for reason, count in drops.by_reason.items():
            total.by_reason[reason] = total.by_reason.get(reason, 0) + count
            self.dropped[reason] = self.dropped.get(reason, 0) + count
        if drops.lateness is not None:
            total.lateness = total.lateness or Lateness(option=drops.lateness.option)
            total.lateness.add(drops.lateness)


class Difference(Struct, kw_only=True, frozen=True):
    message: str
    loses_state: bool = False


class Lock(Struct, kw_only=True):
    """How a worker's topology compares with the one that the application runs."""

    fingerprint: str
    plan_fingerprint: str | None = None  # None until a plan has been read
    differences: list[Difference] = []
    refused: bool = False


class Placement(Struct, kw_only=True):
    """The HTTP addresses (`host:port`) of the pods to which the plan gives a task."""

    active: str | None = None
    standbys: list[str] = []


class Memory(Struct, kw_only=True):
    """Where a worker's memory is, in bytes. RocksDB counts its own, and the others are estimates."""

    fetches: int = 0  # records that wait in tasks
    write_buffer: int = 0
    caches: int = 0  # of decoded rows
    rocksdb: int = 0  # memtables and the block cache
    in_memory_stores: int = 0
    rest: int | None = None  # of the resident memory; filled in by the supervisor

    def within(self, resident_bytes: int) -> "Memory":
        known = self.fetches + self.write_buffer + self.caches + self.rocksdb + self.in_memory_stores
        return replace(self, rest=max(resident_bytes - known, 0))


class Staleness(Struct, kw_only=True):
    """It comes within seconds and often passes by itself, so it is no `Problem`, and raises no alert."""

    reason: str  # a StaleReason
    message: str
    seconds: float  # how long it has lasted
    step: str | None = None  # the one that holds the data loop


class WorkerStatus(Struct, kw_only=True):
    id: str
    state: str = State.STARTING
    problems: list[Problem] = []
    tasks: list[Task] = []
    global_stores: list[Store] = []
    global_restoration: Restoration | None = None  # only while they load
    counters: Counters = field(default_factory=Counters)
    left_out: list[LeftOut] = []  # the commonest first
    counted_at: int | None = None  # when the counters were read, which a rate must go by
    lock: Lock | None = None
    leader: bool = False
    plan: int | None = None  # the number of the last plan seen
    plan_version: int | None = None  # its format's, also if that is too new to read
    task_count: int | None = None  # active tasks in the whole application
    settled: bool | None = None  # every task of the application has an owner, and none is being moved
    last_commit_at: int | None = None
    restore_seconds: float | None = None  # how long the last restoration or warm-up of a whole task took
    memory: Memory | None = None
    stale: Staleness | None = None
    pid: int | None = None  # this and the rest are filled in by the supervisor
    restarts: int = 0
    memory_bytes: int | None = None
    cpu_seconds: float | None = None

    @property
    def is_cut_off(self) -> bool:
        """From Kafka, so that it cannot know how much input there is."""
        cutting = (Reason.BROKER_UNREACHABLE, Reason.AUTHENTICATION_FAILED)
        return any(each.reason in cutting and each.severity == Severity.ERROR for each in self.problems)

    @property
    def is_silent(self) -> bool:
        return self.stale is not None and self.stale.reason == StaleReason.SILENT


class Disk(Struct, kw_only=True):
    """The volume that holds the state directory."""

    capacity_bytes: int
    available_bytes: int
    largest_stores: dict[str, int] = {}  # bytes by name, largest first

    @property
    def used_fraction(self) -> float:
        return 1 - self.available_bytes / self.capacity_bytes if self.capacity_bytes > 0 else 0.0


class PodStatus(Struct, kw_only=True):
    """One `tailrace run`. The properties sum its workers up."""

    version: int = VERSION
    tailrace_version: str | None = None
    plan_version: int | None = None  # the highest that any of its workers has seen
    highest_plan_version: int = 1  # that it can read; a pod that does not say reads only the first
    application_id: str | None = None
    pod: str | None = None
    revision: str | None = None
    zone: str | None = None
    endpoint: str | None = None
    started_at: int | None = None
    state: str = State.STARTING
    alive: bool = True  # what /healthz answers
    ready: bool = False  # what /readyz answers
    problems: list[Problem] = []  # the pod's own and all its workers', without repeats, errors first
    input_rate: float | None = None  # records processed a second, over the last 15 seconds
    busy_fraction: float | None = None  # the mean over workers, over the same time
    credentials_changed: bool = False  # a mounted credential differs from what the pod started with
    disk: Disk | None = None
    workers: list[WorkerStatus] = []

    @property
    def tasks(self) -> list[Task]:
        return [task for worker in self.workers for task in worker.tasks]

    @property
    def active_tasks(self) -> list[Task]:
        return [task for task in self.tasks if task.role == Role.ACTIVE]

    @property
    def lag(self) -> int | None:
        """Offsets left on the inputs of this pod's active tasks."""
        if not self.workers or any(worker.plan is None for worker in self.workers):
            return None
        if any(not task.inputs for task in self.active_tasks):
            return None
        return known_sum(source.lag for task in self.active_tasks for source in task.inputs)

    @property
    def restoration(self) -> Restoration | None:
        """All that is being restored here, for standbys and warm-ups too."""
        parts = [*(task.restoration for task in self.tasks), *(worker.global_restoration for worker in self.workers)]
        return Restoration.total(part for part in parts if part is not None)

    @property
    def commits(self) -> int:
        return sum(worker.counters.commits for worker in self.workers)

    @property
    def task_count(self) -> int | None:
        return max((worker.task_count for worker in self.workers if worker.task_count is not None), default=None)

    @property
    def restore_seconds(self) -> float | None:
        return max((w.restore_seconds for w in self.workers if w.restore_seconds is not None), default=None)

    @property
    def lock(self) -> Lock | None:
        locks = [worker.lock for worker in self.workers if worker.lock is not None]
        return max(locks, key=lambda lock: (lock.refused, lock.plan_fingerprint is not None), default=None)


def known_sum(numbers: Iterable[int | None]) -> int | None:
    """The sum, or None if any part of it is unknown."""
    total = 0
    for number in numbers:
        if number is None:
            return None
        total += number
    return total


def encode(status: PodStatus) -> bytes:
    return msgspec.json.encode(status)


def decode(data: bytes | str) -> PodStatus:
    """Reads a `/status` body. Raises `msgspec.DecodeError`, a `ValueError`, if it is not one."""
    try:
        return msgspec.json.decode(data, type=PodStatus)
    except MALFORMED as error:
        raise msgspec.DecodeError(str(error)) from None
