"""A worker says where its memory is, and when its limits cannot fit its tasks."""

import re
import subprocess
import sys

import pytest

from tailrace import StreamsBuilder
from tailrace.config.memory import MIB
from tailrace.engine.footprint import Footprint
from tailrace.spec.status import Memory, Reason, Severity
from tailrace.state import MemoryBudget

VALUE = "x" * 10_000


def keeping(**store):
    builder = StreamsBuilder()
    builder.stream("in", key=str, value=str).group_by_key().reduce(max, name="n", **store).to_stream().to("out")
    return builder


def memory_of(worker):
    worker.session.housekeeping.publish()
    return worker.worker.status().memory


@pytest.mark.parametrize("store", ["rocksdb", "memory"])
def test_a_megabyte_of_records_shows_wherever_it_is(stepped, store):
    app = stepped(keeping(store=store, cache=False), partitions=2)
    worker = app.start()
    app.settle()
    for number in range(100):
        app.send("in", f"key{number}", VALUE)
    loop, executor = worker.session.loop, worker.session.tasks.pipeline.executor

    executor.fetch(app.cluster.clock.monotonic(), 0)
    fetched = memory_of(worker)
    assert (fetched.fetches, fetched.write_buffer) == (pytest.approx(1e6, rel=0.1), 0)

    while loop.process(100):
        pass
    processed = memory_of(worker)
    assert processed.fetches == processed.in_memory_stores == 0
    assert 1e6 < processed.write_buffer < 2.5e6

    loop.commit()
    committed = memory_of(worker)
    stored, other = (committed.rocksdb, committed.in_memory_stores)[:: 1 if store == "rocksdb" else -1]
    assert (committed.write_buffer, stored, other) == (0, pytest.approx(1e6, rel=0.3), 0)


def test_the_caches_figure_follows_their_rows_and_stays_within_their_share(stepped):
    app = stepped(keeping(store="memory"), {"statestore.cache.max.bytes": 2 * MIB})
    worker, sizes = app.start(), []
    for turn in range(8):
        for number in range(10):
            app.send("in", f"key{turn}-{number}", VALUE)
        app.settle()
        sizes.append(memory_of(worker).caches)
    assert 100_000 < sizes[0] < MIB < max(sizes) < 2.1 * MIB


def test_the_rest_is_what_the_resident_memory_leaves():
    memory = Memory(fetches=1, write_buffer=2, caches=3, rocksdb=4, in_memory_stores=5)
    assert (memory.rest, memory.within(100).rest, memory.within(10).rest) == (None, 85, 0)


def test_the_caches_give_way_to_many_tasks_and_come_back():
    budget = MemoryBudget(200 * MIB)
    sizes = []
    for size in (60 * MIB, 500 * MIB, 0):
        budget.set_aside(size)
        sizes.append(round(budget.cache_bytes / MIB))
    assert sizes == [35, 12, 70]


def limit_problems(worker):
    return [each for each in worker.worker.status().problems if each.reason == Reason.LIMITS_TOO_LOW]


@pytest.mark.slow
def test_limits_that_are_too_low_are_told_with_figures_that_do(stepped, monkeypatch):
    app = stepped(keeping(), {"tailrace.memory.bytes": 128 * MIB}, partitions=40)
    monkeypatch.setattr("tailrace.engine.status.open_file_limit", lambda: 256)
    worker = app.start()
    app.run_until(lambda: limit_problems(worker))
    files, memory = limit_problems(worker)
    assert files.severity == memory.severity == Severity.WARNING
    assert "40 tasks with 40 stores" in files.message
    worker.kill(noticed=True)

    monkeypatch.setattr("tailrace.engine.status.open_file_limit", lambda: int(re.search(r"to (\d+)", files.message)[1]))
    worker = app.start({"tailrace.memory.bytes": re.search(r"\d+Mi", memory.message)[0]})
    app.settle()
    assert (len(worker.worker.status().tasks), limit_problems(worker)) == (40, [])


def test_2560_small_stores_fit_512_mib_and_4096_files(stepped):
    config = stepped(keeping(), {"tailrace.memory.bytes": "512Mi"}).config
    assert list(Footprint(tasks=256, stores=2560, databases=256).problems(config, 4096)) == []


@pytest.mark.slow
def test_a_worker_raises_its_soft_limit_on_open_files_to_the_hard_one():
    script = """if True:
        import resource
        from tailrace import StreamsBuilder
        from tailrace.config import Config
        from tailrace.production import new_worker

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1000))
        builder = StreamsBuilder()
        builder.stream("in").to("out")
        new_worker(builder.build(), Config.parse({"application.id": "app", "bootstrap.servers": "127.0.0.1:1"}))
        print(*resource.getrlimit(resource.RLIMIT_NOFILE))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1000", "1000"]
