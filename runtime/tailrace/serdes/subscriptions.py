"""What the two halves of a foreign-key join send each other, in Java's bytes."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import Final, NamedTuple

import mmh3

from tailrace.errors import SerdeError

_NO_HASH: Final = 0x80
_EMPTY_VALUE: Final = 0x40
"""Our own flag. Java cannot tell a row whose value has no bytes from a missing one."""
_HASH: Final = struct.Struct(">qq")
_PARTITION: Final = struct.Struct(">i")
_SEED: Final = 104729
_FOREIGN: Final = "only the application itself may write to this topic"
_CUT_SHORT: Final = f"this message of a foreign-key join is cut short: {_FOREIGN}"


def fingerprint(value: bytes) -> bytes:
    return _HASH.pack(*mmh3.hash64(value, _SEED))


class Instruction(IntEnum):
    UNSUBSCRIBE = 0
    UNSUBSCRIBE_AND_RETRACT = 1
    ANSWER_ALWAYS = 2
    ANSWER_IF_FOUND = 3


class Subscription(NamedTuple):
    """From a left row, to the task that has its foreign key."""

    instruction: Instruction
    fingerprint: bytes | None
    """Of the left row's value, or `None` if it was deleted."""
    key: bytes
    partition: int | None
    """The left row's. Java before 3.3 did not send it."""


class Answer(NamedTuple):
    """The right row, for the left row that had this fingerprint when it subscribed."""

    fingerprint: bytes | None
    value: bytes | None
    partition: int | None = None
    """Where to send it. It is not written."""


class SubscriptionSerde:
    format = "foreign-key subscriptions"

    def serialize(self, subscription: Subscription) -> bytes:
        instruction, hashed, key, partition = subscription
        version, tail = (0, b"") if partition is None else (1, _PARTITION.pack(partition))
        return bytes((version | (_NO_HASH if hashed is None else 0), instruction)) + (hashed or b"") + key + tail

    def deserialize(self, data: bytes) -> Subscription:
        if len(data) < 2 or data[0] & ~_NO_HASH > 1 or data[1] > max(Instruction):
            raise SerdeError(f"this is not a subscription of a foreign-key join: {_FOREIGN}")
        hashed, rest = _split(data[0], data[2:])
        if data[0] & 1 == 0:
            return Subscription(Instruction(data[1]), hashed, rest, None)
        if len(rest) < _PARTITION.size:
            raise SerdeError(_CUT_SHORT)
        key, tail = rest[: -_PARTITION.size], rest[-_PARTITION.size :]
        return Subscription(Instruction(data[1]), hashed, key, _PARTITION.unpack(tail)[0])


class AnswerSerde:
    format = "foreign-key answers"

    def serialize(self, answer: Answer) -> bytes:
        flags = (_NO_HASH if answer.fingerprint is None else 0) | (_EMPTY_VALUE if answer.value == b"" else 0)
        return bytes((flags,)) + (answer.fingerprint or b"") + (answer.value or b"")

    def deserialize(self, data: bytes) -> Answer:
        if data == b"" or data[0] & ~(_NO_HASH | _EMPTY_VALUE):
            raise SerdeError(f"this is not an answer of a foreign-key join: {_FOREIGN}")
        hashed, value = _split(data[0], data[1:])
        return Answer(hashed, value if value != b"" or data[0] & _EMPTY_VALUE else None)


def _split(flags: int, data: bytes) -> tuple[bytes | None, bytes]:
    if flags & _NO_HASH:
        return None, data
    if len(data) < _HASH.size:
        raise SerdeError(_CUT_SHORT)
    return data[: _HASH.size], data[_HASH.size :]
