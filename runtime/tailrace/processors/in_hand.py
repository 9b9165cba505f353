"""The record that a task is working on. Its key, value and timestamp are passed as arguments; the rest is here."""

from __future__ import annotations

from typing import Any, Final, Protocol

from tailrace.letters import LetterId
from tailrace.processors.own_headers import KEY, ORDER
from tailrace.records import Headers
from tailrace.times import UNKNOWN

NO_ORIGINAL: Final = (None, None, True)


class Message(Protocol):
    """A record as the consumer gives it."""

    def key(self) -> Any: ...
    def value(self) -> Any: ...
    def offset(self) -> Any: ...
    def timestamp(self) -> tuple[int, int]: ...
    def headers(self) -> Any: ...


class RecordInHand:
    __slots__ = (
        "carries_originals",
        "headers",
        "letter",
        "message",
        "original",
        "own_headers",
        "released_by",
        "repartitions",
        "sort_time",
        "topic",
    )

    def __init__(self) -> None:
        self.message: Message | None = None
        """The input that is being processed. There is none in a flush, or when the wall clock makes something due."""
        self.topic: str | None = None
        """Where the latest message was read."""
        self.headers: Headers | None = None
        """What a sink would write now. A step that changes them for its children puts them back afterwards."""
        self.original: tuple[Any, bytes | None, bool] = NO_ORIGINAL
        """A value of untyped JSON, the bytes that it was read from, and whether a function may have changed it."""
        self.carries_originals = False
        """Whether the steps keep `original` up to date, which they do only if an input may be untyped JSON."""
        self.own_headers: dict[str, str] = {}
        """By input topic, the header that Tailrace itself writes there, if it writes one."""
        self.repartitions: set[str] = set()
        """The inputs that are repartition topics."""
        self.sort_time = UNKNOWN
        """Where its results belong in an ordered topic. Only a task that writes one keeps it."""
        self.letter: LetterId | None = None
        """The dead letter that the task itself is replaying."""
        self.released_by: tuple[str, int] | None = None
        """While the rest of a release goes out, the topic and offset of the record that began it."""

    @property
    def place(self) -> tuple[str, int] | None:
        """The topic and offset of the record that results now come of, if they come of one."""
        message, topic = self.message, self.topic  # read once, since another thread may be asking
        return self.released_by if message is None or topic is None else (topic, message.offset())

    def as_sent(self, message: Message, topic: str | None) -> tuple[bytes | None, Headers]:
        """A message's key and headers as the user's steps sent them, which is how a failure shows them."""
        key, headers = message.key(), self._unsorted(message, topic)
        if (own := self.own_header(message, topic)) is not None:
            return own[1] if own[0] == KEY else key, headers[:-1]
        return key, headers

    def own_header(self, message: Message, topic: str | None) -> tuple[str, bytes | None] | None:
        """The header that a step of ours has sent along for the step behind the repartition, if the message has it."""
        headers = self._unsorted(message, topic)
        return headers[-1] if headers and headers[-1][0] == self.own_headers.get(topic or "") else None

    def _unsorted(self, message: Message, topic: str | None) -> Headers:
        headers: Headers = message.headers() or ()
        return headers[:-1] if headers and headers[-1][0] == ORDER and topic in self.repartitions else headers

    def put_down(self) -> None:
        self.message = self.headers = None
        self.sort_time = UNKNOWN
