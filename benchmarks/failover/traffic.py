"""Steady input, and a read_committed consumer that notes when each result becomes visible."""

import itertools
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from confluent_kafka import OFFSET_END, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewTopic

from benchmarks.failover.fleet import Fleet, wait_until

PARTITIONS = 6
RECORDS_PER_SECOND = 500


class Arrival(NamedTuple):
    time: float
    run: str


def longest_gap(times: Sequence[float], since: float, until: float) -> float:
    """The longest silence that overlaps the period. One that has not ended counts up to `until`."""
    edges = [max((t for t in times if t <= since), default=since), *(t for t in times if since < t < until), until]
    return max(later - earlier for earlier, later in itertools.pairwise(edges))


class Traffic:
    def __init__(self, fleet: Fleet, keys: int) -> None:
        self._fleet, self._keys = fleet, keys
        self._servers = {"bootstrap.servers": fleet.properties["bootstrap.servers"], "log_level": 2}
        self._admin = AdminClient(self._servers)
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=self._produce), threading.Thread(target=self._consume)]
        self.arrivals: list[list[Arrival]] = [[] for _ in range(PARTITIONS)]
        topics = [NewTopic(name, PARTITIONS) for name in (fleet.input, fleet.output)]
        for future in self._admin.create_topics(topics).values():
            future.result()

    def load_every_key(self) -> None:
        """Send one record for each key, and wait until the application has committed them all."""
        producer = self._producer()  # its own, since one that the steady input shares may never be seen empty
        for key in range(self._keys):
            producer.produce(self._fleet.input, b"1", b"key-%d" % key)
            if key % 50_000 == 49_999:
                producer.flush()
        producer.flush()
        inputs = [TopicPartition(self._fleet.input, partition) for partition in range(PARTITIONS)]
        futures = self._admin.list_offsets(dict.fromkeys(inputs, OffsetSpec.latest()))
        ends = {each.partition: future.result().offset for each, future in futures.items()}

        # The admin call for offsets can abort the process while the group has no coordinator. A consumer waits for one.
        settings = {**self._servers, "group.id": self._fleet.id, "isolation.level": "read_uncommitted"}
        with closing(Consumer(settings)) as consumer:

            def committed() -> bool:
                with suppress(KafkaException):
                    return all(each.offset >= ends[each.partition] for each in consumer.committed(inputs, 5))
                return False

            wait_until(lambda: self._fleet.is_running() and committed(), "the keys to be loaded", timeout=300)

    def changelog_offsets(self) -> int:
        changelog = [TopicPartition(f"{self._fleet.id}-counts-changelog", number) for number in range(PARTITIONS)]
        futures = self._admin.list_offsets(dict.fromkeys(changelog, OffsetSpec.latest()))
        return sum(future.result().offset for future in futures.values())

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def writers(self) -> list[str | None]:
        """Who made each partition's latest result."""
        return [arrivals[-1].run if arrivals else None for arrivals in self.arrivals]

    def first_results(self, run: str) -> list[float]:
        """When the first result from `run` arrived, for each partition that has had one."""
        firsts = (next((each.time for each in arrivals if each.run == run), None) for arrivals in self.arrivals)
        return [first for first in firsts if first is not None]

    def all_flowing(self) -> bool:
        return all(self.arrivals) and self.silence() < 0.5

    def silence(self) -> float:
        """How long the quietest partition has had no result."""
        return time.monotonic() - min(arrivals[-1].time for arrivals in self.arrivals)

    def longest_gap(self, since: float) -> float:
        now = time.monotonic()
        return max(longest_gap([each.time for each in arrivals], since, now) for arrivals in self.arrivals)

    def _producer(self) -> Producer:
        return Producer({**self._servers, "partitioner": "murmur2", "linger.ms": 5})

    def _produce(self) -> None:
        producer, began, sent = self._producer(), time.monotonic(), 0
        while not self._stop.wait(0.005):
            while sent < (time.monotonic() - began) * RECORDS_PER_SECOND:
                producer.produce(self._fleet.input, b"1", b"key-%d" % (sent * 7919 % self._keys))
                sent += 1
            producer.poll(0)

    def _consume(self) -> None:
        settings = {"group.id": f"observer-{self._fleet.id}", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        consumer = Consumer({**self._servers, **settings, "isolation.level": "read_committed"})
        consumer.assign([TopicPartition(self._fleet.output, number, OFFSET_END) for number in range(PARTITIONS)])
        while not self._stop.is_set():
            message = consumer.poll(0.1)
            if message is not None and message.error() is None:
                run = (message.value() or b"").partition(b" ")[0].decode()
                self.arrivals[message.partition() or 0].append(Arrival(time.monotonic(), run))
        consumer.close()
