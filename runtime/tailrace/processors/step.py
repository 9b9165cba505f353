"""One node within one task: all that an operator may use when it is bound."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Protocol

from tailrace.errors import TopologyError
from tailrace.processors.clocks import Clock
from tailrace.processors.code import Code, Line, Names
from tailrace.processors.context import Event, Forward, Holder, Hook, TaskContext
from tailrace.processors.copying import private_copy, row_reader
from tailrace.processors.drops import StepDrops
from tailrace.processors.failure_state import TimedRelease
from tailrace.processors.key_checks import KeyCheck
from tailrace.processors.pieces import Job
from tailrace.processors.reentry import Reentry
from tailrace.records import Headers
from tailrace.serdes.base import Serde
from tailrace.serdes.codec import Codec
from tailrace.state.cache import Row
from tailrace.state.logged import LoggedStore
from tailrace.times import NEVER


@dataclass(frozen=True)
class Traits:
    """What the rest of the topology allows a step, or asks of it."""

    folds: bool = False
    """It may delay its updates until the commit, and then give only each key's last."""
    uses_value: bool = True
    """It, or a later step, may look at the value that it is given, and so may change it."""
    lends_key: bool = True
    """Whether a later step may give the key to a user's function."""
    lends_value: bool = True
    """A later step may do that with the value that it forwards."""
    borrows_value: bool = True
    """The value that it is given may be an object that the user's program still holds."""
    keeps_null_keys: bool = False
    """It writes a repartition topic before a step that wants records with no key."""
    feeds_weights: bool = False
    """It writes the repartition topic of a count, which takes each record for as many as its header says."""
    gives_old: bool = True
    """Some child reads the old values of its table."""
    updates_fail_alone: bool = False
    """If it is an aggregation, `on_error` may leave out one of its updates while the total keeps the record."""
    needs_time: bool = False
    """A record with no timestamp must fail before it gets here."""
    carries_time: bool = False
    """It defers, and the state is after it, so stream time moves as its results come in."""
    lead_ms: int = 0
    """How far the time of its task's inputs can be ahead of its own, because earlier steps hold records back."""


class Naming(Protocol):
    """The application's names for things."""

    def internal_topic(self, name: str) -> str: ...

    def codec(self, serde: Serde[Any], topic: str, *, is_key: bool, place: str) -> Codec: ...

    def placer(self, topic: str) -> Callable[[Any, int], int] | None:
        """From a key and the count to a partition of a repartition topic, unless the producer would choose the same."""

    def key_check(self, step: str) -> KeyCheck | None: ...


class Wiring(Protocol):
    def forward(self, step: Step, child: str | None) -> Forward: ...

    def inline_children(self, step: Step, code: Code, record: Names) -> None: ...

    def followers(self, step: Step) -> Collection[str]: ...

    def may_stop(self, step: Step) -> bool: ...


