"""How the stream steps that take more than one node are put together."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from typing import Any

from tailrace.dsl.flow import Flow
from tailrace.dsl.options import StepOptions, StoreOptions, check_options
from tailrace.processors.custom import ProcessorLike
from tailrace.processors.deduplicate import Deduplicate, RestoreKey, SwapKey
from tailrace.processors.deferred.map_async import MapAsync
from tailrace.processors.deferred.map_batch import MapBatch
from tailrace.serdes.builtin import Bytes
from tailrace.serdes.choice import choose
from tailrace.serdes.typed_json import JsonSerde
from tailrace.state.key_value import ExpiringLayout
from tailrace.state.schema import StoreSpec
from tailrace.times import duration_ms, optional_ms
from tailrace.topology.arguments import function, store_list, whole_number
from tailrace.topology.topology import connect_processor

_ALL_ATTEMPTS_MS = 25_000  # fits twice in the default transaction.timeout.ms


def process(
    flow: Flow,
    factory: Callable[[], ProcessorLike],
    stores: Iterable[StoreSpec | str],
    repartition: bool,
    options: StepOptions,
    *,
    fixed_key: bool,
) -> Flow:
    check_options(options, StepOptions)
    listed = store_list(stores)
    own = ",".join(sorted(str(getattr(store, "name", store)) for store in listed))
    state_name = cache(lambda: flow.state_name("process", options.get("name"), own).name)
    operator, names = connect_processor(flow.graph, factory, listed, state_name, flow.key, fixed_key=fixed_key)
    if any(name not in flow.graph.global_topics for name in names):
        flow = flow.by_key(state_name(), keeps_null_keys=True) if repartition else flow
        flow = flow.from_state(state_name())
    kind = "KSTREAM-PROCESSVALUES" if fixed_key else "KSTREAM-PROCESSOR"
    flow = flow.then(kind, operator, options.get("name"), names).with_serdes(options, "value" if fixed_key else "both")
    return replace(flow, rekeyed=flow.rekeyed or not fixed_key)


def deduplicate(flow: Flow, within: timedelta, by: Callable[[Any, Any], object] | None, options: StoreOptions) -> Flow:
    check_options(options, StoreOptions)
    layout = ExpiringLayout(duration_ms(within, "within", least=1))
    flow = flow.with_serdes(options)
    name = flow.state_name("deduplicate", options.get("name"))
    if by is None:
        store = flow.add_store(name, layout, flow.key, Bytes, options)
        flow = flow.by_key(name.name, keeps_null_keys=True)
        return flow.then("KSTREAM-DEDUPLICATE", Deduplicate(store), name.name, [store]).from_state(name.name)

    # Repeats may have different keys, so they meet in the task of their id, with their own keys in a header.
    function(by, "deduplicate's by=", "key", "value")
    key, identity, topic = flow.key, choose(JsonSerde(Any)), f"{name.name}-repartition"
    store = flow.add_store(name, layout, identity, Bytes, options)
    flow = replace(flow.then("KSTREAM-KEY-SELECT", SwapKey(by, key, topic)), key=identity)
    flow = flow.through_internal(topic, keeps_null_keys=True)
    flow = flow.then("KSTREAM-DEDUPLICATE", Deduplicate(store), name.name, [store]).from_state(name.name)
    return replace(flow.then("KSTREAM-KEY-SELECT", RestoreKey(key, topic)), key=key, rekeyed=True)


def map_batch(
    flow: Flow, fn: Callable[[list[Any]], Sequence[Any]], size: int, wait: timedelta, options: StepOptions
) -> Flow:
    operator = MapBatch(function(fn, "map_batch", "values"), whole_number(size, "size"), duration_ms(wait, "wait"))
    return flow.step("KSTREAM-MAPBATCH", operator, options, "value")


def map_async(
    flow: Flow,
    fn: Callable[[Any], Awaitable[Any]],
    concurrency: int,
    timeout: timedelta | None,
    retries: int,
    options: StepOptions,
) -> Flow:
    attempts = whole_number(retries, "retries", least=0) + 1
    timeout_ms = optional_ms(timeout, "timeout", least=1) or max(_ALL_ATTEMPTS_MS // attempts, 1)
    function(fn, "map_async", "value", awaited=True)
    operator = MapAsync(fn, whole_number(concurrency, "concurrency"), timeout_ms, attempts)
    return flow.step("KSTREAM-MAPASYNC", operator, options, "value")
