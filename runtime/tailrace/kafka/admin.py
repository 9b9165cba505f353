"""Topics, offsets and groups. Every call blocks, and fails with a KafkaTrouble that names the cause."""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewTopic

from tailrace.kafka.clients import Clients, introduce
from tailrace.kafka.leaks import take_topic_id
from tailrace.kafka.trouble import denial, error_of, unreachable
from tailrace.ports import Committed, KafkaTrouble, Partition, RequestFailed, TopicInfo, TopicSpec, plan_topic
from tailrace.spec.status import Reason

_Key = TypeVar("_Key")

_MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION)
_LEADERLESS = (
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
)
_NOT_YET = (
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._WAIT_COORD,
    KafkaError.UNSTABLE_OFFSET_COMMIT,
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
)
_OFFSETS_PENDING = (
    "The offsets of group {} cannot be read, because an open transaction holds them. "
    "If that outlasts transaction.timeout.ms, `kafka-transactions.sh find-hanging` finds it in __consumer_offsets."
)
_PATIENCE_WHEN_DOWN = 3.0
_GROUP_TIME_LIMIT = 5.0
_NEVER = 3600.0
_USUAL_REPLICAS = 3
_LEADERS_KNOWN_FOR = 1.0  # the readers of an ordered topic ask for its ends many times a second
_PROPAGATION = 5.0  # how long a new topic may take to become known to every broker


