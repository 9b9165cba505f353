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
    return next((key for key in settled or [side.key for side in sides] if key is not UNSTATED), UNSTATED)


def key_formats(sides: Sequence[Flow]) -> list[str]:
    """The different formats by whose bytes these records were placed in their partitions."""
    settled = [flow.key for flow in sides if not flow.needs_repartition]
    formats = [key.format for key in settled if isinstance(key, NativeSerde)]
    if UNSTATED in settled and JsonSerde.format in formats:  # whatever default.key.serde is, it is not JSON
        formats.insert(settled.index(UNSTATED), "text")
    return list(dict.fromkeys(formats))


def refuse(what: str, **given: object) -> None:
    """Raises if any of these arguments was given."""
    for name, argument in given.items():
        if argument is not None:
            raise TopologyError(f"{what} takes no {name}=")
