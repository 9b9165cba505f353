"""What all the steps of one task share: the record at hand, the clocks, the stores and the way out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import msgspec

from tailrace.records import Headers
from tailrace.state.logged import LoggedStore
from tailrace.times import UNKNOWN

if TYPE_CHECKING:
    from tailrace.processors.step import Step

T = TypeVar("T")

Produce: TypeAlias = Callable[..., None]
"""The producer's own positional signature: topic, value, key, partition, callback, on_delivery, timestamp, headers."""

ANY_PARTITION = -1
_STREAM_TIME = "stream time"


class Output(Protocol):
    """Where a task's records go. A task looks its callables up when it starts, and after each rollback."""

    @property
    def produce(self) -> Produce:
        """For outputs, repartition topics and dead letters."""

    @property
    def log(self) -> Produce:
        """For changelogs. Its delivery callbacks are served before the commit is finished."""

    def partitions(self, topic: str) -> int: ...

    def is_broken(self, error: Exception) -> bool:
        """Whether an error came from the producer and is no fault of the record, as with a fenced transaction."""


class Message(Protocol):
    """A record as the consumer gives it."""

    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def offset(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def headers(self) -> Any: ...


class Clock:
    """The latest timestamp that an operator has seen, or some other mark. It is committed with the offsets."""

    __slots__ = ("time",)

    def __init__(self, time: int = UNKNOWN) -> None:
        self.time = time


class Deferral(Protocol):
    """A step that holds records whose results are not in yet."""

    @property
    def pending(self) -> int: ...

    def poll(self) -> None:
        """Forwards the results that are in."""

    def drain(self) -> None:
        """Waits for all the results, and forwards them."""


class ReleaseFailed(Exception):
    """A result that time released has failed. The record that moved time on is not to blame; see `Step.attempt`."""

    def __init__(self, identity: Hashable, key: Any, value: Any) -> None:
        self.identity = identity
        self.key_text, self.value_text = _as_text(key), _as_text(value)


def _as_text(item: Any) -> bytes | None:
    """A released result has no input bytes, so its dead letter shows it as JSON."""
    try:
        return None if item is None else msgspec.json.encode(item, enc_hook=repr)
    except (TypeError, ValueError, RecursionError):
        return repr(item).encode(errors="replace")


class Postponed(Exception):
    """Raised between records: commit, and then go on. Mostly, what time has made due has filled the write buffer."""


Event: TypeAlias = Literal["start", "before_record", "after_record", "idle", "wall_clock", "flush", "close"]


class Hook(NamedTuple):
    order: int
    call: Callable[..., Any]


class TaskContext:
    """It lasts from a task's start to its next rollback, as do the functions that are bound to it."""

    def __init__(
        self, task_id: tuple[int, int], stores: Mapping[str, LoggedStore], output: Output, marks: Mapping[str, int]
    ) -> None:
        self.message: Message | None = None
        self.topic: str | None = None
        self.headers: Headers | None = None
        self.stream_time = UNKNOWN
        self.wall_time = 0
        self.shared: dict[Hashable, Any] = {}
        self.task_id = task_id
        self.stores = stores
        self.output = output
        self.clocks = {name: Clock(time) for name, time in marks.items()}
        self.time_floor = self.clocks.setdefault(_STREAM_TIME, Clock())
        """Stream time as far as it has been moved by other means than the inputs' own timestamps."""
        self.hooks: dict[Event, list[Hook]] = defaultdict(list)
        self.deferrals: list[Deferral] = []
        self.folded: list[dict[Any, Any]] = []
        """The steps' delayed updates, by which the task tells how much memory they hold."""
        self.flushes = 0
        """How many flushes are under way. What fails in one came of earlier records, not of the one at hand."""
        self.commit_requested = False
        self.schedule_times: dict[tuple[str, int], int] = {}
        """When each schedule that was made in `init` is next due, by its step and its number."""
        self.deliveries = 0
        """How many deferred results are being delivered, one within another."""
        self.release: tuple[Step, Any, Any, int] | None = None
        """The step, key, value and timestamp of the result that time is releasing, if it is."""
        self.dropped: Counter[str] = Counter()
        self.sent: list[tuple[str, list[int]]] = []
        self.excused: dict[Hashable, Callable[[], None]] = {}
        """The releases to leave out because they failed before, each with what to do in its place."""
        self.epoch_stand_in = 0
        """What is written for timestamp 0, which librdkafka takes to mean "now"."""

    @property
    def may_postpone(self) -> bool:
        """Not while a deferred result is delivered, since its record cannot be put back."""
        return self.deliveries == 0

    @property
    def pending(self) -> int:
        return sum(deferral.pending for deferral in self.deferrals)

    def drain(self) -> None:
        """Waits for every deferred result. One step's results may be another's input."""
        while self.pending:
            for deferral in self.deferrals:
                deferral.drain()

    def notify(self, event: Event, *arguments: int) -> None:
        for hook in self.hooks[event]:
            hook.call(*arguments)

    def once(self, identity: Hashable, make: Callable[[], T]) -> T:
        """One object for all who ask under one identity."""
        if identity not in self.shared:
            self.shared[identity] = make()
        made: T = self.shared[identity]
        return made

    def counter(self, topic: str) -> list[int]:
        """A cell in which to count the records sent to a topic."""
        cell = [0]
        self.sent.append((topic, cell))
        return cell
