"""What a record costs as state grows, and the memory that state ten times the budget takes. No broker is involved.

python -m benchmarks.state
"""

import gc
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path

import psutil
from confluent_kafka import Message

from benchmarks.usage import MB, Usage, hardware
from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows
from tailrace.engine.notes.writer import NoteWriter
from tailrace.engine.task.attempt import TaskOptions
from tailrace.engine.task.stream_task import StartingPoint, StreamTask, buffers_are_full
from tailrace.processors.clocks import WallTime
from tailrace.state import MemoryBudget, TaskState
from tailrace.state.rocks import RocksDatabase
from tailrace.topology import Blueprint, TaskId

HOUR = timedelta(hours=1)
BUDGET = 32 * MB  # so small that neither size fits the cache, and only growth is compared
TIMED = 50_000
PER_COMMIT = 5000

JOBS: dict[str, Callable[[StreamsBuilder], object]] = {
    "count": lambda b: b.stream("in").group_by_key().count(),
    "count with a TTL": lambda b: b.stream("in").group_by_key().count(ttl=HOUR),
    "open time windows": lambda b: b.stream("in").group_by_key().windowed_by(TimeWindows(HOUR)).count(emit="close"),
    "open sessions": lambda b: b.stream("in").group_by_key().windowed_by(SessionWindows(HOUR)).count(),
    "sliding windows": lambda b: b.stream("in").group_by_key().windowed_by(SlidingWindows(HOUR)).count(),
    "stream-stream join": lambda b: b.stream("in").left_join(b.stream("other"), max, window=JoinWindows(HOUR)),
}


class Nowhere:
    """An output that drops everything, so that only the task is timed."""

    produce = log = staticmethod("".format)

    def partitions(self, topic: str) -> int:
        return 1

    def is_broken(self, error: Exception) -> bool:
        return False


def start(define: Callable[[StreamsBuilder], object], directory: str, budget: int) -> StreamTask:
    builder = StreamsBuilder()
    define(builder)
    blueprint = Blueprint(builder.build(), "bench")
    state = TaskState(Path(directory), blueprint.subtopologies[0].stores, MemoryBudget(budget))
    point = StartingPoint(blueprint, {"in": (0, "")}, NoteWriter({"in": "id"}, {}))
    return StreamTask(TaskId(0, 0), point, state, Nowhere(), TaskOptions())


def feed(task: StreamTask, records: Iterable[tuple[int, bytes]]) -> None:
    first = task.position("in") or 0
    messages = (
        Message(offset=offset, key=b"key%d" % key, value=value, timestamp=(1, 10 * 3_600_000 + offset // 100))
        for offset, (key, value) in enumerate(records, first)
    )
    while batch := list(islice(messages, PER_COMMIT)):
        task.enqueue("in", batch)
        while task.process(0, 500, WallTime(0, 0)):
            if task.wants_commit or buffers_are_full([task]) or not task.buffered("in"):
                task.prepare_commit()
                task.post_commit()
        if task.failure is not None:
            raise task.failure.as_error()


def microseconds_per_record(job: str, keys: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        task = start(JOBS[job], directory, BUDGET)
        feed(task, ((key, b"1") for key in range(keys)))
        started = time.process_time()
        feed(task, ((key, b"1") for key in random.Random(1).sample(range(keys), TIMED)))
        spent = time.process_time() - started
        task.state.close()
    return spent / TIMED * 1e6


def rocksdb_alone(keys: int) -> float:
    """One read and one write a record, with a store's settings, to show how much of the growth is RocksDB's."""

    def update(numbers: Iterable[int]) -> None:
        remaining = (b"key%d" % number for number in numbers)
        while batch := list(islice(remaining, PER_COMMIT)):
            backend.write({key: backend.get(key) or bytes(16) for key in batch})

    with tempfile.TemporaryDirectory() as directory:
        database = RocksDatabase(Path(directory), MemoryBudget(BUDGET))
        backend = database.backend("s")
        update(range(keys))
        started = time.process_time()
        update(random.Random(1).sample(range(keys), TIMED))
        spent = time.process_time() - started
        database.close()
    return spent / TIMED * 1e6


def memory_beyond_the_interpreter(budget: int) -> tuple[float, float]:
    """The megabytes of state on disk, and the peak growth of the process."""
    chance, usage = random.Random(1), Usage(psutil.Process().pid)
    with tempfile.TemporaryDirectory() as directory:
        task = start(lambda b: b.stream("in", value=bytes).group_by_key().reduce(max, name="s"), directory, budget)
        at_rest, keys = usage.peak_mb(), 10 * budget // 500
        feed(task, ((key, chance.randbytes(500)) for key in range(keys)))
        feed(task, ((chance.randrange(keys), chance.randbytes(500)) for _ in range(keys // 4)))
        stored = task.state.stores["s"].backend.size_bytes() / MB
        task.state.close()
    return stored, usage.peak_mb() - at_rest


def main() -> None:
    gc.set_threshold(100_000, 20, 10)  # as a worker does
    print(f"{hardware()}\n\n| CPU µs a record | 100,000 keys | 1 million keys | ratio |\n|---|---|---|---|")
    measures = {job: partial(microseconds_per_record, job) for job in JOBS}
    for job, measure in (measures | {"RocksDB alone": rocksdb_alone}).items():
        small, large = measure(100_000), measure(1_000_000)
        print(f"| {job} | {small:.0f} | {large:.0f} | {large / small:.2f} |", flush=True)
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        stored, grown = fresh.apply(memory_beyond_the_interpreter, (128 * MB,))
    print(f"\nWith {stored:,.0f} MB of state and a budget of 128 MB for stores, the process grew by {grown:.0f} MB.")


if __name__ == "__main__":
    main()
