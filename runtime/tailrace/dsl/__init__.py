"""The DSL. Its calls only build a graph; what the steps do with records is in `processors`."""

from tailrace.dsl.builder import StreamsBuilder
from tailrace.dsl.grouped import KGroupedStream
from tailrace.dsl.grouped_table import KGroupedTable
from tailrace.dsl.stream import KStream
from tailrace.dsl.table import GlobalKTable, KTable

__all__ = ["GlobalKTable", "KGroupedStream", "KGroupedTable", "KStream", "KTable", "StreamsBuilder"]
