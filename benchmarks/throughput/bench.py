"""What all measurements share: a broker, inputs that are written once, and one engine running one job."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from benchmarks.throughput.data import Row
from benchmarks.throughput.engines import Engine, Launch
from benchmarks.throughput.jobs import Job, Pair
from benchmarks.usage import Usage
from tailrace.dev.child import Child
from tests.harness.kafka import Kafka
from tests.harness.waiting import wait_until

KEEP_FOREVER = {"retention.ms": -1}  # the input's timestamps are old
DATED_ON_ARRIVAL = {"message.timestamp.type": "LogAppendTime"}


class RunFailed(Exception):
    """An engine ended, stalled or gave wrong output. It gets no figure."""


class Input(NamedTuple):
    topics: list[str]
    size: int  # orders or lines
    records: int


class Digest(NamedTuple):
    """Of a collection of records, in any order. Python's hashes differ between processes, so it is never stored."""

    count: int = 0
    total: int = 0

    def plus(self, pairs: Iterable[Pair]) -> "Digest":
        hashes = list(map(hash, pairs))
        return Digest(self.count + len(hashes), self.total + sum(hashes))


class Run(NamedTuple):
    application_id: str
    output: str
    launched: float
    process: Child
    usage: Usage

    def fail(self, what: str) -> RunFailed:
        return RunFailed("\n    ".join([what, *self.process.last_lines()]))

    def check_alive(self) -> None:
        if not self.process.running:
            raise self.fail("the engine ended")


Check = Callable[["Bench", Job, Run, Input], dict[str, float] | None]
"""Raises `RunFailed` if a run's output is wrong. It may return figures about the output."""


class Bench:
    def __init__(self, bootstrap: str, scale: float) -> None:
        self.kafka = Kafka(bootstrap)
        self.scale = scale
        self._prefix = f"bench-{uuid.uuid4().hex[:8]}"
        self._inputs: dict[tuple[str, int, int], Input] = {}

    def close(self) -> None:
        self.delete_topics(self._prefix)

    def backlog(self, job: Job, engine: Engine) -> Input:
        """Topics that hold the whole input of a job."""
        size = round(job.size * self.scale * engine.share(job.name))
        identity = (job.dataset.name, size, job.partitions)
        if identity not in self._inputs:
            topics = self.empty_inputs(job)
            self._inputs[identity] = Input(topics, size, self.write(topics, job.dataset.rows(size)))
        return self._inputs[identity]

    def empty_inputs(self, job: Job, config: Mapping[str, object] = KEEP_FOREVER) -> list[str]:
        return [self.kafka.create_topic(self.new_name(), job.partitions, config) for _ in range(job.dataset.inputs)]

    def producer(self, settings: Mapping[str, object]) -> Producer:
        # With no stickiness, keyless lines spread evenly.
        return self.kafka.producer({"sticky.partitioning.linger.ms": 0, "enable.idempotence": False, **settings})

    def write(self, topics: list[str], rows: Iterable[Row], settings: Mapping[str, object] | None = None) -> int:
        producer, count = self.producer({"linger.ms": 50, **(settings or {})}), 0
        for count, (which, key, value, timestamp) in enumerate(rows, 1):
            producer.produce(topics[which], value, key, -1, None, None, timestamp)
            if count % 50_000 == 0:
                producer.flush()
        producer.flush()
        return count

    @contextmanager
    def running(self, job: Job, engine: Engine, inputs: list[str]) -> Iterator[Run]:
        application_id = self.new_name()
        output = self.kafka.create_topic(f"{application_id}-output", job.partitions, KEEP_FOREVER)
        topics = {"BENCH_INPUT": inputs[0], "BENCH_SECOND_INPUT": inputs[-1], "BENCH_OUTPUT": output}
        with tempfile.TemporaryDirectory(prefix="tailrace-bench-") as name:
            directory = Path(name)
            command = engine.command(Launch(job.program or job.name, application_id, self.kafka.bootstrap, directory))
            launched = time.monotonic()
            process = Child(command, directory / "log", environment={**os.environ, **topics})
            try:
                yield Run(application_id, output, launched, process, Usage(process.pid))
            finally:
                process.kill()
                self.delete_topics(application_id)

    @contextmanager
    def reader(self, topic: str, settings: dict[str, object]) -> Iterator[Consumer]:
        """A read_committed consumer at the start of a topic."""
        fetching = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 5, "enable.auto.commit": False}
        consumer = Consumer({**self.kafka.config, **fetching, "group.id": self.new_name(), **settings})
        try:
            consumer.assign([TopicPartition(topic, partition, 0) for partition in range(self.kafka.partitions(topic))])
            yield consumer
        finally:
            consumer.close()

    def check_output(self, job: Job, run: Run, size: int) -> None:
        batches = [self.final_table(job, run).items()] if job.is_table else map(pairs_of, self.read(run.output))
        found, expected = reduce(Digest.plus, batches, Digest()), _expected(job.expected, size)
        if found != expected:
            raise run.fail(f"wrong output: {found.count:,} results, which are not the {expected.count:,} expected")

    def final_table(self, job: Job, run: Run) -> dict[bytes, bytes]:
        """Each key's last value."""
        return dict(chain.from_iterable(map(pairs_of, self.read(run.output))))

    def read(self, topic: str) -> Iterator[list[Message]]:
        """All that is committed in a topic, in batches."""
        unfinished = set(range(self.kafka.partitions(topic)))
        with self.reader(topic, {"enable.partition.eof": True}) as consumer:
            while unfinished:
                messages = consumer.consume(20_000, 0.02)
                if ends := [message for message in messages if message.error() is not None]:
                    for end in ends:
                        if end.error().code() != KafkaError._PARTITION_EOF:
                            raise KafkaException(end.error())
                        unfinished.discard(end.partition())
                    messages = [message for message in messages if message.error() is None]
                yield messages

    def new_name(self) -> str:
        return f"{self._prefix}-{uuid.uuid4().hex[:8]}"

    def delete_topics(self, mark: str) -> None:
        if ours := [topic for topic in self.kafka.topics() if mark in topic]:
            for deletion in self.kafka.admin.delete_topics(ours).values():
                deletion.result()
            # A broker goes on listing them for a moment, and deleting one twice is an error.
            wait_until(lambda: self.kafka.topics().isdisjoint(ours), "the deletion of a run's topics", timeout=300)


def pairs_of(messages: list[Message]) -> Iterator[Pair]:
    return zip(map(Message.key, messages), map(Message.value, messages), strict=True)


@cache
def _expected(results: Callable[[int], Iterable[Pair]], size: int) -> Digest:
    return Digest().plus(results(size))
