"""Gives a result the wall clock's time if it is dated so far ahead that its topic may refuse it.

One record that is dated ahead can date a total's results for good, and Kafka 4 takes nothing that is an hour ahead,
unless the topic is set to.
"""

from __future__ import annotations

from dataclasses import replace

from tailrace.processors.code import Code, Names
from tailrace.processors.sink import Sink
from tailrace.topology import Blueprint
from tailrace.topology.graph import Node
from tailrace.topology.timing import allowance_ms, keeps_time

_LONGEST_LEAD_MS = 55 * 60_000  # short of the brokers' hour, since their clocks are not ours


def must_redate(blueprint: Blueprint, node: Node) -> bool:
    """Whether it is a sink for results of state, unless they go on to a step of ours that goes by their time."""
    if not isinstance(node.operator, Sink):
        return False
    structure = blueprint.structure
    readers = (blueprint.subtopologies[blueprint.subtopology_of[each]] for each in structure.following(node))
    if node.operator.internal and any(keeps_time(blueprint, reader) for reader in readers):
        return False
    return not all(earlier.operator.stateless for earlier in structure.upstream([node]))


def redated(blueprint: Blueprint, sink: Node, code: Code, record: Names) -> Names:
    lead = _LONGEST_LEAD_MS + allowance_ms(blueprint, [sink])
    timestamp = code.assign("timestamp", record.timestamp)
    with code.block(f"if {timestamp} > clocks.limit and {timestamp} > clocks.present + {lead}"):
        code.line(f"{timestamp} = clocks.wall_time")
    return replace(record, timestamp=timestamp)
