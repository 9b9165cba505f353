"""What all joins check of their two sides."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from tailrace.dsl.flow import Flow, same_builder
from tailrace.errors import TopologyError
from tailrace.serdes.base import NativeSerde, Serde
from tailrace.serdes.choice import UNSTATED
from tailrace.serdes.typed_json import JsonSerde

How: TypeAlias = Literal["join", "left_join", "outer_join"]
Joiner: TypeAlias = Callable[[Any, Any], Any]


def shared_key(*sides: Flow) -> Serde[Any]:
    """The key serde for all sides. One that is to be repartitioned takes another's, so that equal keys meet."""
    for side in sides:
        same_builder(sides[0].graph, side.graph)
    settled = [flow.key for flow in sides if not flow.needs_repartition]
    formats = key_formats(sides)
    if len(formats) > 1:
        raise TopologyError(
            f"the left keys are written as {formats[0]} and the right ones as {formats[1]}, so equal keys would be in "
            "different partitions. Send one side through .repartition(key=...) with the other's serde"
        )
    if any(side.needs_repartition for side in sides):
        for side in sides:
            check_reachable(side)
    return next((key for key in settled or [side.key for side in sides] if key is not UNSTATED), UNSTATED)


def key_formats(sides: Sequence[Flow]) -> list[str]:
    """The different formats by whose bytes these records were placed in their partitions."""
    settled = [flow for flow in sides if not flow.needs_repartition]
    stated = _formats([flow.key for flow in settled])
    return stated if len(stated) > 1 else _formats([flow.placed_by for flow in settled])


def check_reachable(side: Flow) -> None:
    """Raises unless a record that is sent by this side's key serde reaches the partition that has its key."""
    formats = _formats([side.placed_by, side.key])
    if len(formats) > 1 and not side.needs_repartition:
        raise TopologyError(
            f"one side's keys were placed as {formats[0]}, but a later key= writes them as {formats[1]}, so the other "
            "side would look in the wrong partitions. Remove that key=, or move it to a .repartition(key=...)"
        )


def _formats(keys: Sequence[Serde[Any]]) -> list[str]:
    formats = [key.format for key in keys if isinstance(key, NativeSerde)]
    if UNSTATED in keys and JsonSerde.format in formats:  # whatever default.key.serde is, it is not JSON
        formats.insert(keys.index(UNSTATED), "text")
    return list(dict.fromkeys(formats))


def refuse(what: str, **given: object) -> None:
    """Raises if any of these arguments was given."""
    for name, argument in given.items():
        if argument is not None:
            raise TopologyError(f"{what} takes no {name}=")
