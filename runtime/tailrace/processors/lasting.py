"""What a task's steps keep across an abort. Everything else of theirs is made anew.

Whatever is kept here must not change a result: it either saves work that a replay would only repeat, or follows the
task's commits and rollbacks by itself.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeAlias, TypeVar

T = TypeVar("T")

Position: TypeAlias = Callable[[str], int | None]
"""The next offset to process in one of the task's topics."""


class Transactional(Protocol):
    def commit(self, position: Position) -> None: ...

    def roll_back(self) -> None:
        """Called before the steps are closed."""

    def close(self) -> None:
        """The task is stopping. This too is called before the steps are closed."""


class Lasting:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Any] = {}
        self._followers: list[Transactional] = []

    def once(self, identity: Hashable, make: Callable[[], T]) -> T:
        """One object for all who ask under one identity, for as long as the task runs."""
        if identity not in self._kept:
            self._kept[identity] = make()
        made: T = self._kept[identity]
        return made

    def follow(self, follower: Transactional) -> None:
        self._followers.append(follower)

    def commit(self, position: Position) -> None:
        for follower in self._followers:
            follower.commit(position)

    def roll_back(self) -> None:
        for follower in self._followers:
            follower.roll_back()

    def close(self) -> None:
        for follower in self._followers:
            follower.close()
