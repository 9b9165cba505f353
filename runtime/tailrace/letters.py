"""The format of a dead letter: the record's key, value and headers, then Java's six headers, then ours."""

from __future__ import annotations

import re
import traceback
from dataclasses import dataclass
from typing import Final, Literal, NamedTuple

import msgspec

from tailrace.errors import MALFORMED
from tailrace.failure import Failure
from tailrace.logs import redact
from tailrace.ports import Message
from tailrace.records import Headers

PREFIX: Final = "__streams.errors."
_OURS = "tailrace."
_LONGEST_HEADER = 8192
# Release 0.1.0 names no kind. But only an input record's error was caught by its task, where the traceback begins.
_CAUGHT_BY_A_TASK = re.compile(r'\(most recent call last\):\n[ |]*File "[^"\n]*tailrace/engine/tasks/')


class LetterId(NamedTuple):
    """A letter's place in the dead letter topic."""

    partition: int
    offset: int

    def __str__(self) -> str:
        return f"{self.partition}@{self.offset}"


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """A result of a store's step, in that store's serdes. The letter itself shows it as JSON, which loses types."""

    store: str
    key: bytes
    window: tuple[int, int] | None = None
    value: bytes | None = None
    is_letters_value: bool = False
    """Whether `value` is left out because the letter's own has the same bytes."""
    digest: str | None = None
    """For an aggregation's update, in place of the value, which is replayed only if the store still has it."""


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a replay needs beside the letter's key, value and headers."""

    kind: str = "record"
    timestamp: tuple[int, int] | None = None
    """Its type and its time, as they were. The letter's own may have been set by the broker."""
    own_header: tuple[str, bytes | None] | None = None
    """The last header that the record had in its repartition topic, if Tailrace put it there."""
    own_key: bytes | None = None
    """The key that it had there, if that was not its own."""
    stored: Stored | None = None
    headers: tuple[tuple[str, bytes | None], ...] = ()
    """Those that a result had. Its letter does not show them."""
    history: str | None = None
    """The plan's, when it failed."""
    placement: str = ""
    """How the keys of its repartition topic were placed, if not as Java's are."""
    replay_of: LetterId | None = None
    outcome: Literal["late", "superseded"] | None = None
    """Set if this is no failure, but a receipt that says why the letter `replay_of` did not have its whole effect."""


@dataclass(frozen=True, slots=True)
class Letter:
    """What a header does not say is None, as with the letters of Kafka Streams and of release 0.1.0."""

    id: LetterId
    key: bytes | None
    value: bytes | None
    timestamp: tuple[int, int]
    headers: Headers
    """The record's own."""
    exception: str
    message: str
    topic: str | None
    partition: int | None
    offset: int | None
    app: str | None
    step: str | None
    stage: str | None
    file: str | None
    line: int | None
    failed_at: int | None
    origin: Origin

    @classmethod
    def of(cls, message: Message) -> Letter | None:
        """None if the record is no dead letter."""
        headers = message.headers() or ()
        starts = [index for index, (name, _) in enumerate(headers) if name == f"{PREFIX}exception"]
        if not starts:
            return None
        about = {
            name.removeprefix(PREFIX).removeprefix(_OURS): value.decode(errors="replace")
            for name, value in headers[starts[-1] :]
            if name.startswith(PREFIX) and value is not None
        }
        origin = _origin_in(about)
        return cls(
            LetterId(message.partition(), message.offset()),
            message.key(),
            message.value(),
            origin.timestamp or message.timestamp(),
            without_error_headers(headers),
            about.get("exception", ""),
            about.get("message", ""),
            about.get("topic"),
            _number(about.get("partition")),
            _number(about.get("offset")),
            about.get("app"),
            about.get("step"),
            about.get("stage"),
            about.get("file"),
            _number(about.get("line")),
            _number(about.get("time")),
            origin,
        )

    @property
    def kind(self) -> str:
        return self.origin.kind

    @property
    def key_as_read(self) -> bytes | None:
        """As its task was given it, which in a repartition topic may not be the record's own."""
        return self.key if self.origin.own_key is None else self.origin.own_key

    @property
    def headers_as_read(self) -> Headers | None:
        own = self.origin.own_header
        return [*self.headers, *([] if own is None else [own])] or None

    @property
    def cause(self) -> str:
        place = "" if self.file is None else f" at {self.file}:{self.line}"
        step = "" if self.step is None else f" in step {self.step}"
        return f"{self.exception}{place}{step}: {self.message}"


def letter_headers(failure: Failure, origin: Origin, app: str, now_ms: int) -> Headers:
    """The error's text is redacted before it is cut short, since half of a credential would not be recognised."""
    error = failure.error
    kind = type(error)
    about = {
        "exception": kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}",
        "message": redact(str(error)),
        "stacktrace": redact("".join(traceback.format_exception(error)))[-_LONGEST_HEADER:],
        "topic": failure.topic,
        "partition": failure.partition,
        "offset": failure.offset,
        f"{_OURS}app": app,
        f"{_OURS}step": failure.step,
        f"{_OURS}stage": failure.stage,
        f"{_OURS}kind": origin.kind,
        f"{_OURS}file": failure.file,
        f"{_OURS}line": failure.line,
        f"{_OURS}time": now_ms,
    }
    added = [
        (f"{PREFIX}{name}", None if text is None else str(text)[:_LONGEST_HEADER].encode(errors="replace"))
        for name, text in about.items()
    ]
    return [*without_error_headers(failure.headers), *added, (f"{PREFIX}{_OURS}origin", msgspec.json.encode(origin))]


def without_error_headers(headers: Headers) -> Headers:
    return [header for header in headers if not header[0].startswith(PREFIX)]


def _origin_in(about: dict[str, str]) -> Origin:
    if "origin" not in about:
        return Origin("record" if _CAUGHT_BY_A_TASK.search(about.get("stacktrace", "")) else "unknown")
    try:
        return msgspec.json.decode(about["origin"], type=Origin)
    except MALFORMED:
        return Origin("unknown")


def _number(text: str | None) -> int | None:
    try:
        return None if text is None else int(text)
    except ValueError:
        return None
