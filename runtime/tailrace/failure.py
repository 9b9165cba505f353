"""A record that could not be processed, and what may be done about it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tailrace.errors import GlobalRowError, ProcessingError, SerdeError, StateError, TailraceError, UnavailableError
from tailrace.records import Headers


@dataclass(frozen=True)
class Failure:
    """What an `on_error` function is given. The key and the value are the input record's bytes.

    `topic` and `offset` are `None` where no record was at hand, as in a wall-clock punctuation.
    """

    error: Exception
    stage: str
    """`deserialization`, `processing` or `production`."""
    step: str | None
    file: str | None
    line: int | None
    topic: str | None
    partition: int
    offset: int | None
    key: bytes | None = field(default=None, repr=False)
    value: bytes | None = field(default=None, repr=False)
    timestamp: int | None = None
    headers: Headers = field(default=(), repr=False)

    def __str__(self) -> str:
        """Includes the error's text, which may quote the record."""
        step = "the task" if self.step is None else f"step {self.step}"
        place = "" if self.file is None else f" ({self.file}:{self.line})"
        record = ""
        if self.offset is not None and not isinstance(self.error, GlobalRowError):
            record = f" on topic {self.topic}, partition {self.partition}, offset {self.offset}"
        kind = "" if isinstance(self.error, TailraceError) else f"{type(self.error).__name__}: "
        return f"{step}{place} failed{record}: {kind}{self.error}{_advice(self.error)}"

    def as_error(self) -> TailraceError:
        """An error to raise that tells the whole story, and is of the cause's kind if that is one of ours."""
        kinds = (SerdeError, StateError, UnavailableError)
        error = next((kind for kind in kinds if isinstance(self.error, kind)), ProcessingError)(str(self))
        error.__cause__ = self.error
        return error


def _advice(error: Exception) -> str:
    """Untyped JSON gives everything back as plain dicts, and that shows only where a later step trips over one."""
    if isinstance(error, AttributeError) and type(error.obj) is dict:
        return (
            ". A value that was read from a topic or a store, or has been repartitioned, is a dict unless its class is "
            "stated: pass value= to the step that makes or reads it"
        )
    return ""


Response: TypeAlias = Literal["fail", "skip", "dead_letter"]
OnError: TypeAlias = Response | Callable[[Failure], Response]
