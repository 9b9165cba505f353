"""An engine works through a full topic as fast as it can. Rates are over the second half, when a JIT has warmed up.

A job with a repartition has two stages, and an engine may run the first far ahead, which would leave only the second
to be timed. So there the clock starts once a tenth is through both, and each stage counts for half of a record.
"""

import time
from typing import NamedTuple

from confluent_kafka import KafkaException

from benchmarks.throughput.bench import Bench, Check, Input, Run
from benchmarks.throughput.engines import Engine
from benchmarks.throughput.jobs import Job

PATIENCE = 120
POLL = 0.05
MARKERS = 2  # how far a reader that has everything may stay behind the end of a transactional partition


class Mark(NamedTuple):
    time: float
    records: float
    cpu: float


def is_exact(bench: Bench, job: Job, run: Run, backlog: Input) -> None:
    bench.check_output(job, run, backlog.size)


def measure(
    bench: Bench, job: Job, engine: Engine, check: Check = is_exact, *, warms_up: bool = True
) -> dict[str, float]:
    """Unless it `warms_up`, the clock starts at the first output."""
    backlog = bench.backlog(job, engine)
    with bench.running(job, engine, backlog.topics) as run:
        first_output = wait_for_output(bench, job, run)
        untimed = backlog.records / (10 if job.repartitions else 2) if warms_up else 0
        start = wait_for_records(bench, job, run, backlog, untimed)
        end = wait_for_records(bench, job, run, backlog, backlog.records)
        peak_mb = run.usage.peak_mb()
        if job.repartitions:
            time.sleep(0.5)  # a last record could pass for a marker
        checked = check(bench, job, run, backlog)
        if end.records - start.records < backlog.records / 10:
            raise run.fail("the input is too small to time: use a larger --scale")
    records = end.records - start.records
    return {
        "records": backlog.records,
        "records_per_second": records / (end.time - start.time),
        "cpu_us_per_record": (end.cpu - start.cpu) / records * 1e6,
        "peak_mb": peak_mb,
        "first_output_seconds": first_output - run.launched,
        **(checked or {}),
    }


def wait_for_output(bench: Bench, job: Job, run: Run) -> float:
    with bench.reader(run.output, {"queued.min.messages": 1, "max.partition.fetch.bytes": 1024}) as consumer:
        while (message := consumer.poll(0.1)) is None or message.error() is not None:
            run.check_alive()
            if time.monotonic() - run.launched > PATIENCE:
                raise run.fail(f"no output in {PATIENCE} s")
        return time.monotonic()


def wait_for_records(bench: Bench, job: Job, run: Run, backlog: Input, target: float) -> Mark:
    best, advanced = 0.0, time.monotonic()
    while True:
        taken, done = _progress(bench, job, run, backlog)
        if done >= target:
            return Mark(time.monotonic(), (taken + done) / 2, run.usage.cpu_seconds())
        run.check_alive()
        if done > best:
            best, advanced = done, time.monotonic()
        elif time.monotonic() - advanced > PATIENCE:
            raise run.fail(f"stuck at {done:,.0f} of {backlog.records:,} records")
        time.sleep(POLL)


def _progress(bench: Bench, job: Job, run: Run, backlog: Input) -> tuple[float, float]:
    """Committed input, and the same less the share that still waits in a repartition topic."""
    try:
        committed = bench.kafka.committed(run.application_id)
    except KafkaException:  # the group's coordinator is not ready
        return 0, 0
    taken = sum(offset for (topic, _), offset in committed.items() if topic in backlog.topics)
    if not job.repartitions:
        return taken, taken
    topic = next((topic for topic, _ in committed if "repartition" in topic), None)
    ends = {} if topic is None else bench.kafka.end_offsets(topic)
    if sum(ends.values()) == 0:
        return taken, 0
    waiting = sum(max(0, end - committed.get((topic, partition), 0) - MARKERS) for partition, end in ends.items())
    return taken, taken * (1 - waiting / sum(ends.values()))
