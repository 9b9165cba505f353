"""Grouped streams and tables, and their aggregations."""

from .serdes import Long, value_serde
from .stores import materialized
from .values import function, kstream


class Grouping:
    def __init__(self, source, java, key, windows=None):
        self.source, self.java, self.key, self.windows = source, java, key, windows

    def _aggregation(self, method, functions, value, emit="update", **store):
        grouped = self.java if emit == "update" else self.java.emitStrategy(kstream.EmitStrategy.onWindowClose())
        table = getattr(grouped, method)(*functions, materialized(self.key, value, **store))
        return self.source.table(table, self.key if self.windows is None else self.windows.key_serde(self.key), value)

    def count(self, **store):
        return self._aggregation("count", [], Long, **store)

    def windowed_by(self, windows):
        return type(self)(self.source, self.java.windowedBy(windows.java), self.key, windows)


def _merger(merger):
    return [] if merger is None else [function("Merger", merger)]


class KGroupedStream(Grouping):
    def reduce(self, fn, **store):
        return self._aggregation("reduce", [function("Reducer", fn)], self.source.value, **store)

    def aggregate(self, initializer, aggregator, merger=None, value=None, **store):
        functions = [function("Initializer", initializer), function("Aggregator", aggregator), *_merger(merger)]
        return self._aggregation("aggregate", functions, value_serde(value), **store)

    def cogroup(self, aggregator):
        return CogroupedKStream(self.source, self.java.cogroup(function("Aggregator", aggregator)), self.key)


class CogroupedKStream(Grouping):
    def cogroup(self, other, aggregator):
        return CogroupedKStream(
            self.source, self.java.cogroup(other.java, function("Aggregator", aggregator)), self.key
        )

    def aggregate(self, initializer, merger=None, value=None, **store):
        functions = [function("Initializer", initializer), *_merger(merger)]
        return self._aggregation("aggregate", functions, value_serde(value), **store)


class KGroupedTable(Grouping):
    def reduce(self, adder, subtractor, **store):
        functions = [function("Reducer", adder), function("Reducer", subtractor)]
        return self._aggregation("reduce", functions, self.source.value, **store)

    def aggregate(self, initializer, adder, subtractor, value=None, **store):
        functions = [function("Initializer", initializer), *(function("Aggregator", fn) for fn in (adder, subtractor))]
        return self._aggregation("aggregate", functions, value_serde(value), **store)