@dataclass(eq=False)
class Step:
    name: str
    order: int
    """Its place in the topology, in which parents come first."""
    origin: tuple[str, int] | None
    """The user's file and line that declared it."""
    children: tuple[str, ...]
    traits: Traits
    context: TaskContext
    application: Naming
    wiring: Wiring
    prepared: Any = None
    seconds: float = 0.0
    samples: int = 0

    def forward(self, child: str | None = None) -> Forward:
        """The function that passes a record to all the children, or to one."""
        return self.wiring.forward(self, child)

    def inline_children(self, code: Code, record: Names) -> None:
        """`forward`, written into a loop of the step's own."""
        self.wiring.inline_children(self, code, record)

    def store(self, name: str) -> LoggedStore:
        try:
            return self.context.stores[name]
        except KeyError:
            raise TopologyError(f"step {self.name} is not connected to a store named {name!r}") from None

    def clock(self, name: str) -> Clock:
        """Steps that ask for one name share a clock. The name is stored, so derive it from a store's."""
        return self.context.clocks.named(name)

    @property
    def drops(self) -> StepDrops:
        return self.context.drops.by_step[self.name]

    def drop(self, reason: str) -> None:
        self.context.drops.add(self.name, reason)

    def drop_late(self, behind_ms: int) -> None:
        """A step that calls this also adds each record that it judges to `drops.records`."""
        self._note_late(behind_ms, "late")

    def note_partly_late(self, behind_ms: int) -> None:
        """For a record that is in some results, but came too late for others."""
        self._note_late(behind_ms, "partly_late")

    def _note_late(self, behind_ms: int, reason: str) -> None:
        self.drops.add_late(behind_ms, reason)
        if (letter := self.context.letter_in_hand()) is not None:
            self.context.on_late_letter(self.name, letter)

    def at_start(self, callback: Callable[[], None]) -> None:
        self._hook("start", callback)

    def before_record(self, name: str, callback: Callable[[], None]) -> None:
        """Stream time has already moved on to the record's. Also called when it moves with no record."""
        self._time_hook("before_record", name, callback)

    def after_record(self, name: str, callback: Callable[[], object]) -> None:
        self._time_hook("after_record", name, callback)

    def when_idle(self, name: str, callback: Callable[[int], None]) -> None:
        """With `idle=`, time has moved on by the given milliseconds with no record."""
        self._time_hook("idle", name, callback)

    def holds_results(self, next_due: Callable[[], int], move_to: Callable[[int], None]) -> None:
        """For the readers of an ordered topic, who wait for them. Both functions go by the step's own clock."""
        lead, move = self.traits.lead_ms, self.own(move_to)
        holder = Holder(self.name, self.order, lambda: min(next_due() + lead, NEVER), lambda time: move(time - lead))
        self.context.holders.append(holder)

    def on_wall_clock(self, callback: Callable[[], int]) -> None:
        """The callback does what real time has made due, and says when, on the monotonic clock, there will be more."""
        self._hook("wall_clock", callback)

    def at_flush(self, callback: Callable[[], None]) -> None:
        self._hook("flush", callback)

    def at_close(self, callback: Callable[[], None]) -> None:
        self._hook("close", callback)

    def own(self, callback: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a function in fused code, so that its time and its failures are put down to this step."""
        code = Code(self, "*arguments")
        code.line(f"return {code.constant('callback', callback)}(*arguments)")
        return code.build()

    def _hook(self, event: Event, callback: Callable[..., Any]) -> None:
        self._add_hook(event, self.own(callback))

    def _time_hook(self, event: Event, name: str, callback: Callable[..., Any]) -> None:
        """While a release is cut short, it waits its turn as a job. The name is stored, so derive it from a store's."""
        code, pieces = Code(self, "*arguments"), self.context.pieces
        job = Job(pieces, f"{event} {name}", lambda: hook(pieces.elapsed) if event == "idle" else hook())
        with code.block(f"if {code.constant('cut', pieces.cut)}"):
            code.line(f"return {code.constant('owe', partial(pieces.owe_hook, job))}(*arguments)")
        code.line(f"{code.constant('callback', callback)}(*arguments)")
        hook: Callable[..., Any] = code.build()
        self._add_hook(event, hook)

    def _add_hook(self, event: Event, call: Callable[..., Any]) -> None:
        insort(self.context.hooks[event], Hook(self.order, call), key=lambda hook: hook.order)

    def finish_owed(self, code: Code, steps: Collection[str]) -> Line:
        """Writes the code that lets out, in one go, what those steps have been cut short of. Gives its last line."""
        pieces = self.context.pieces
        with code.block(f"if {code.constant('cut', pieces.cut)}"):
            return code.line(f"{code.constant('finish', pieces.finish_before)}({sorted(steps)!r})")

    def job(self, name: str | None, function: Callable[[], object]) -> Job:
        """Makes a release one that can go out in pieces. The name is stored, so derive it from a store's."""
        followers, may_stop = self.wiring.followers(self), self.wiring.may_stop(self)
        return Job(self.context.pieces, name, self.own(function), self.name, followers, may_stop=may_stop)

    def lender(self, values: Codec) -> Callable[[Row], Any]:
        """As `row_reader`, for a value that is forwarded. It makes no copy if no later step could change it."""
        return row_reader(values) if self.traits.lends_value else attrgetter("value")

    def releaser(self, kind: str) -> Forward:
        """A table's `forward`, as an `attempt`: for closed windows, held updates and expired rows."""
        forward, attempt = self.forward(), self.attempt

        def release(key: Any, new: Any, old: Any, timestamp: int, due: int, headers: Headers | None = None) -> None:
            attempt(kind, key, new, timestamp, forward, key, new, old, timestamp, due=due, headers=headers)

        return release

    def reenters(
        self, kind: str, store: LoggedStore, values: Codec | None, give: Forward, *, is_windowed: bool = False
    ) -> None:
        """Lets a replay give a result of that kind again. `give` takes what `attempt` was told of it."""
        schema = store.schema
        self.context.reentries.append(Reentry(self.name, kind, schema.name, schema.keys, values, give, is_windowed))

    def attempt(
        self,
        kind: str,
        key: Any,
        value: Any,
        timestamp: int,
        action: Callable[..., object],
        *arguments: Any,
        due: int = NEVER,
        headers: Headers | None = None,
        twin: Hashable = None,
    ) -> None:
        """Runs something that time has released, which `on_error` can then skip by itself.

        It has its own headers or none, and never those of the record that moved time on, which may be anybody's.
        Its place in an ordered topic is where it became `due`, by the step's clock, however late that was noticed.
        """
        in_hand = self.context.in_hand
        outer = in_hand.headers, in_hand.sort_time
        in_hand.headers, in_hand.sort_time = headers, min(in_hand.sort_time, due + self.traits.lead_ms)
        self.context.turn.releasing_step = self.name
        release = TimedRelease(self.name, kind, private_copy(key), private_copy(value), timestamp, twin, headers)
        self.context.failures.attempt(release, action, arguments)
        in_hand.headers, in_hand.sort_time = outer
