"""What all the steps of one task share: the record in hand, clocks, failure state, stores and the way out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from tailrace.letters import LetterId
from tailrace.ports import StartCall, start_on_event_loop
from tailrace.processors.clocks import Clocks
from tailrace.processors.drops import TaskDrops
from tailrace.processors.failure_state import FailureState
from tailrace.processors.folded import FoldedUpdates
from tailrace.processors.in_hand import RecordInHand
from tailrace.processors.lasting import Lasting
from tailrace.processors.ordered_output import OrderedOutput
from tailrace.processors.own_headers import letter_behind
from tailrace.processors.pieces import Pieces
from tailrace.processors.reentry import Reentry
from tailrace.processors.turn import Turn
from tailrace.state.logged import LoggedStore

T = TypeVar("T")

Forward: TypeAlias = Callable[..., None]
"""Passes a record on: `(key, value, timestamp)` on a stream, and `(key, new, old, timestamp)` on a table."""

Produce: TypeAlias = Callable[..., None]
"""The producer's own positional signature: topic, value, key, partition, callback, on_delivery, timestamp, headers."""

ANY_PARTITION = -1


class Output(Protocol):
    """Where a task's records go. A task looks its callables up when it starts, and after each rollback."""

    @property
    def produce(self) -> Produce:
        """For outputs and dead letters, which at_least_once sends outside the transaction."""

    @property
    def log(self) -> Produce:
        """For changelogs and repartition topics, always in the transaction. Callbacks are served before it ends."""

    def partitions(self, topic: str) -> int: ...

    def is_broken(self, error: Exception) -> bool:
        """Whether an error came from the producer and is no fault of the record, as with a fenced transaction."""


class Deferral(Protocol):
    """A step that holds records whose results are not in yet."""

    @property
    def name(self) -> str: ...

    @property
    def pending(self) -> int: ...

    def poll(self) -> None:
        """Forwards the results that are in."""

    def drain(self) -> None:
        """Waits for all the results, and forwards them."""

    def clear(self) -> None:
        """Forgets its records."""


Event: TypeAlias = Literal["start", "before_record", "after_record", "idle", "wall_clock", "flush", "close"]


class Hook(NamedTuple):
    order: int
    call: Callable[..., Any]


class Holder(NamedTuple):
    """A step that holds results back until a time. Both functions go by sort times."""

    step: str
    order: int
    next_due: Callable[[], int]
    move_to: Callable[[int], None]
    """Moves its clock on, and lets go what is then due."""


class TaskContext:
    """It lasts from a task's start to its next rollback, as do the functions that are bound to it."""

    def __init__(
        self, task_id: tuple[int, int], stores: Mapping[str, LoggedStore], output: Output, marks: Mapping[str, int]
    ) -> None:
        self.in_hand = RecordInHand()
        self.clocks = Clocks(marks)
        self.failures = FailureState()
        self.lasting = Lasting()
        self.discards = False
        """Whether `on_error` may leave a record out."""
        self.task_id = task_id
        self.stores = stores
        self.output = output
        self.start_call: StartCall = start_on_event_loop
        self.epoch_stand_in = 0
        """What is written for timestamp 0, which librdkafka takes to mean "now"."""
        self.hooks: dict[Event, list[Hook]] = defaultdict(list)
        self.deferrals: list[Deferral] = []
        self.holders: list[Holder] = []
        self.ordered_outputs: dict[str, OrderedOutput] = {}
        """By topic."""
        self.traces = False
        """Whether what it writes to those says which replayed letter it comes of."""
        self.reentries: list[Reentry] = []
        self.on_late_letter: Callable[[str, LetterId], None] = lambda _step, _letter: None
        self.commit_requested = False
        self.drops = TaskDrops()
        self.sent: list[tuple[str, str | None, list[int]]] = []
        """Each cell of `counter`, after its topic and its step."""
        self.turn = Turn()
        self.folded = FoldedUpdates(self.turn)
        self.pieces = Pieces(self)
        self._shared: dict[Hashable, Any] = {}

    @property
    def pending(self) -> int:
        return sum(deferral.pending for deferral in self.deferrals)

    def letter_in_hand(self) -> LetterId | None:
        """The replayed dead letter that results now come of. What it merely makes due is not its own."""
        in_hand, release = self.in_hand, self.failures.release
        if release is not None and release.is_by_time:
            return None
        if in_hand.letter is not None or in_hand.message is None or in_hand.topic not in in_hand.repartitions:
            return in_hand.letter
        return letter_behind(in_hand.message)

    def drain(self, steps: Collection[str] | None = None) -> None:
        """Waits for every deferred result, or for those of some steps. One step's results may be another's input."""
        deferrals = self.deferrals if steps is None else [each for each in self.deferrals if each.name in steps]
        while any(deferral.pending for deferral in deferrals):
            for deferral in deferrals:
                deferral.drain()

    @property
    def has_time_hooks(self) -> bool:
        """Whether any runs around each record."""
        return bool(self.hooks["before_record"] or self.hooks["after_record"])

    def notify(self, event: Event, *arguments: int) -> None:
        for hook in self.hooks[event]:
            hook.call(*arguments)

    def once(self, identity: Hashable, make: Callable[[], T]) -> T:
        """One object for all who ask under one identity."""
        if identity not in self._shared:
            self._shared[identity] = make()
        made: T = self._shared[identity]
        return made

    def counter(self, topic: str, step: str | None = None) -> list[int]:
        """A cell in which to count the records sent to a topic."""
        cell = [0]
        self.sent.append((topic, step, cell))
        return cell
