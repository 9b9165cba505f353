"""Refuses a topology whose clocks and notes could outgrow an offset's metadata, since its commits would then fail."""

import zlib

from tailrace.engine.order.rules import MOST_MARKS
from tailrace.errors import ConfigError
from tailrace.processors.aggregations.windowing import WindowAggregate
from tailrace.processors.joins.stream_table import LookupJoin, PatientLookupJoin
from tailrace.processors.joins.streams import StreamJoinSide
from tailrace.processors.suppress import Suppress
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
    jobs = sum(node.operator.releases for node in subtopology.nodes)
    longest_topic = max(map(len, subtopology.topics), default=0)  # a release names the record that began it
    owed = _OWING + longest_topic + _OWED_JOB * jobs if jobs else 0
    packed = _FIXED + owed + len(zlib.compress("\n".join(names).encode())) + _CLOCK * len(names) + progress + marks
    return packed * 4 // 3  # as base64
