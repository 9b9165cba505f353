"""A stream of independent records."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import IO, Any, Generic, TypeVar, Unpack, overload

from tailrace.dsl import stream_joins, stream_steps, table_steps
from tailrace.dsl.flow import Flow, same_builder
from tailrace.dsl.grouped import KGroupedStream
from tailrace.dsl.joining import How, Joiner, key_formats, refuse
from tailrace.dsl.options import StepOptions, StoreOptions, VersionedOptions, check_options
from tailrace.dsl.table import GlobalKTable, KTable
from tailrace.errors import TopologyError
from tailrace.processors import stateless
from tailrace.processors.custom import ProcessorLike
from tailrace.processors.sink import Partitioner
from tailrace.serdes.choice import common
from tailrace.state.schema import StoreSpec
from tailrace.topology import arguments
from tailrace.topology.arguments import function
from tailrace.windows import JoinWindows

K = TypeVar("K")
V = TypeVar("V")
KO = TypeVar("KO")
VO = TypeVar("VO")
KR = TypeVar("KR")
VR = TypeVar("VR")


class KStream(Generic[K, V]):
    """No call changes its receiver. Every step takes `name=`, and `key=` and `value=` for the serdes of its result."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow

    def filter(self, fn: Callable[[K, V], object], **step: Unpack[StepOptions]) -> KStream[K, V]:
        operator = stateless.Filter(function(fn, "filter", "key", "value"))
        return KStream(self._flow.step("KSTREAM-FILTER", operator, step))

    def filter_not(self, fn: Callable[[K, V], object], **step: Unpack[StepOptions]) -> KStream[K, V]:
        operator = stateless.Filter(function(fn, "filter_not", "key", "value"), keep=False)
        return KStream(self._flow.step("KSTREAM-FILTER", operator, step))

    @overload
    def drop_nulls(self: KStream[K, VR | None], **step: Unpack[StepOptions]) -> KStream[K, VR]: ...
    @overload
    def drop_nulls(self, **step: Unpack[StepOptions]) -> KStream[K, V]: ...
    def drop_nulls(self, **step: Unpack[StepOptions]) -> KStream[K, Any]:
        """Leaves out the records whose value is `None`."""
        return KStream(self._flow.step("KSTREAM-FILTER", stateless.DropNulls(), step))

    def map(self, fn: Callable[[K, V], tuple[KR, VR]], **step: Unpack[StepOptions]) -> KStream[KR, VR]:
        operator = stateless.Map(function(fn, "map", "key", "value"))
        return KStream(self._flow.step("KSTREAM-MAP", operator, step, "both"))

    def map_values(self, fn: Callable[[V], VR], **step: Unpack[StepOptions]) -> KStream[K, VR]:
        operator = stateless.MapValues(function(fn, "map_values", "value"))
        return KStream(self._flow.step("KSTREAM-MAPVALUES", operator, step, "value"))

    def flat_map(self, fn: Callable[[K, V], Iterable[tuple[KR, VR]]], **step: Unpack[StepOptions]) -> KStream[KR, VR]:
        operator = stateless.FlatMap(function(fn, "flat_map", "key", "value"))
        return KStream(self._flow.step("KSTREAM-FLATMAP", operator, step, "both"))

    def flat_map_values(self, fn: Callable[[V], Iterable[VR]], **step: Unpack[StepOptions]) -> KStream[K, VR]:
        operator = stateless.FlatMapValues(function(fn, "flat_map_values", "value"))
        return KStream(self._flow.step("KSTREAM-FLATMAPVALUES", operator, step, "value"))

    def select_key(self, fn: Callable[[K, V], KR], **step: Unpack[StepOptions]) -> KStream[KR, V]:
        operator = stateless.SelectKey(function(fn, "select_key", "key", "value"))
        return KStream(self._flow.step("KSTREAM-KEY-SELECT", operator, step, "key"))

    def peek(self, fn: Callable[[K, V], object], **step: Unpack[StepOptions]) -> KStream[K, V]:
        """Calls `fn` and passes the record on. Its effects are outside the transaction, so a replay repeats them."""
        return KStream(self._flow.step("KSTREAM-PEEK", stateless.Peek(function(fn, "peek", "key", "value")), step))

    def foreach(self, fn: Callable[[K, V], object], *, name: str | None = None) -> None:
        self._flow.then("KSTREAM-FOREACH", stateless.Peek(function(fn, "foreach", "key", "value")), name)

    def print(self, label: str | None = None, file: IO[str] | None = None, *, name: str | None = None) -> None:
        """Writes `[label]: key, value` for each record, by default to standard output."""
        prefix = self._flow.node.name if label is None else label

        def show(key: object, value: object) -> None:
            print(f"[{prefix}]: {key}, {value}", file=sys.stdout if file is None else file, flush=True)

        self._flow.then("KSTREAM-PRINTER", stateless.Peek(show), name)

    def branch(self, *predicates: Callable[[K, V], object], name: str | None = None) -> tuple[KStream[K, V], ...]:
        """One stream for each predicate, of the records that match it first, and then one for the rest."""
        if not predicates:
            raise TopologyError("branch needs at least one predicate")
        checked = [function(predicate, "branch", "key", "value") for predicate in predicates]
        fork = self._flow.then("KSTREAM-BRANCH", stateless.Branch(checked), name)
        return tuple(
            KStream(fork.then("KSTREAM-BRANCHCHILD", stateless.BranchArm(arm), name and f"{name}-{arm}"))
            for arm in range(len(checked) + 1)
        )

    def merge(self, *others: KStream[K, V], **step: Unpack[StepOptions]) -> KStream[K, V]:
        """The records of all, by timestamp. A serde carries on if all the streams have the same."""
        check_options(step, StepOptions)
        for other in others:
            if not isinstance(other, KStream):
                raise TopologyError(f"merge takes streams, not {type(other).__name__}")
        flows = [other._flow for other in others]
        merged = self._flow.then("KSTREAM-MERGE", stateless.Pass(), step.get("name"), others=flows)
        key, value = (common([getattr(flow, half) for flow in (merged, *flows)]) for half in ("key", "value"))
        # Equal keys that were written in different formats are in different partitions.
        rekeyed = merged.rekeyed or len(key_formats([self._flow, *flows])) > 1
        merged = replace(merged, key=key, value=value, rekeyed=rekeyed, value_maker=merged.node)
        return KStream(merged.with_serdes(step))

    def repartition(
        self, partitions: int | None = None, *, partitioner: Partitioner | None = None, **step: Unpack[StepOptions]
    ) -> KStream[K, V]:
        """Sends the records through a topic of the application's own. Those with no key go to any partition."""
        check_options(step, StepOptions)
        name = self._flow.state_name("shuffle", step.get("name")).name
        flow = self._flow.with_serdes(step)
        return KStream(flow.through_internal(f"{name}-repartition", partitions, partitioner, keeps_null_keys=True))

    def through(
        self, topic: str, *, partitioner: Partitioner | None = None, **step: Unpack[StepOptions]
    ) -> KStream[K, V]:
        """Sends the records through a topic that the user creates, and carries on from there."""
        check_options(step, StepOptions)
        flow = self._flow.with_serdes(step)
        source = replace(arguments.source(topic, None, None), key=flow.key, value=flow.value, intermediate=True)
        sink = replace(arguments.sink(topic, flow.key, flow.value, partitioner), maker=flow.maker)
        flow.then("KSTREAM-SINK", sink, step.get("name"))
        return KStream(replace(Flow.start(flow.graph, flow.namer, source, None), lineage=flow.lineage))

    def to(
        self,
        topic: str | Callable[[K, V], str],
        key: object = None,
        value: object = None,
        partitioner: Partitioner | None = None,
        *,
        name: str | None = None,
    ) -> None:
        """Writes to a topic, or to the one that a function chooses for each record.

        `partitioner(key, value, partitions)` gives a partition, several, or `None` for the default.
        """
        flow = self._flow.with_serdes({"key": key, "value": value})
        flow.then("KSTREAM-SINK", arguments.sink(topic, flow.key, flow.value, partitioner), name)

    def group_by_key(self, **step: Unpack[StepOptions]) -> KGroupedStream[K, V]:
        check_options(step, StepOptions)
        return KGroupedStream(self._flow.with_serdes(step).labelled(step.get("name")))

    def group_by(
        self, fn: Callable[[K, V], KR], key: object = None, *, name: str | None = None, value: object = None
    ) -> KGroupedStream[KR, V]:
        operator = stateless.SelectKey(function(fn, "group_by", "key", "value"))
        options: StepOptions = {"name": name, "key": key, "value": value}
        return KGroupedStream(self._flow.step("KSTREAM-KEY-SELECT", operator, options, "key"))

    def to_table(self, **store: Unpack[VersionedOptions]) -> KTable[K, V]:
        """Each key's latest value, where `None` deletes."""
        check_options(store, VersionedOptions)
        return KTable(table_steps.to_table(self._flow, store))

    @overload
    def join(
        self, other: KStream[K, VO], joiner: Callable[[V, VO], VR], window: JoinWindows, **options: Unpack[StoreOptions]
    ) -> KStream[K, VR]: ...
    @overload
    def join(
        self,
        other: KTable[K, VO],
        joiner: Callable[[V, VO], VR],
        *,
        grace: timedelta | None = None,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, VR]: ...
    @overload
    def join(
        self,
        other: GlobalKTable[KO, VO],
        joiner: Callable[[V, VO], VR],
        *,
        on: Callable[[K, V], KO | None] | None = None,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, VR]: ...
    def join(
        self,
        other: object,
        joiner: Joiner,
        window: JoinWindows | None = None,
        *,
        grace: timedelta | None = None,
        on: Callable[[K, V], Any] | None = None,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, Any]:
        """`joiner(left, right)` for each pair with one key: a record here, and a record or a row of `other`.

        A stream's records pair within `window`. A table is read as each record comes, or `grace` later if that is
        given. A global table is read by the key that `on(key, value)` gives, or else by the record's own.
        """
        return self._join("join", other, joiner, options, window, grace, on)

    @overload
    def left_join(
        self,
        other: KStream[K, VO],
        joiner: Callable[[V, VO | None], VR],
        window: JoinWindows,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, VR]: ...
    @overload
    def left_join(
        self,
        other: KTable[K, VO],
        joiner: Callable[[V, VO | None], VR],
        *,
        grace: timedelta | None = None,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, VR]: ...
    @overload
    def left_join(
        self,
        other: GlobalKTable[KO, VO],
        joiner: Callable[[V, VO | None], VR],
        *,
        on: Callable[[K, V], KO | None] | None = None,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, VR]: ...
    def left_join(
        self,
        other: object,
        joiner: Joiner,
        window: JoinWindows | None = None,
        *,
        grace: timedelta | None = None,
        on: Callable[[K, V], Any] | None = None,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, Any]:
        """As `join`, and a record with no partner is joined with `None`: for a stream, once its window has closed."""
        return self._join("left_join", other, joiner, options, window, grace, on)

    def outer_join(
        self,
        other: KStream[K, VO],
        joiner: Callable[[V | None, VO | None], VR],
        window: JoinWindows | None = None,
        **options: Unpack[StoreOptions],
    ) -> KStream[K, VR]:
        """As `left_join` with a stream, for the records of both sides."""
        if isinstance(other, KTable | GlobalKTable):
            raise TopologyError("a stream has no outer join with a table, whose rows give no results: use left_join")
        return self._join("outer_join", other, joiner, options, window)

    def _join(
        self,
        how: How,
        other: object,
        joiner: Joiner,
        options: StoreOptions,
        window: JoinWindows | None,
        grace: timedelta | None = None,
        on: Callable[[K, V], Any] | None = None,
    ) -> KStream[K, Any]:
        check_options(options, StoreOptions)
        function(joiner, how, "left", "right")
        if isinstance(other, KStream):
            refuse("a join of two streams, which is by key and has its grace in its JoinWindows,", grace=grace, on=on)
            return KStream(stream_joins.with_stream(self._flow, other._flow, how, joiner, window, options))
        if isinstance(other, KTable):
            refuse("a join with a table, which is by the record's key (see select_key),", window=window, on=on)
            return KStream(stream_joins.with_table(self._flow, other._plan, how, joiner, grace, options))
        if isinstance(other, GlobalKTable):
            refuse("a join with a global table", window=window, grace=grace)
            same_builder(self._flow.graph, other._graph)
            return KStream(stream_joins.with_global_table(self._flow, other._store, how, joiner, on, options))
        raise TopologyError(f"{how} takes a KStream, a KTable or a GlobalKTable, not {type(other).__name__}")

    def process(
        self,
        factory: Callable[[], ProcessorLike],
        stores: Iterable[StoreSpec | str] = (),
        repartition: bool = True,
        **step: Unpack[StepOptions],
    ) -> KStream[Any, Any]:
        """Runs a `Processor`. If it has stores and keys have changed, records are first sent to their keys' tasks."""
        return KStream(stream_steps.process(self._flow, factory, stores, repartition, step, fixed_key=False))

    def process_values(
        self,
        factory: Callable[[], ProcessorLike],
        stores: Iterable[StoreSpec | str] = (),
        repartition: bool = True,
        **step: Unpack[StepOptions],
    ) -> KStream[K, Any]:
        """As `process`, for a processor that keeps each record's key, so that nothing after it repartitions."""
        return KStream(stream_steps.process(self._flow, factory, stores, repartition, step, fixed_key=True))

    def deduplicate(
        self, within: timedelta, by: Callable[[K, V], object] | None = None, **store: Unpack[StoreOptions]
    ) -> KStream[K, V]:
        """Passes the first record of each key, or of each `by(key, value)`, and drops its repeats for `within`."""
        return KStream(stream_steps.deduplicate(self._flow, within, by, store))

    def map_batch(
        self,
        fn: Callable[[list[V]], Sequence[VR]],
        size: int = 256,
        wait: timedelta = timedelta(milliseconds=50),
        **step: Unpack[StepOptions],
    ) -> KStream[K, VR]:
        """`map_values` for up to `size` values at a call. A batch also ends after `wait`, and at each commit."""
        return KStream(stream_steps.map_batch(self._flow, fn, size, wait, step))

    def map_async(
        self,
        fn: Callable[[V], Awaitable[VR]],
        concurrency: int = 100,
        timeout: timedelta | None = None,
        retries: int = 0,
        **step: Unpack[StepOptions],
    ) -> KStream[K, VR]:
        """`map_values` with up to `concurrency` calls of an async function in flight for each task, kept in order.

        `timeout` is for each attempt. By default all the attempts at one record share 25 seconds.
        """
        return KStream(stream_steps.map_async(self._flow, fn, concurrency, timeout, retries, step))
