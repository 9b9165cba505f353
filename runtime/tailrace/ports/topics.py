"""Topics as the ports describe and create them, and the two through which an application's workers coordinate."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.config import Config
from tailrace.ports.failures import KafkaTrouble
from tailrace.spec.status import Reason

_DURABILITY = ("min.insync.replicas", "unclean.leader.election.enable")
_PLAN_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(4 << 20),
    "min.cleanable.dirty.ratio": "0.1",
}
_REPORT_SETTINGS = {
    "cleanup.policy": "delete",
    "retention.ms": "600000",
    "segment.ms": "600000",
    "message.timestamp.type": "LogAppendTime",
}


class TopicInfo(NamedTuple):
    partitions: int
    id: str
    allowed: frozenset[str] | None = None  # this client's operations, such as "READ"; None if the broker does not say
    replicas: int = 1

    def allows(self, operation: str) -> bool:
        return self.allowed is None or operation in self.allowed


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    config: Mapping[str, str] = field(default_factory=dict)


def plan_topic(config: Config) -> TopicSpec:
    durability = {name: value for name, value in config.topic_settings.items() if name in _DURABILITY}
    return TopicSpec(f"{config.application_id}-plan", 1, _PLAN_SETTINGS | durability)


def report_topic(application_id: str) -> TopicSpec:
    return TopicSpec(f"{application_id}-reports", 1, _REPORT_SETTINGS)


def require_deletable(topics: Mapping[str, TopicInfo]) -> None:
    """For work that stops every task before it deletes, and so must not find out only then."""
    denied = [name for name, topic in topics.items() if not topic.allows("DELETE")]
    if denied:
        raise KafkaTrouble(
            Reason.AUTHORIZATION_FAILED,
            f"The application's user has no Delete ACL on {', '.join(sorted(denied))}, so the state cannot be cleared. "
            "`tailrace acls --reset` prints the ACLs that this needs.",
        )
