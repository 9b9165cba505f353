"""Streams and tables. Each wrapper holds Java's object, and the serdes that Tailrace would have carried that far."""

import re

from jpype import JString

from .grouping import KGroupedStream, KGroupedTable
from .processing import Topology, fixed_key_supplier, processor_supplier, transformer_supplier
from .serdes import key_serde, value_serde
from .stores import materialized
from .values import (
    Record,
    duration,
    function,
    java,
    java_list,
    kstream,
    named,
    pair,
    python_headers,
    streams,
    to_java,
    to_python,
)


def _consumed(key, value, timestamp, name=None):
    def extract(record, _partition_time):
        headers = python_headers(record.headers())
        return timestamp(Record(to_python(record.key()), to_python(record.value()), int(record.timestamp()), headers))

    consumed = kstream.Consumed.with_(key, value).withName(name)
    return (
        consumed
        if timestamp is None
        else consumed.withTimestampExtractor(streams.processor.TimestampExtractor @ extract)
    )


def _partitioner(fn):
    def choose(_topic, key, value, *headers_and_count):
        return fn(key, value, headers_and_count[-1])

    def partitions(chosen):
        if chosen is None:
            return java.util.Optional.empty()
        numbers = [chosen] if isinstance(chosen, int) else chosen
        return java.util.Optional.of(java.util.HashSet(java_list(map(java.lang.Integer, numbers))))

    return function(streams.processor.StreamPartitioner, choose, partitions)


class StreamsBuilder:
    def __init__(self):
        self.java = streams.StreamsBuilder()

    def stream(self, topics, key=None, value=None, timestamp=None, name=None):
        key, value = key_serde(key), value_serde(value)
        if isinstance(topics, re.Pattern):
            topics = java.util.regex.Pattern.compile(topics.pattern)
        elif not isinstance(topics, str):
            topics = java_list(topics)
        return KStream(self, self.java.stream(topics, _consumed(key, value, timestamp, name)), key, value)

    def table(self, topic, key=None, value=None, timestamp=None, **store):
        key, value = key_serde(key), value_serde(value)
        table = self.java.table(topic, _consumed(key, value, timestamp), materialized(key, value, **store))
        return KTable(self, table, key, value)

    def global_table(self, topic, key=None, value=None, **store):
        key, value = key_serde(key), value_serde(value)
        table = self.java.globalTable(topic, _consumed(key, value, None), materialized(key, value, **store))
        return GlobalKTable(self, table, key, value)

    def build(self):
        return Topology(self.java.build())

    def connect(self, stores):
        for store in stores:
            self.java.addStateStore(store.java)
        return JString[:]([store.name for store in stores])


class Step:
    def __init__(self, builder, java, key, value):
        self.builder, self.java, self.key, self.value = builder, java, key, value

    def stream(self, java, key=None, value=None):
        return KStream(self.builder, java, key_serde(key, self.key), value_serde(value, self.value))

    def table(self, java, key=None, value=None):
        return KTable(self.builder, java, key_serde(key, self.key), value_serde(value, self.value))


class GlobalKTable(Step):
    pass


