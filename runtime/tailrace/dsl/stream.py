"""A stream of independent records."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import IO, Any, Generic, TypeVar, Unpack

from tailrace.dsl import stream_steps
from tailrace.dsl.flow import Flow
from tailrace.dsl.grouped import KGroupedStream
from tailrace.dsl.options import StepOptions, StoreOptions, check_options
from tailrace.errors import TopologyError
from tailrace.processors import stateless
from tailrace.processors.custom import ProcessorLike
from tailrace.processors.sink import Partitioner
from tailrace.serdes.choice import common
from tailrace.state.schema import StoreSpec
from tailrace.topology import arguments
from tailrace.topology.arguments import function

K = TypeVar("K")
V = TypeVar("V")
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

    def drop_nulls(self: KStream[K, VR | None] | KStream[K, VR], **step: Unpack[StepOptions]) -> KStream[K, VR]:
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
        return KStream(replace(merged, key=key, value=value).with_serdes(step))

    def repartition(
        self, partitions: int | None = None, *, partitioner: Partitioner | None = None, **step: Unpack[StepOptions]
    ) -> KStream[K, V]:
        """Sends the records through a topic of the application's own. Those with no key are dropped, as in Java."""
        check_options(step, StepOptions)
        name = self._flow.state_name("shuffle", step.get("name")).name
        return KStream(self._flow.with_serdes(step).through_internal(f"{name}-repartition", partitions, partitioner))

    def through(
        self, topic: str, *, partitioner: Partitioner | None = None, **step: Unpack[StepOptions]
    ) -> KStream[K, V]:
        """Sends the records through a topic that the user creates, and carries on from there."""
        check_options(step, StepOptions)
        flow = self._flow.with_serdes(step)
        source = replace(arguments.source(topic, None, None), key=flow.key, value=flow.value)
        flow.then("KSTREAM-SINK", arguments.sink(topic, flow.key, flow.value, partitioner), step.get("name"))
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
        return KGroupedStream(self._flow.with_serdes(step))

    def group_by(
        self, fn: Callable[[K, V], KR], key: object = None, *, name: str | None = None, value: object = None
    ) -> KGroupedStream[KR, V]:
        operator = stateless.SelectKey(function(fn, "group_by", "key", "value"))
        options: StepOptions = {"name": name, "key": key, "value": value}
        return KGroupedStream(self._flow.step("KSTREAM-KEY-SELECT", operator, options, "key"))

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
