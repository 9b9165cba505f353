"""Foreign-key joins.

A left row *subscribes* to its foreign key, in the task that has that key. That task *answers* with the right row, at
once and again whenever it changes. Answers from different tasks race, so each carries a fingerprint of the left value
that asked, and one that no longer fits the left row gives no result.

Java stops there, and an inner join can then keep a dead row: if the answer that retracts it is outdated, the
subscription that followed may be one that is answered only on a match. So here an outdated retraction asks again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tailrace.errors import ProcessingError
from tailrace.processors.context import Forward
from tailrace.processors.holding import as_held
from tailrace.processors.lookups import NO_ROW, Lookup
from tailrace.processors.operator import Operator
from tailrace.processors.originals import row_offerer
from tailrace.processors.sink import Sink
from tailrace.processors.step import Step
from tailrace.processors.tables import SUPERSEDED
from tailrace.serdes.base import Serde
from tailrace.serdes.codec import Codec
from tailrace.serdes.losses import is_plain
from tailrace.serdes.originals import as_it_came, untyped_json
from tailrace.serdes.subscriptions import Answer, Instruction, Subscription, SubscriptionSerde, fingerprint
from tailrace.state.cache import Row
from tailrace.state.held import Held
from tailrace.state.keys import ROWS, TIME_BYTES, after_prefix
from tailrace.state.subscriptions import OWED_RANGE, OWED_VALUE, SubscriptionLayout
from tailrace.times import NEVER

_SUBSCRIPTIONS = SubscriptionSerde()
_UNSTEADY = (
    "the left table gives different bytes for one row each time, so no answer would ever fit it: "
    "give its last step a name=, which stores them"
)


@dataclass(frozen=True)
class Side:
    table: Lookup
    key: Serde[Any]
    value: Serde[Any]
    topic: str
    """The internal topic that carries its bytes to the other side."""

    def codecs(self, step: Step) -> tuple[Codec, Codec]:
        application, place = step.application, f"of a table in foreign-key join {step.name}"
        topic = application.internal_topic(self.topic)
        # Subjects of their own, as in Java, since these are not the topic's own keys and values.
        return (
            application.codec(self.key, f"{topic}-pk", is_key=True, place=place),
            application.codec(self.value, f"{topic}-vh", is_key=False, place=place),
        )


@dataclass(frozen=True)
class ForeignKeyJoin:
    left: Side
    right: Side
    on: Callable[[Any, Any], Any]
    joiner: Callable[[Any, Any], Any]
    keeps_left: bool
    store: str
    """The subscriptions, by foreign key and then by primary key."""


def _answer_bytes(value: Any, original: bytes | None, values: Codec) -> bytes | None:
    """A right row reaches the joiner through a topic, and a table with no store has not yet been checked for that."""
    data = values.encode(value)
    if values.loose and not is_plain(value):
        values.check_types(value, values.decode(data), "the last step of the right table")
    is_untyped = untyped_json(values.serde) is not None
    return as_it_came(data, original) if is_untyped and data is not None and original is not None else data


def _fingerprint(value: Any, row: Row, values: Codec) -> bytes | None:
    """Of the stored bytes if there are any: unlike a fresh encoding, those cannot differ between processes."""
    if value is None:
        return None
    if row.data is not None:
        return fingerprint(row.data)
    data = values.encode_present(value)
    if data != values.encode_present(value):
        raise ProcessingError(_UNSTEADY)
    return fingerprint(data)


@dataclass
class Subscribe(Operator):
    """Takes the left table's updates, and gives subscriptions by foreign key."""

    join: ForeignKeyJoin

    takes_changes = True

    def bind(self, step: Step) -> Forward:
        join, forward, partition = self.join, step.forward(), step.context.task_id[1]
        on, read, (keys, values) = join.on, join.left.table.bind(step), join.left.codecs(step)
        topic = step.application.internal_topic(join.left.topic)
        encode = step.application.codec(join.right.key, topic, is_key=True, place="that on= gives").encode

        def update(key: Any, new: Any, old: Any, timestamp: int) -> None:
            if old is SUPERSEDED:
                step.drop("out_of_order")
                return
            if new is None and old is None:
                return
            # Before `on`, which may change the row.
            hashed, encoded = _fingerprint(new, read(key, NEVER), values), keys.encode_present(key)
            target, former = (None if row is None else on(key, row) for row in (new, old))
            moved = former is not None and encode(former) != encode(target)

            def send(foreign_key: Any, instruction: Instruction) -> None:
                forward(foreign_key, Subscription(instruction, hashed, encoded, partition), timestamp)

            if target is not None or join.keeps_left:
                if moved:
                    send(former, Instruction.UNSUBSCRIBE)
                send(target, Instruction.ANSWER_ALWAYS if moved or join.keeps_left else Instruction.ANSWER_IF_FOUND)
            elif moved:
                send(former, Instruction.UNSUBSCRIBE_AND_RETRACT)
            elif new is not None:
                step.drop("null_key")

        return update


