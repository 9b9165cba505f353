"""Tailrace's API, carried out by Java's Kafka Streams.

A case builds its topology from whichever library it is handed: `tailrace`, or this package. Each call here is the
corresponding call of the Java DSL, through JPype, so the two runs share the user's functions and nothing else. Nothing
here imports tailrace. Importing it needs a running JVM; `tests.conformance.reference` provides one.
"""

from . import serdes, stores
from .dsl import StreamsBuilder
from .processing import Processor, Topology
from .values import DELETE, Record, Windowed
from .windows import JoinWindows, SessionWindows, SlidingWindows, TimeWindows

__all__ = [
    "DELETE",
    "JoinWindows",
    "Processor",
    "Record",
    "SessionWindows",
    "SlidingWindows",
    "StreamsBuilder",
    "TimeWindows",
    "Topology",
    "Windowed",
    "serdes",
    "stores",
]