class Admin:
    """Safe to share between threads. Setting `cancelled` ends every wait."""

    def __init__(self, clients: Clients, *, timeout: float = 30, cancelled: threading.Event | None = None) -> None:
        self._clients = clients
        self._client = clients.admin()
        self._timeout = timeout
        self._offset_readers: dict[tuple[str, bool], Consumer] = {}
        self._opening = threading.Lock()
        self._introduced_at: dict[str, float] = {}
        self._cancelled = cancelled or threading.Event()

    def partition_counts(self) -> dict[str, int]:
        """Every topic that this client may see."""
        # list_topics blocks without saying why, so first see that Kafka answers.
        self._results({"": self._client.describe_cluster(request_timeout=self._timeout)}, "describe the cluster")
        try:
            topics = self._client.list_topics(timeout=self._timeout).topics
        except KafkaException as error:
            raise self._failure(error_of(error), "list the topics") from None
        return {name: len(topic.partitions) for name, topic in topics.items() if topic.error is None}

    def describe(self, names: Iterable[str]) -> dict[str, TopicInfo]:
        """Those of the topics that exist."""
        wanted = sorted(set(names))
        if not wanted:
            return {}
        futures = self._client.describe_topics(
            TopicCollection(wanted), include_authorized_operations=True, request_timeout=self._timeout
        )
        return {
            name: TopicInfo(
                len(topic.partitions),
                take_topic_id(topic),
                None if topic.authorized_operations is None else frozenset(o.name for o in topic.authorized_operations),
                min((len(partition.replicas) for partition in topic.partitions), default=1),
            )
            for name, topic in self._results(futures, "describe topic {}", tolerating=_MISSING).items()
        }

    def settings(self, names: Iterable[str]) -> dict[str, dict[str, str | None]]:
        """The settings of those topics that exist and that this client may ask about."""
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        if not resources:
            return {}
        futures = self._client.describe_configs(resources, request_timeout=self._timeout)
        found = self._results(
            {resource.name: future for resource, future in futures.items()},
            "read the settings of topic {}",
            tolerating=(*_MISSING, KafkaError.TOPIC_AUTHORIZATION_FAILED),
        )
        return {topic: {name: entry.value for name, entry in entries.items()} for topic, entries in found.items()}

    def ask_about(self, topics: Collection[str]) -> Mapping[str, Future[TopicInfo | None]]:
        """Does not wait."""
        asked = self._client.describe_topics(TopicCollection(list(topics)), request_timeout=self._timeout)
        return {name: _identity_from(description) for name, description in asked.items()}

    def alter(self, topic: str, settings: Mapping[str, str]) -> None:
        """Change these of a topic's settings, leave the others as they are, and wait until the change shows."""
        entries = [ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET) for setting in settings.items()]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        (future,) = self._client.incremental_alter_configs([resource], request_timeout=self._timeout).values()
        self._results({topic: future}, "change the settings of topic {}")
        # The controller answers before the brokers have heard, and meanwhile they refuse records by the old settings.
        if not self._comes_true(lambda: settings.items() <= self.settings([topic]).get(topic, settings).items()):
            message = f"Kafka changed the settings of topic {topic}, but does not show the new ones yet."
            raise KafkaTrouble(Reason.BROKER_UNREACHABLE, message)  # as for any timeout, since waiting mends it

    def create(self, topics: Collection[TopicSpec], *, inputs: Collection[str] = ()) -> None:
        """Create the topics and wait until they are visible. One that exists is left as it is.

        Unless `replication.factor` is set, they get at least as many replicas as any of the `inputs` has.
        """
        if not topics:
            return
        replicas = self._clients.config.replication_factor
        replicas = self._replicas_like(inputs) if replicas == -1 else replicas
        futures = self._client.create_topics(
            [NewTopic(topic.name, topic.partitions, replicas, config=dict(topic.config)) for topic in topics],
            request_timeout=self._timeout,
        )
        self._results(futures, "create topic {}", tolerating=(KafkaError.TOPIC_ALREADY_EXISTS,))
        if not self._comes_true(lambda: len(self.describe(futures)) == len(futures)):
            names = ", ".join(futures)
            raise KafkaTrouble(Reason.TOPIC_MISSING, f"Kafka created {names}, but does not list them all yet.")

    def delete(self, names: Collection[str]) -> None:
        if names:
            futures = self._client.delete_topics(list(names), request_timeout=self._timeout)
            self._results(futures, "delete topic {}", tolerating=_MISSING)

    def purge(self, before: Mapping[Partition, int]) -> None:
        """Delete each partition's records below an offset."""
        if before:
            request = [TopicPartition(*partition, offset) for partition, offset in before.items()]
            futures = self._client.delete_records(request, request_timeout=self._timeout)
            self._results({key.topic: future for key, future in futures.items()}, "delete records from topic {}")

    def start_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def end_offsets(self, partitions: Iterable[Partition], *, stable: bool = False) -> dict[Partition, int]:
        """The high watermarks, or with `stable` the offsets below which no transaction is open."""
        return self._offsets(partitions, OffsetSpec.latest(), stable=stable)

    def offsets_at(self, partitions: Iterable[Partition], timestamp: int) -> dict[Partition, int]:
        """Each partition's first record at or after that time, or its end if there is none."""
        found = self._offsets(partitions, OffsetSpec.for_timestamp(timestamp))
        return found | self.end_offsets((partition for partition, offset in found.items() if offset < 0), stable=True)

    def committed(
        self, group: str, partitions: Iterable[Partition], *, stable: bool = True
    ) -> dict[Partition, Committed]:
        """The group's offsets for those partitions that have one. If `stable`, once no transaction holds them open."""
        request = [TopicPartition(*partition) for partition in partitions]
        doing, started, patience = f"read the offsets of group {group}", time.monotonic(), 0.5
        while request:
            try:
                answers = self._offset_reader(group, stable=stable).committed(request, patience)
                error = next((answer.error for answer in answers if answer.error is not None), None)
            except KafkaException as exception:
                error = error_of(exception)
            self._offset_reader(group, stable=stable).poll(0)
            if error is None:
                return {(a.topic, a.partition): Committed(a.offset, a.metadata or "") for a in answers if a.offset >= 0}
            if error.code() not in _NOT_YET or self._cancelled.wait(0.01):
                raise self._failure(error, doing)
            if time.monotonic() - started > self._timeout:
                if stable and self._gives_unstable_offsets(group, request):
                    raise RequestFailed(Reason.OPEN_TRANSACTION, _OFFSETS_PENDING.format(group), error.code())
                raise self._failure(error, doing)
            patience = min(patience * 1.5, 3)
        return {}

    def _gives_unstable_offsets(self, group: str, request: list[TopicPartition]) -> bool:
        """librdkafka retries UNSTABLE_OFFSET_COMMIT until it times out, which looks the same as an absent broker."""
        try:
            answers = self._offset_reader(group, stable=False).committed(request, _PATIENCE_WHEN_DOWN)
        except KafkaException:
            return False
        return all(answer.error is None for answer in answers)

    def warm_up(self, group: str) -> None:
        """Saves the first call of `committed` the time that it takes to connect."""
        self._offset_reader(group, stable=True)

    def members(self, group: str) -> frozenset[str]:
        """Each member's `group.instance.id`, or its member id if it is not a static member."""
        introduce(self._client, plan_topic(self._clients.config).name)
        # librdkafka may abort the process when this request times out (its issue 4605), so we give up on it instead.
        futures = self._client.describe_consumer_groups([group], request_timeout=_NEVER)
        if wait(futures.values(), timeout=_GROUP_TIME_LIMIT).not_done:
            raise unreachable(self._clients.config.bootstrap_servers, f"no broker would describe group {group}")
        found = self._results(futures, "describe group {}", tolerating=(KafkaError.GROUP_ID_NOT_FOUND,))
        return frozenset(m.group_instance_id or m.member_id for each in found.values() for m in each.members)

    def delete_with_offsets(self, group: str, names: Collection[str]) -> None:
        """Kafka drops a deleted topic's offsets a little later. One left over would skip a new topic's records."""
        partitions = [(name, n) for name, topic in self.describe(names).items() for n in range(topic.partitions)]
        self.delete(names)
        if not self._comes_true(lambda: not self.describe(names) and not self.committed(group, partitions)):
            message = f"Kafka has not finished deleting {', '.join(names)}. Try again."
            raise KafkaTrouble(Reason.BROKER_UNREACHABLE, message)

    def delete_group(self, group: str) -> None:
        futures = self._client.delete_consumer_groups([group], request_timeout=self._timeout)
        self._results(futures, "delete group {}", tolerating=(KafkaError.GROUP_ID_NOT_FOUND,))

    def _comes_true(self, condition: Callable[[], bool]) -> bool:
        """Asks until the brokers show a change that the controller has made, or the timeout is up."""
        deadline = time.monotonic() + self._timeout
        while not condition():
            if time.monotonic() > deadline or self._cancelled.wait(0.02):
                return False
        return True

    def _offset_reader(self, group: str, *, stable: bool) -> Consumer:
        """A consumer, opened on first use.

        The admin client can read offsets too, but aborts the process if the coordinator goes away meanwhile
        (librdkafka's issue 4605).
        """
        with self._opening:
            if (group, stable) not in self._offset_readers:
                settings = {"group.id": group} | ({} if stable else {"isolation.level": "read_uncommitted"})
                self._offset_readers[group, stable] = self._clients.consumer("restore", settings)
            return self._offset_readers[group, stable]

    def _replicas_like(self, inputs: Collection[str]) -> int:
        """Never fewer than the broker's default. Where that or an input cannot be seen, the usual three stand in."""
        asked = self._client.describe_cluster(include_authorized_operations=True, request_timeout=self._timeout)
        cluster = self._results({"": asked}, "describe the cluster")[""]
        found = self.describe(inputs)
        wanted = [topic.replicas for topic in found.values()]
        usual = min(_USUAL_REPLICAS, len(cluster.nodes))
        if not found or found.keys() != set(inputs):
            wanted.append(usual)
        return max(*wanted, self._default_replicas(cluster) or usual)

    def _default_replicas(self, cluster: Any) -> int | None:
        if all(operation.name != "DESCRIBE_CONFIGS" for operation in cluster.authorized_operations or ()):
            return None
        broker = ConfigResource(ResourceType.BROKER, str(cluster.nodes[0].id))
        futures = self._client.describe_configs([broker], request_timeout=self._timeout)
        found = self._results(
            futures, "read a broker's settings", tolerating=(KafkaError.CLUSTER_AUTHORIZATION_FAILED,)
        )
        entry = found.get(broker, {}).get("default.replication.factor")
        return None if entry is None or entry.value is None else int(entry.value)

    def _offsets(self, partitions: Iterable[Partition], spec: Any, *, stable: bool = False) -> dict[Partition, int]:
        request = {TopicPartition(*partition): spec for partition in partitions}
        level = IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED
        deadline = time.monotonic() + _PROPAGATION
        while request:
            # librdkafka asks the leader that it last heard of, and no error makes it look again.
            for topic in {partition.topic for partition in request}:
                is_fresh = time.monotonic() < self._introduced_at.get(topic, -math.inf) + _LEADERS_KNOWN_FOR
                if not is_fresh and introduce(self._client, topic):
                    self._introduced_at[topic] = time.monotonic()
            futures = self._client.list_offsets(request, isolation_level=level, request_timeout=self._timeout)
            try:
                found = self._results(
                    {(key.topic, key.partition): future for key, future in futures.items()},
                    "list the offsets of {0[0]}/{0[1]}",
                )
                if any(info.offset == OFFSET_INVALID for info in found.values()):  # a timeout, which sets no error
                    raise self._failure(KafkaError(KafkaError._TIMED_OUT), "list offsets")
                return {partition: info.offset for partition, info in found.items()}
            except RequestFailed as failure:
                self._introduced_at.clear()
                passing = failure.code in (*_LEADERLESS, *_MISSING)
                if not passing or time.monotonic() > deadline or self._cancelled.wait(0.05):
                    raise
        return {}

    def _results(
        self, futures: Mapping[_Key, Future[Any]], doing: str, *, tolerating: Collection[int] = ()
    ) -> dict[_Key, Any]:
        started, clients = time.monotonic(), self._clients
        while wait(futures.values(), timeout=0.05).not_done:
            self._client.poll(0)
            trouble = clients.trouble()
            if self._cancelled.is_set():
                raise unreachable(clients.config.bootstrap_servers, "stopped before it answered")
            if trouble is not None and clients.all_down and time.monotonic() - started > _PATIENCE_WHEN_DOWN:
                clients.all_down = False  # or a broker that is back, but slow, would never get time to answer
                raise KafkaTrouble(trouble.reason, str(trouble))
        self._client.poll(0)
        results = {}
        for key, future in futures.items():
            try:
                results[key] = future.result()
            except KafkaException as exception:
                if error_of(exception).code() not in tolerating:
                    raise self._failure(error_of(exception), doing.format(key)) from None
        clients.note_answer()
        return results

    def _failure(self, error: KafkaError, doing: str) -> RequestFailed:
        trouble = denial(error, doing)
        if trouble is None and error.code() in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            trouble = self._clients.trouble() or unreachable(self._clients.config.bootstrap_servers, error.str())
        if trouble is not None:
            return RequestFailed(trouble.reason, str(trouble), error.code())
        reason = Reason.TOPIC_MISSING if error.code() in _MISSING else Reason.BROKER_UNREACHABLE
        if doing.startswith("create") and not error.retriable():
            reason = Reason.INVALID_CONFIG  # such as a replication.factor above the number of brokers
        return RequestFailed(reason, f"Kafka could not {doing}: {error.str()}", error.code())


def _identity_from(description: Future[Any]) -> Future[TopicInfo | None]:
    identity: Future[TopicInfo | None] = Future()

    def answer(done: Future[Any]) -> None:
        topic = None if done.exception() is not None else done.result()
        identity.set_result(None if topic is None else TopicInfo(len(topic.partitions), take_topic_id(topic)))

    description.add_done_callback(answer)
    return identity