@dataclass
class Register(Operator):
    """Takes subscriptions, keeps them, and answers each with the right row as it is now."""

    join: ForeignKeyJoin

    def bind(self, step: Step) -> Forward:
        store, forward = step.store(self.join.store), step.forward()
        read, (_, values) = self.join.right.table.bind(step), self.join.right.codecs(step)
        is_stored_untyped = self.join.right.table.offerer(step) is not None

        def register(foreign_key: Any, subscription: Subscription, timestamp: int) -> None:
            instruction, row = subscription.instruction, NO_ROW
            leaves = instruction in (Instruction.UNSUBSCRIBE, Instruction.UNSUBSCRIBE_AND_RETRACT)
            if foreign_key is not None:
                row_key = SubscriptionLayout.prefix(store.encode_key(foreign_key)) + subscription.key
                store.put(row_key, None if leaves else _SUBSCRIPTIONS.serialize(subscription), timestamp)
                if instruction is Instruction.UNSUBSCRIBE:
                    return
                row = read(foreign_key, NEVER)
                if row.value is None and not (leaves or self.join.keeps_left):
                    step.drops.unmatched += 1
            if row.value is not None or instruction is not Instruction.ANSWER_IF_FOUND:
                value = None if leaves else _answer_bytes(row.value, row.data if is_stored_untyped else None, values)
                answer = Answer(subscription.fingerprint, value, subscription.partition)
                forward(subscription.key, answer, max(timestamp, row.timestamp))

        return register


@dataclass
class Notify(Operator):
    """Takes the right table's updates, and answers every left row that has subscribed to that key."""

    join: ForeignKeyJoin

    takes_changes = releases = passes_original = True

    def bind(self, step: Step) -> Forward:
        return _FanOut(step, self.join).notify


class _FanOut:
    """If it is cut short, it keeps the update in the store, with the range of the subscriptions that are left."""

    def __init__(self, step: Step, join: ForeignKeyJoin) -> None:
        self._step, self._store, self._forward = step, step.store(join.store), step.forward()
        _, self._values = join.right.codecs(step)
        self._job = step.job(join.store, self._go_on)

    def notify(self, key: Any, new: Any, old: Any, timestamp: int) -> None:
        step, store = self._step, self._store
        read, original, _ = step.context.in_hand.original
        if old is SUPERSEDED:
            step.drop("out_of_order")
            return
        if step.context.pieces.cut:
            step.context.pieces.finish_before((step.name,))
        prefix = ROWS + SubscriptionLayout.prefix(store.encode_key(key))
        value = _answer_bytes(new, original if new is read else None, self._values)
        end = after_prefix(prefix)
        if (rest := self._answer(prefix, end, value, timestamp, self._forward)) is not None:
            owed = as_held(step.context, timestamp, rest)._replace(old=end)
            store.put(OWED_RANGE, owed.to_bytes(), timestamp)
            store.put(OWED_VALUE, value, timestamp)

    def _go_on(self) -> None:
        store = self._store
        if (row := store.get(OWED_RANGE)) is None:  # a store with no changelog has lost it
            return
        owed, stored = Held.from_bytes(row[TIME_BYTES:]), store.get(OWED_VALUE)
        assert owed.new is not None
        assert owed.old is not None

        def send(key: bytes, answer: Answer, timestamp: int) -> None:
            headers = owed.headers or None
            self._step.attempt("answer", key, None, timestamp, self._forward, key, answer, timestamp, headers=headers)

        rest = self._answer(owed.new, owed.old, None if stored is None else stored[TIME_BYTES:], owed.timestamp, send)
        store.put(OWED_RANGE, None if rest is None else owed._replace(new=rest).to_bytes(), owed.timestamp)
        if rest is None:
            store.put(OWED_VALUE, None, owed.timestamp)

    def _answer(self, start: bytes, end: bytes, value: bytes | None, timestamp: int, send: Forward) -> bytes | None:
        """Returns the local key to go on from, if it has had to stop."""
        for row_key, row in self._store.scan(start, end):
            if self._job.stops():
                return row_key
            subscription = _SUBSCRIPTIONS.deserialize(row[TIME_BYTES:])
            send(subscription.key, Answer(subscription.fingerprint, value, subscription.partition), timestamp)
        return None


@dataclass
class Resolve(Operator):
    """Takes answers, and joins those that are still current with their left rows."""

    join: ForeignKeyJoin
    subscriptions: Sink

    makes_value = passes_original = True

    def bind(self, step: Step) -> Forward:
        join, forward, subscribe = self.join, step.forward(), self.subscriptions.sender(step)
        on, joiner, read = join.on, join.joiner, join.left.table.bind(step)
        (keys, left_values), (_, right_values) = join.left.codecs(step), join.right.codecs(step)

        offer_left, offer_right = join.left.table.offerer(step), row_offerer(step.context.in_hand, [right_values])

        def ask_again(key: Any, encoded: bytes, row: Row, hashed: bytes | None, timestamp: int) -> None:
            target = None if row.value is None else on(key, read(key, NEVER).value)
            if target is None:
                forward(key, None, timestamp)
                return
            if hashed != _fingerprint(row.value, read(key, NEVER), left_values):
                raise ProcessingError(_UNSTEADY)
            subscription = Subscription(Instruction.ANSWER_ALWAYS, hashed, encoded, step.context.task_id[1])
            subscribe(target, subscription, max(timestamp, row.timestamp))

        def resolve(encoded: bytes, answer: Answer, timestamp: int) -> None:
            key = keys.decode(encoded)
            row = read(key, NEVER)
            hashed, retracts = _fingerprint(row.value, row, left_values), answer.value is None and not join.keeps_left
            if hashed != answer.fingerprint:
                if retracts:
                    ask_again(key, encoded, row, hashed, timestamp)
            elif retracts or row.value is None:
                forward(key, None, timestamp)
            else:
                joined = joiner(row.value, right := right_values.decode(answer.value))
                if joined is row.value and offer_left is not None:
                    offer_left(joined, row.data)
                elif joined is right and offer_right is not None:
                    offer_right(joined, answer.value)
                forward(key, joined, timestamp)

        return resolve


def answer_partition(_key: bytes, answer: Answer, _partitions: int) -> int | None:
    return answer.partition
