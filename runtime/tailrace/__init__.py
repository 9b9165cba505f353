"""Kafka Streams for Python.

Names are imported when they are first used, so that the operator, which needs only `tailrace.spec`, loads neither
Kafka nor RocksDB.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tailrace import serdes, stores
    from tailrace.application import Application
    from tailrace.dsl.builder import StreamsBuilder
    from tailrace.dsl.grouped import CogroupedKStream, KGroupedStream, WindowedCogroupedKStream, WindowedKStream
    from tailrace.dsl.grouped_table import KGroupedTable
    from tailrace.dsl.stream import KStream
    from tailrace.dsl.table import GlobalKTable, KTable
    from tailrace.errors import (
        ConfigError,
        NotLocalError,
        ProcessingError,
        SerdeError,
        StateError,
        TailraceError,
        TopologyError,
        UnavailableError,
    )
    from tailrace.failure import Failure
    from tailrace.processors.custom import Processor, ProcessorContext
    from tailrace.records import DELETE, Record, Windowed
    from tailrace.serdes.base import Serde
    from tailrace.testing.driver import TopologyTestDriver
    from tailrace.topology.topology import Topology
    from tailrace.windows import JoinWindows, SessionWindows, SlidingWindows, TimeWindows

_MODULES = {
    "application": ["Application"],
    "dsl.builder": ["StreamsBuilder"],
    "dsl.grouped": ["CogroupedKStream", "KGroupedStream", "WindowedCogroupedKStream", "WindowedKStream"],
    "dsl.grouped_table": ["KGroupedTable"],
    "dsl.stream": ["KStream"],
    "dsl.table": ["GlobalKTable", "KTable"],
    "errors": [
        "ConfigError",
        "NotLocalError",
        "ProcessingError",
        "SerdeError",
        "StateError",
        "TailraceError",
        "TopologyError",
        "UnavailableError",
    ],
    "failure": ["Failure"],
    "processors.custom": ["Processor", "ProcessorContext"],
    "records": ["DELETE", "Record", "Windowed"],
    "serdes.base": ["Serde"],
    "testing.driver": ["TopologyTestDriver"],
    "topology.topology": ["Topology"],
    "windows": ["JoinWindows", "SessionWindows", "SlidingWindows", "TimeWindows"],
}

__all__ = [
    "DELETE",
    "Application",
    "CogroupedKStream",
    "ConfigError",
    "Failure",
    "GlobalKTable",
    "JoinWindows",
    "KGroupedStream",
    "KGroupedTable",
    "KStream",
    "KTable",
    "NotLocalError",
    "ProcessingError",
    "Processor",
    "ProcessorContext",
    "Record",
    "Serde",
    "SerdeError",
    "SessionWindows",
    "SlidingWindows",
    "StateError",
    "StreamsBuilder",
    "TailraceError",
    "TimeWindows",
    "Topology",
    "TopologyError",
    "TopologyTestDriver",
    "UnavailableError",
    "Windowed",
    "WindowedCogroupedKStream",
    "WindowedKStream",
    "serdes",
    "stores",
]

if not TYPE_CHECKING:  # so that a type checker still reports a name that does not exist

    def __getattr__(name: str) -> Any:
        if name in ("serdes", "stores"):
            return import_module(f"{__name__}.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        for module, names in _MODULES.items():
            if name in names:
                found = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
