"""The app that is measured: feeding it, and looking at it from outside."""

import time
from itertools import cycle, islice
from multiprocessing.synchronize import Event

import psutil
from confluent_kafka import KafkaException

from benchmarks.throughput.bench import Bench, Run
from benchmarks.throughput.jobs import JOBS

JOB = JOBS["aggregate"]
ROWS = 200_000


def address_of(run: Run) -> str:
    command = psutil.Process(run.process.pid).cmdline()
    return command[command.index("--listen") + 1]


def processed(bench: Bench, run: Run) -> int:
    """Input records committed, by Kafka's account."""
    run.check_alive()
    try:
        return sum(bench.kafka.committed(run.application_id).values())
    except KafkaException:  # the group's coordinator is not ready
        return 0


def feed(bootstrap: str, topic: str, rate: float, done: Event) -> None:
    rows = cycle([(row.value, row.key) for row in JOB.dataset.rows(ROWS)])
    producer = Bench(bootstrap, 1).kafka.producer({"linger.ms": 20, "queue.buffering.max.messages": 0})
    began, sent = time.monotonic(), 0
    while not done.wait(0.005):
        due = min(round((time.monotonic() - began) * rate) - sent, 20_000)
        for value, key in islice(rows, due):
            producer.produce(topic, value, key)
        sent += due
        producer.poll(0)
    producer.purge()
