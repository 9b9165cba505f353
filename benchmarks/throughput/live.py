"""An engine that keeps up with its input: how long a record takes to come through, and what doing nothing costs."""

import statistics
import time
from contextlib import closing

from confluent_kafka import Consumer, Message

from benchmarks.throughput import data
from benchmarks.throughput.backlog import PATIENCE, wait_for_output, wait_for_records
from benchmarks.throughput.bench import DATED_ON_ARRIVAL, Bench, Check, Input, Run
from benchmarks.throughput.engines import Engine
from benchmarks.throughput.jobs import Job
from benchmarks.throughput.steady import Steady

PROBE_EVERY = 0.01
MEASURED_PROBES = 500
CAUGHT_UP = 1.0  # seconds of delay
LONGEST_WARM_UP = 20
IDLE_SECONDS = 10


class Load:
    """Sends input at a steady rate, with a probe among it every 10 ms, and notes when each probe's result is visible.

    A probe has a key of its own. Timing ordinary records would flatter engines that fold: the update that survives is
    the one that waited least.
    """

    def __init__(self, bench: Bench, job: Job, topics: list[str], steady: Steady) -> None:
        self._producer = bench.producer({"linger.ms": 0})
        self._probe, self._topics, self._steady = job.dataset.probe, topics, steady
        self._began = time.monotonic()
        self.probed: list[float] = []
        self.delays: dict[int, float] = {}

    def send_what_is_due(self) -> None:
        self._steady.send_what_is_due(self._topics)
        while (due := self._began + len(self.probed) * PROBE_EVERY) <= time.monotonic():
            for which, key, value, _ in self._probe(len(self.probed)):
                self._producer.produce(self._topics[which], value, key)
            self.probed.append(due)  # and not when it went, so that a stalled sender hides nothing
        self._producer.poll(0)

    def flush(self) -> None:
        self._steady.flush()
        self._producer.flush()

    def note(self, results: list[Message]) -> None:
        now = time.monotonic()
        for key in map(Message.key, results):
            if key is not None and key.startswith(b"probe"):
                number = int(key[5:].partition(b"@")[0])
                self.delays.setdefault(number, now - self.probed[number])


def latency(
    bench: Bench, job: Job, engine: Engine, rate: float, check: Check | None = None, probes: int = MEASURED_PROBES
) -> dict[str, float]:
    """From a record's sending until a read_committed consumer has its result."""
    topics = bench.empty_inputs(job, DATED_ON_ARRIVAL)
    # The input repeats, but not so soon that an order could meet its payment twice.
    rows = list(job.dataset.rows(min(round(rate * 10), 500_000)))
    # A table's rows are dated before the epoch. They go in first, with enough of the rest to give one result.
    table_rows = sum(row.timestamp < data.EPOCH for row in rows)
    bench.write(topics, rows[:table_rows])
    bench.write(topics, rows[table_rows : table_rows + 20])
    with closing(Steady(bench, job, rows[table_rows:], rate)) as steady, bench.running(job, engine, topics) as run:
        wait_for_output(bench, job, run)
        with bench.reader(run.output, {}) as consumer:
            load = Load(bench, job, topics, steady)
            delays = _probe(run, consumer, load, engine.warm_up_seconds, probes)
        load.flush()
        checked = None if check is None else check(bench, job, run, _all_taken(bench, job, run, topics))
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return {"load": rate, "p50_ms": percentiles[49] * 1000, "p99_ms": percentiles[98] * 1000, **(checked or {})}


def _all_taken(bench: Bench, job: Job, run: Run, topics: list[str]) -> Input:
    records = sum(end for topic in topics for end in bench.kafka.end_offsets(topic).values())
    sent = Input(topics, records, records)
    wait_for_records(bench, job, run, sent, records)
    time.sleep(0.5)  # a last record could pass for a marker
    return sent


def _probe(run: Run, consumer: Consumer, load: Load, warm_up: float, probes: int) -> list[float]:
    measured = None
    while measured is None or not all(number in load.delays for number in reversed(measured)):
        load.send_what_is_due()
        load.note(consumer.consume(5000, 0.005))
        elapsed = len(load.probed) * PROBE_EVERY
        if measured is None and elapsed > warm_up:
            caught_up = len(load.delays) >= len(load.probed) - CAUGHT_UP / PROBE_EVERY
            if caught_up or elapsed > LONGEST_WARM_UP:
                measured = range(len(load.probed), len(load.probed) + probes)
        if len(load.probed) >= data.PROBES or time.monotonic() - run.launched > PATIENCE:
            raise run.fail(f"{len(load.probed) - len(load.delays)} probes have had no result")
    return [load.delays[number] for number in measured]


def idle(bench: Bench, job: Job, engine: Engine) -> dict[str, float]:
    topics = bench.empty_inputs(job)
    bench.write(topics, job.dataset.rows(100))
    with bench.running(job, engine, topics) as run:
        wait_for_output(bench, job, run)
        time.sleep(engine.warm_up_seconds)
        before = run.usage.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        spent = run.usage.cpu_seconds() - before
        run.check_alive()
        bench.check_output(job, run, 100)
        return {"cpu_percent": spent / IDLE_SECONDS * 100, "peak_mb": run.usage.peak_mb()}
