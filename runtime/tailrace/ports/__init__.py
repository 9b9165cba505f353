"""All that the engine needs from outside: Kafka, a clock, somewhere to run background work, and random names.

`tailrace.kafka` and `system.py` implement these for production, and `tailrace.testing.memory` does so in memory, with
no threads. One contract suite runs on both, so that the two cannot drift apart.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from tailrace.config import Config
from tailrace.ports.failures import (
    ACL_ADVICE,
    AbortNeeded,
    IncarnationLost,
    KafkaTrouble,
    Rejection,
    RequestFailed,
    Superseded,
    TransactionFailed,
)
from tailrace.ports.kafka import Admin, Kafka, PlanReader, PlanWriter, Producer, RecordSource, Send, read_committed
from tailrace.ports.system import (
    Background,
    Clock,
    Repeating,
    StartCall,
    SystemClock,
    Threads,
    random_id,
    start_on_event_loop,
)
from tailrace.ports.topics import TopicInfo, TopicSpec, plan_topic, report_topic, require_deletable
from tailrace.ports.values import Committed, Cursor, Fetched, Message, Partition, partition_of

__all__ = [
    "ACL_ADVICE",
    "AbortNeeded",
    "Admin",
    "Background",
    "Clock",
    "Committed",
    "Cursor",
    "Fetched",
    "IncarnationLost",
    "Kafka",
    "KafkaTrouble",
    "Message",
    "Partition",
    "PlanReader",
    "PlanWriter",
    "Ports",
    "Producer",
    "RecordSource",
    "Rejection",
    "Repeating",
    "RequestFailed",
    "Send",
    "StartCall",
    "Superseded",
    "TopicInfo",
    "TopicSpec",
    "TransactionFailed",
    "partition_of",
    "plan_topic",
    "read_committed",
    "report_topic",
    "require_deletable",
    "start_on_event_loop",
]


@dataclass(frozen=True)
class Ports:
    """One worker's way to the outside. The defaults are the operating system's."""

    connect: Callable[[Config], Kafka]
    clock: Clock = field(default_factory=SystemClock)
    background: Background = field(default_factory=Threads)
    start_call: StartCall = start_on_event_loop
    random_id: Callable[[], str] = random_id
