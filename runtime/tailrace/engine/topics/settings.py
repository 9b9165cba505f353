"""The settings of the topics that a worker reads. Those of internal topics are put right, or it does not run."""

import logging
from collections.abc import Iterator, Mapping

from tailrace.config import Config
from tailrace.ports import Admin, RequestFailed, TopicInfo
from tailrace.spec.status import Problem, Reason, Severity
from tailrace.times import DAY_MS, NEVER
from tailrace.topology import Blueprint
from tailrace.topology.blueprint import InternalTopic
from tailrace.topology.timing import keeps_time

log = logging.getLogger("tailrace.worker")

Settings = Mapping[str, str | None]

_RETENTION = ("retention.ms", "retention.bytes")
_FURTHEST_AHEAD = "message.timestamp.after.max.ms"
_LARGEST_BATCH = "max.message.bytes"
_USUAL_LARGEST_BATCH = 1_048_588
_BATCH_FRAMING = 1024


class TopicSettings:
    """One thread refreshes it, and any may ask."""

    def __init__(self, admin: Admin, blueprint: Blueprint, config: Config) -> None:
        self._admin, self._blueprint, self._config = admin, blueprint, config
        self._found: Mapping[str, Settings] = {}

    def tombstone_retention_ms(self, topic: str) -> int:
        assumed = self._config.topic_settings.get("delete.retention.ms", DAY_MS)
        return int(self._found.get(topic, {}).get("delete.retention.ms") or assumed)

    def is_compacted(self, topic: str) -> bool | None:
        """None if its settings may not be read."""
        return "compact" in _policy(self._found[topic]) if topic in self._found else None

    def refresh(self, topics: Mapping[str, TopicInfo], *, put_right: bool) -> tuple[Problem, ...]:
        """Returns what could not be put right, and would lose records."""
        self._found = self._admin.settings(topics)
        internal = self._blueprint.internal_topics if put_right else {}
        return tuple(
            problem
            for name in internal.keys() & self._found.keys()
            for problem in self._put_right(name, topics[name], self._found[name], self._wanted(internal[name]))
        )

    def _wanted(self, topic: InternalTopic) -> Mapping[str, str]:
        """A task that keeps time gets past a record that is dated ahead, so its topics must not refuse one.

        They are not created so, because brokers before Kafka 3.6 would refuse the setting.
        """
        reader = self._blueprint.subtopologies[topic.subtopology]
        wanted = {**room_for_records(self._config), **topic.config}
        if _FURTHEST_AHEAD in self._config.topic_settings or not keeps_time(self._blueprint, reader):
            return wanted
        return {**wanted, _FURTHEST_AHEAD: str(NEVER)}

    def _put_right(self, name: str, topic: TopicInfo, actual: Settings, wanted: Mapping[str, str]) -> Iterator[Problem]:
        if not (changes := corrections(actual, wanted)):
            return
        why = "the application's user has no AlterConfigs ACL on it"
        if topic.allows("ALTER_CONFIGS"):
            try:
                self._admin.alter(name, changes)
            except RequestFailed as refusal:
                why = str(refusal).rstrip(".")
            else:
                log.info("Set %s on %s", ", ".join(map("=".join, changes.items())), name)
                return
        if unsafe := unsafe_settings(actual, wanted):
            listed = ",".join(
                f"{key}=[{value}]" if "," in value else f"{key}={value}" for key, value in changes.items()
            )
            message = (
                f"Internal topic {name} has {' and '.join(f'{key}={actual[key]}' for key in unsafe)}, which can lose "
                f"or change state, and it cannot be put right: {why}. The application is waiting. Run "
                f"`kafka-configs.sh --bootstrap-server {self._config.bootstrap_servers} --alter --topic {name} "
                f"--add-config '{listed}'`."
            )
            yield Problem(reason=Reason.TOPIC_MISMATCH, message=message)


def room_for_records(config: Config) -> dict[str, str]:
    """The setting by which a topic of our own takes whatever the producer sends, if Kafka's default would not."""
    if _LARGEST_BATCH in config.topic_settings:
        return {_LARGEST_BATCH: config.topic_settings[_LARGEST_BATCH]}
    needed = config.largest_record_bytes + _BATCH_FRAMING
    return {_LARGEST_BATCH: str(needed)} if needed > _USUAL_LARGEST_BATCH else {}


def more_room(actual: Settings, wanted: Mapping[str, str]) -> dict[str, str]:
    """The limit is never lowered, since the rows that a store already has must be written again."""
    limit, needed = actual.get(_LARGEST_BATCH), wanted.get(_LARGEST_BATCH)
    return {_LARGEST_BATCH: needed} if limit and needed and int(limit) < int(needed) else {}


def corrections(actual: Settings, wanted: Mapping[str, str]) -> dict[str, str]:
    """Of the settings that decide what a topic keeps. A broker that does not show one does not have it."""
    changes = {} if _policy(actual) == _policy(wanted) else {"cleanup.policy": wanted["cleanup.policy"]}
    changes |= more_room(actual, wanted)
    others = wanted.keys() & {*_RETENTION, "message.timestamp.type", _FURTHEST_AHEAD}
    return changes | {key: wanted[key] for key in sorted(others) if actual.get(key) not in (None, wanted[key])}


def unsafe_settings(actual: Settings, wanted: Mapping[str, str]) -> list[str]:
    limits = [key for key in _RETENTION if "delete" in _policy(actual) and int(actual.get(key) or -1) >= 0]
    misfit = "compact" in _policy(actual) - _policy(wanted) or (limits and "delete" not in _policy(wanted))
    stamps = actual.get("message.timestamp.type") == "LogAppendTime"
    return [*(["cleanup.policy"] if misfit else []), *limits, *(["message.timestamp.type"] if stamps else [])]


def too_few_replicas(blueprint: Blueprint, config: Config, found: Mapping[str, TopicInfo]) -> Iterator[Problem]:
    """For topics that were made beforehand. Only a reassignment can give them more."""
    wanted = max((found[name].replicas for name in blueprint.input_topics if name in found), default=1)
    wanted = wanted if config.replication_factor == -1 else config.replication_factor
    if few := [name for name in blueprint.internal_topics if name in found and found[name].replicas < wanted]:
        message = (
            f"{', '.join(few)} should have {wanted} replicas, and would not outlive the loss of a broker as the "
            "inputs do. Add replicas with kafka-reassign-partitions.sh."
        )
        yield Problem(reason=Reason.TOPIC_MISMATCH, message=message, severity=Severity.WARNING)


def _policy(settings: Settings) -> set[str]:
    return {word.strip() for word in (settings.get("cleanup.policy") or "").split(",")}
