"""The app that is measured: feeding it, and looking at it from outside."""

from contextlib import closing
from multiprocessing.synchronize import Event

import psutil
from confluent_kafka import KafkaException

from benchmarks.throughput.bench import Bench, Run
from benchmarks.throughput.jobs import JOBS
from benchmarks.throughput.steady import BATCH_SECONDS, Steady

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


def feed(bootstrap: str, topics: list[str], rate: float, done: Event) -> None:
    with closing(Bench(bootstrap, 1)) as bench, closing(Steady(bench, JOB, list(JOB.dataset.rows(ROWS)), rate)) as load:
        while not done.wait(BATCH_SECONDS):
            load.send_what_is_due(topics)
