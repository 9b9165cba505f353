"""Refuses a topology whose clocks and notes could outgrow an offset's metadata, since its commits would then fail."""

import zlib

from tailrace.engine.order.rules import MOST_MARKS
from tailrace.errors import ConfigError
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.custom import Custom
from tailrace.processors.joins.closed_windows import ClosedWindowSide
from tailrace.processors.joins.stream_table import LookupJoin, PatientLookupJoin
from tailrace.processors.joins.streams import StreamJoinSide
from tailrace.processors.suppress import Suppress
from tailrace.state.key_value import ExpiringLayout
from tailrace.topology import Blueprint, SubTopology

_CLOCKS = {
    WindowAggregate: ("time", "closed", "lifetime"),
    StreamJoinSide: ("time", "closed", "sequence"),
    PatientLookupJoin: ("time", "sequence"),
    Suppress: ("time",),
    LookupJoin: ("backlog",),
}
# The most bytes that each takes once packed.
_FIXED, _CLOCK, _PROGRESS, _MARK = 200, 6, 55, 20
_OWING, _OWED_JOB = 100, 8
_JOBS_OF_A_HOOKED_STORE = 2  # the hooks before and after a record. Its release is owed in place of one


def check_metadata_size(blueprint: Blueprint, limit: int) -> None:
    for subtopology in blueprint.subtopologies:
        if (size := largest_metadata(blueprint, subtopology)) > limit:
            raise ConfigError(
                f"the steps after {subtopology.nodes[0].name} have too many windows, joins and repartitions: what they "
                f"commit beside each offset could take {size:,} bytes, and Kafka allows {limit:,}. Move some behind a "
                ".repartition(), or raise offset.metadata.max.bytes on the brokers and set "
                "tailrace.offset.metadata.max.bytes to match"
            )


def largest_metadata(blueprint: Blueprint, subtopology: SubTopology) -> int:
    names = [
        f"{node.stores[0] if node.stores else node.name} {clock}"
        for node in subtopology.nodes
        for kind, clocks in _CLOCKS.items()
        if isinstance(node.operator, kind)
        for clock in clocks
    ]
    topics = blueprint.ordered_topics.values()
    progress = _PROGRESS * sum(topic.writer == subtopology.id for topic in topics)
    marks = _MARK * (MOST_MARKS + 1) * any(topic.reader == subtopology.id for topic in topics)
    hooked = _hooked_stores(subtopology)
    jobs = sum(node.operator.releases for node in subtopology.nodes) + _JOBS_OF_A_HOOKED_STORE * len(hooked)
    if jobs and subtopology.idle_ms is not None:
        jobs += sum(name.endswith(" time") for name in names)  # a hook moves each of these clocks
    longest_topic = max(map(len, subtopology.topics), default=0)  # a release names the record that began it
    owed = _OWING + longest_topic + _OWED_JOB * jobs if jobs else 0
    spelling = len(zlib.compress("\n".join([*names, *hooked]).encode()))
    packed = _FIXED + owed + spelling + _CLOCK * len(names) + progress + marks
    return packed * 4 // 3  # as base64


def _hooked_stores(subtopology: SubTopology) -> list[str]:
    """Those whose rows are released by time hooks, which can be owed too."""
    stores = {store.name for store in subtopology.stores if isinstance(store.layout, ExpiringLayout)}
    for operator in (node.operator for node in subtopology.nodes):
        if isinstance(operator, Custom) and operator.timer_store is not None:
            stores.add(operator.timer_store)
        elif isinstance(operator, ClosedWindowSide):
            stores.add(operator.join.store)
    return sorted(stores)