class KStream(Step):
    def filter(self, fn, name=None):
        return self.stream(self.java.filter(function("Predicate", fn, bool), *named(name)))

    def filter_not(self, fn, name=None):
        return self.stream(self.java.filterNot(function("Predicate", fn, bool), *named(name)))

    def map(self, fn, key=None, value=None, name=None):
        step = self.java.map(function("KeyValueMapper", fn, pair), *named(name))
        return self.stream(step, key_serde(key), value_serde(value))

    def map_values(self, fn, value=None, name=None):
        return self.stream(self.java.mapValues(function("ValueMapper", fn), *named(name)), value=value_serde(value))

    def flat_map(self, fn, key=None, value=None, name=None):
        mapper = function("KeyValueMapper", fn, lambda pairs: java_list(map(pair, pairs)))
        return self.stream(self.java.flatMap(mapper, *named(name)), key_serde(key), value_serde(value))

    def flat_map_values(self, fn, value=None, name=None):
        mapper = function("ValueMapper", fn, lambda values: java_list(map(to_java, values)))
        return self.stream(self.java.flatMapValues(mapper, *named(name)), value=value_serde(value))

    def select_key(self, fn, key=None, name=None):
        return self.stream(self.java.selectKey(function("KeyValueMapper", fn), *named(name)), key_serde(key))

    def peek(self, fn, name=None):
        return self.stream(self.java.peek(function("ForeachAction", fn), *named(name)))

    def foreach(self, fn, name=None):
        self.java.foreach(function("ForeachAction", fn), *named(name))

    def print(self, label, file):
        """Java writes to the standard output that it finds as the step is declared."""

        def flush_to_file(_key, _value):
            file.write(written.toString("UTF-8"))
            written.reset()

        written, standard = java.io.ByteArrayOutputStream(), java.lang.System.out
        java.lang.System.setOut(java.io.PrintStream(written, True, "UTF-8"))
        try:
            self.java.print_(kstream.Printed.toSysOut().withLabel(label))
        finally:
            java.lang.System.setOut(standard)
        self.foreach(flush_to_file)

    def branch(self, *predicates):
        split = self.java.split(kstream.Named.as_("branch-"))
        for predicate in predicates:
            split = split.branch(function("Predicate", predicate, bool))
        branches = split.defaultBranch()
        return tuple(self.stream(branches.get(f"branch-{n}")) for n in [*range(1, len(predicates) + 1), 0])

    def merge(self, *others, name=None):
        merged = self.java
        for other in others:
            merged = merged.merge(other.java, *named(name))
        return self.stream(merged)

    def repartition(self, name):
        return self.stream(self.java.repartition(kstream.Repartitioned.with_(self.key, self.value).withName(name)))

    def through(self, topic):
        self.to(topic)
        return self.builder.stream(topic, self.key, self.value)

    def to_table(self, **store):
        return self.table(self.java.toTable(*named(store.get("name")), materialized(self.key, self.value, **store)))

    def to(self, topic, key=None, value=None, partitioner=None, name=None):
        produced = kstream.Produced.with_(key_serde(key, self.key), value_serde(value, self.value)).withName(name)
        if partitioner is not None:
            produced = produced.withStreamPartitioner(_partitioner(partitioner))
        if isinstance(topic, str):
            self.java.to(topic, produced)
        else:
            self.java.to(function(streams.processor.TopicNameExtractor, lambda k, v, _: topic(k, v)), produced)

    def group_by_key(self):
        return KGroupedStream(self, self.java.groupByKey(kstream.Grouped.with_(self.key, self.value)), self.key)

    def group_by(self, fn, key=None):
        key = key_serde(key)
        grouped = self.java.groupBy(function("KeyValueMapper", fn), kstream.Grouped.with_(key, self.value))
        return KGroupedStream(self, grouped, key)

    def join(self, other, joiner, **options):
        return self._join(self.java.join, other, joiner, **options)

    def left_join(self, other, joiner, **options):
        return self._join(self.java.leftJoin, other, joiner, **options)

    def outer_join(self, other, joiner, **options):
        return self._join(self.java.outerJoin, other, joiner, **options)

    def _join(self, join, other, joiner, window=None, grace=None, on=None, value=None, name=None):
        joiner = function("ValueJoiner", joiner)
        if isinstance(other, KStream):
            joined = kstream.StreamJoined.with_(self.key, self.value, other.value).withName(name).withStoreName(name)
            step = join(other.java, joiner, window.java, joined)
        elif isinstance(other, KTable):
            joined = kstream.Joined.with_(self.key, self.value, other.value, name)
            step = join(other.java, joiner, joined if grace is None else joined.withGracePeriod(duration(grace)))
        else:
            step = join(other.java, function("KeyValueMapper", on), joiner, *named(name))
        return self.stream(step, value=value_serde(value))

    def process(self, factory, stores=(), repartition=False, key=None, value=None, name=None):
        assert not repartition, "Java never repartitions before a processor"
        step = self.java.process(processor_supplier(factory, stores), *named(name), self.builder.connect(stores))
        return self.stream(step, key_serde(key), value_serde(value))

    def process_values(self, factory, stores=(), value=None, name=None):
        step = self.java.processValues(fixed_key_supplier(factory, stores), *named(name), self.builder.connect(stores))
        return self.stream(step, value=value_serde(value))


def _if_named(key, value, store):
    """Given any store options at all, even with no name, Java would treat a step's result as materialized."""
    return () if store.get("name") is None else (materialized(key, value, **store),)


class KTable(Step):
    def filter(self, fn, **store):
        return self.table(self.java.filter(function("Predicate", fn, bool), *_if_named(self.key, self.value, store)))

    def filter_not(self, fn, **store):
        return self.table(self.java.filterNot(function("Predicate", fn, bool), *_if_named(self.key, self.value, store)))

    def map_values(self, fn, value=None, **store):
        value = value_serde(value)
        step = self.java.mapValues(function("ValueMapper", fn), *_if_named(self.key, value, store))
        return self.table(step, value=value)

    def process_values(self, factory, stores=(), value=None, **store):
        value = value_serde(value)
        supplier = transformer_supplier(factory, stores)
        step = self.java.transformValues(supplier, *_if_named(self.key, value, store), self.builder.connect(stores))
        return self.table(step, value=value)

    def to_stream(self, name=None):
        return self.stream(self.java.toStream(*named(name)))

    def suppress(self, for_, name, max_records=None):
        buffers = kstream.Suppressed.BufferConfig
        buffer = buffers.unbounded() if max_records is None else buffers.maxRecords(max_records).emitEarlyWhenFull()
        return self.table(self.java.suppress(kstream.Suppressed.untilTimeLimit(duration(for_), buffer).withName(name)))

    def group_by(self, fn, key=None, value=None):
        key, value = key_serde(key), value_serde(value)
        grouped = self.java.groupBy(function("KeyValueMapper", fn, pair), kstream.Grouped.with_(key, value))
        return KGroupedTable(Step(self.builder, None, key, value), grouped, key)

    def join(self, other, joiner, **options):
        return self._join(self.java.join, other, joiner, **options)

    def left_join(self, other, joiner, **options):
        return self._join(self.java.leftJoin, other, joiner, **options)

    def outer_join(self, other, joiner, **options):
        return self._join(self.java.outerJoin, other, joiner, **options)

    def _join(self, join, other, joiner, on=None, value=None, **store):
        value = value_serde(value)
        joiner, options = function("ValueJoiner", joiner), _if_named(self.key, value, store)
        if on is None:
            return self.table(join(other.java, joiner, *options), value=value)
        foreign_key = function(java.util.function.BiFunction, on)
        step = join(other.java, foreign_key, joiner, kstream.TableJoined.as_(store["name"]), *options)
        return self.table(step, value=value)
