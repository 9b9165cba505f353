"""The errors that Tailrace raises on purpose. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Mapping
from typing import Final

import msgspec

MALFORMED: Final = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
"""All that msgspec raises for bytes that are not the document that they should be."""


class TailraceError(Exception):
    """Base of every error whose message is written for the user, and so needs no traceback."""


class ConfigError(TailraceError, ValueError):
    """A property, flag or manifest field is unknown or has a bad value."""


class TopologyError(TailraceError, ValueError):
    """A topology is built wrongly, or does not fit its topics."""


class SerdeError(TailraceError, ValueError):
    """A key or value cannot be turned into bytes, or back."""


class GlobalRowError(SerdeError):
    """A row of a global store cannot be decoded. The record that it came from is at fault, not one that reads it."""

    def __init__(self, message: str, topic: str = "", time: str = "") -> None:
        super().__init__(message)
        self.topic, self.time = topic, time


class StateError(TailraceError):
    """A store cannot be opened, read or trusted."""


class NotLocalError(StateError):
    """A read needs partitions of a store that other instances run.

    `owners` gives each one's `application.server`, or None if that is unknown. A key's likeliest partition comes first.
    """

    def __init__(self, message: str, owners: Mapping[int, str | None] | None = None) -> None:
        super().__init__(message)
        self.owners = dict(owners or {})


class ProcessingError(TailraceError):
    """A record could not be processed. `__cause__` is what was raised."""


class UnavailableError(TailraceError):
    """A service that a serde or step depends on is down. The record is not to blame, so it is tried again."""
