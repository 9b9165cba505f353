"""The keyword arguments that many steps share."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import Literal, TypedDict

from tailrace.errors import TopologyError
from tailrace.topology.arguments import Medium


class StepOptions(TypedDict, total=False):
    """`key` and `value` are the serdes, or the types, of the step's result."""

    name: str | None
    key: object
    value: object


class StoreOptions(StepOptions, total=False):
    """`name` also names the store, its changelog and its repartition topic."""

    store: Medium
    cache: bool
    changelog: bool


class TableOptions(StoreOptions, total=False):
    ttl: timedelta | None


class VersionedOptions(TableOptions, total=False):
    versioned: timedelta | None
    """How much history to keep, so that a stream's records find the rows as they were at their own times."""


class WindowOptions(StoreOptions, total=False):
    retention: timedelta | None
    emit: Literal["update", "close"]


def check_options(given: Mapping[str, object], allowed: type) -> None:
    """Python checks no `**` argument against its annotation, and a misspelt option must not pass in silence."""
    known = list(allowed.__annotations__)
    for option in given:
        if option not in known:
            near = get_close_matches(option, known, n=1)
            advice = f"did you mean {near[0]}=?" if near else f"it takes {', '.join(f'{name}=' for name in known)}"
            raise TopologyError(f"this step has no option {option}=; {advice}")
