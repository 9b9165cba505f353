"""A point in the graph under construction, with what the next step needs to know of the records there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tailrace.dsl.naming import Namer, StateName
from tailrace.dsl.options import StepOptions, StoreOptions, TableOptions, check_options
from tailrace.errors import TopologyError
from tailrace.processors.operator import Operator
from tailrace.processors.sink import Partitioner
from tailrace.processors.source import Source
from tailrace.serdes.base import Serde
from tailrace.serdes.choice import UNSTATED, choose
from tailrace.state.key_value import ExpiringLayout, KeyValueLayout
from tailrace.state.layout import Layout
from tailrace.state.schema import StoreSpec
from tailrace.times import optional_ms
from tailrace.topology import arguments
from tailrace.topology.graph import Graph, Node, check_step_name, declared_at

Half = Literal["key", "value", "both", "neither"]


@dataclass(frozen=True)
class Flow:
    graph: Graph
    namer: Namer
    node: Node
    key: Serde[Any]
    value: Serde[Any]
    lineage: frozenset[str]
    """The nearest stateful steps before it, or else its topics."""
    rekeyed: bool = False
    """Whether keys may have changed since the records were partitioned."""
    after_state: bool = False
    after_late_results: bool = False
    """Whether a step that defers stands between it and earlier state, so that no more state may follow in this task."""
    label: str = ""
    """The names given to calls that add no step, such as `windowed_by`. The aggregating step's name starts with it."""
    value_maker: Node | None = None
    """The last step that replaced the values, which is where their serde is best stated."""
    placed_by: Serde[Any] = UNSTATED
    """The key serde of the last topic, whose bytes chose the partitions. A later `key=` moves no record."""

    @classmethod
    def start(cls, graph: Graph, namer: Namer, source: Source, name: str | None) -> Flow:
        node = graph.add(namer.step("KSTREAM-SOURCE") if name is None else name, source)
        topics = [f"/{source.pattern.pattern}/"] if source.pattern else source.topics
        return cls(graph, namer, node, source.key, source.value, frozenset(topics), placed_by=source.key)

    def step(self, kind: str, operator: Operator, options: StepOptions, replaces: Half = "neither") -> Flow:
        """Adds a step that has no store. A half that it replaces has no serde unless the options give one."""
        check_options(options, StepOptions)
        flow = self.then(kind, operator, options.get("name")).with_serdes(options, replaces)
        return replace(flow, rekeyed=flow.rekeyed or replaces in ("key", "both"))

    def then(
        self,
        kind: str,
        operator: Operator,
        name: str | None = None,
        stores: Sequence[str] = (),
        others: Sequence[Flow] = (),
    ) -> Flow:
        """Adds a node after this flow, and after the `others` if there are any."""
        flows = [self, *others]
        node = self.graph.add(
            self.namer.step(kind) if name is None else name, operator, [f.node for f in flows], stores
        )
        after_state = any(flow.after_state for flow in flows)
        return replace(
            self,
            node=node,
            lineage=frozenset().union(*(flow.lineage for flow in flows)),
            rekeyed=any(flow.rekeyed for flow in flows),
            after_state=after_state or not operator.stateless,
            after_late_results=any(flow.after_late_results for flow in flows) or (operator.defers and after_state),
            label="",
        )

    def labelled(self, name: str | None) -> Flow:
        return self if name is None else replace(self, label=f"{self.label}{check_step_name(name)}-")

    def with_serdes(self, options: StepOptions, replaces: Half = "neither") -> Flow:
        key = choose(options.get("key"), UNSTATED if replaces in ("key", "both") else self.key)
        value = choose(options.get("value"), UNSTATED if replaces in ("value", "both") else self.value)
        value_maker = self.node if replaces in ("value", "both") else self.value_maker
        return replace(self, key=key, value=value, value_maker=value_maker)

    @property
    def maker(self) -> str:
        """`value_maker`, for a message."""
        node = self.value_maker
        return "the step that makes it" if node is None else f"step {node.name}{declared_at(node)}"

    def state_name(self, kind: str, given: str | None, detail: str = "", others: Sequence[Flow] = ()) -> StateName:
        for other in others:
            same_builder(self.graph, other.graph)
        sides = [f"{side}:{origin}" for side, flow in enumerate([self, *others]) for origin in flow.lineage]
        return self.namer.state(kind, given, sides, detail)

    def from_state(self, name: str) -> Flow:
        """Marks this as the result of a stateful step, after which the next ones are named."""
        return replace(self, lineage=frozenset([name]))

    @property
    def needs_repartition(self) -> bool:
        return self.rekeyed or self.after_late_results

    def by_key(self, name: str, *, keeps_null_keys: bool = False) -> Flow:
        """The same records, each in the task that owns its key: through `<name>-repartition` if need be."""
        if not self.needs_repartition:
            # Records that were merged from several topics meet by key only if those have equally many partitions.
            self.graph.copartitioned.append((self.node,))
            return self
        return self.through_internal(f"{name}-repartition", keeps_null_keys=keeps_null_keys)

    def through_internal(
        self,
        topic: str,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        *,
        keeps_null_keys: bool = False,
    ) -> Flow:
        if partitions is not None:
            arguments.whole_number(partitions, "partitions")
        self.graph.add_internal_topic(topic, partitions)
        sink = arguments.sink(topic, self.key, self.value, partitioner)
        sink = replace(sink, internal=True, keeps_null_keys=keeps_null_keys, maker=self.maker)
        self.then("KSTREAM-SINK", sink, f"{topic}-sink")
        source = Source((topic,), self.key, self.value, internal=True, offset_reset="earliest")
        flow = Flow.start(self.graph, self.namer, source, f"{topic}-source")
        return replace(flow, lineage=self.lineage, value_maker=self.value_maker)

    def add_store(
        self,
        name: StateName,
        layout: Layout,
        key: Serde[Any],
        value: Serde[Any],
        options: StoreOptions,
        *,
        queryable: bool = True,
    ) -> str:
        """Adds a table's store, or one that is only for its step."""
        spec = StoreSpec(
            name.name,
            layout,
            key,
            value,
            in_memory=arguments.in_memory(options.get("store", "rocksdb")),
            logged=arguments.switch(options.get("changelog", True), "changelog"),
            # A row must be in the store to be seen expiring.
            cached=arguments.switch(options.get("cache", True), "cache") and not isinstance(layout, ExpiringLayout),
            queryable=queryable,
            is_table=True,
            numbered=name.numbered,
            asks_to_fold=options.get("cache", False),
        )
        return self.graph.add_store(spec)


def same_builder(one: Graph, other: Graph) -> None:
    if one is not other:
        raise TopologyError("the two sides come from different builders")


def table_layout(options: TableOptions) -> Layout:
    ttl_ms = optional_ms(options.get("ttl"), "ttl", least=1)
    return KeyValueLayout() if ttl_ms is None else ExpiringLayout(ttl_ms)
