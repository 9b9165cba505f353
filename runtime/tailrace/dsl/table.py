"""A changelog of rows, each the latest value of its key."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, TypeVar, Unpack

from tailrace.dsl.flow import Flow
from tailrace.dsl.options import StepOptions
from tailrace.processors.stateless import ToStream
from tailrace.windows import Windows

if TYPE_CHECKING:
    from tailrace.dsl.stream import KStream

K = TypeVar("K")
V = TypeVar("V")


class KTable(Generic[K, V]):
    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def to_stream(self, **step: Unpack[StepOptions]) -> KStream[K, V]:
        """Each update as a record. A delete has the value `None`."""
        from tailrace.dsl.stream import KStream

        return KStream(self._flow.step("KTABLE-TOSTREAM", ToStream(), step))


def aggregated(flow: Flow, store: str, windows: Windows | None = None) -> KTable[K, V]:
    """The table that an aggregation keeps in `store`."""
    return KTable(flow)
