"""Catches a function that changes what it was given. In production that would go unseen, and corrupt other steps."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from tailrace.errors import MutationError
from tailrace.serdes.codec import IMMUTABLE, defines_equality

_UNCHECKABLE = object()


def forbid_mutation(function: Callable[..., Any], may_change: int | None) -> Callable[..., Any]:
    def checked(*arguments: Any) -> Any:
        total = None if may_change is None else arguments[may_change]
        watched = [
            (given, _snapshot(given)) for given in arguments if type(given) not in IMMUTABLE and given is not total
        ]
        result = function(*arguments)
        check = partial(_check_unchanged, function, watched)
        check()
        return _check_after(result, check) if inspect.isawaitable(result) else result

    return checked


async def _check_after(pending: Awaitable[Any], check: Callable[[], None]) -> Any:
    try:
        return await pending
    finally:  # an attempt that fails is tried again, with the same value
        check()


def _check_unchanged(function: Callable[..., Any], watched: list[tuple[Any, Any]]) -> None:
    for given, before in watched:
        if before is not _UNCHECKABLE and _snapshot(given) != before:
            code = getattr(inspect.unwrap(function), "__code__", None)
            place = "" if code is None else f" at {code.co_filename}:{code.co_firstlineno}"
            raise MutationError(
                f"the function{place} changed the {type(given).__name__} that it was given, which other steps "
                "may hold too: return a changed copy. Only an aggregator may change its total"
            )


def _snapshot(given: Any) -> Any:
    """A copy that compares equal to another of the same object, for objects with no `__eq__` too."""
    subject = vars(given) if not defines_equality(given) and hasattr(given, "__dict__") else given
    try:
        snapshot = copy.deepcopy(subject)
        return snapshot if snapshot == subject else _UNCHECKABLE
    except Exception:  # such as an array, whose comparison is no bool, or an object that holds a lock
        return _UNCHECKABLE
