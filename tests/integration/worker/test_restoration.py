import fcntl
import time

import pytest

from tailrace import Processor, StreamsBuilder, Topology, stores
from tailrace.coordination import administration
from tailrace.engine.blueprints import blueprint_for
from tailrace.engine.restore import changelog_reader, state_manager
from tailrace.ports.system import SystemClock
from tailrace.state import DiskFullError, LoggedStore, MemoryBudget, TaskState
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import Counting, configure, contents, long, problem, tasks, transact, trim

COMPACT = {"cleanup.policy": "compact"}


def restored(instance):
    return instance.status().counters.restored_records


def on_disk(job, tmp_path):
    schemas = blueprint_for(job.builder.build(), job.config).subtopologies[0].stores
    state = TaskState(tmp_path / "disk" / job.id / "0_0", schemas, MemoryBudget(), read_only=True)
    try:
        return dict(state.stores["counts"].reader().all())
    finally:
        state.close()


@pytest.fixture
def throttle(monkeypatch):
    """Holds restoration to a trickle until `throttle.release()`."""

    def slowly(store, *arguments, original=LoggedStore.restore):
        time.sleep(0.01)
        original(store, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(changelog_reader, "BATCH", 1)
        patch.setattr(LoggedStore, "restore", slowly)
        patch.release = patch.undo
        yield patch


def test_a_changelog_that_ends_in_a_marker_or_an_abort_is_restored(kafka, job):
    job.run("aaaaa", a=5)
    assert restored(job.run("a", a=6)) == 0
    transact(kafka, job.changelog, [("a", long(99))], commit=False)
    assert restored(job.run("a", disk="empty", a=7)) > 0


def test_changelog_bytes_are_applied_in_order_and_never_decoded(job):
    job.seed([("a", long(1)), ("a", None), ("a", long(2)), ("b", b"not a Long"), ("b", None), (b"\xff", None)])
    assert contents(job.start()) == {"a": 2}


def test_a_changelog_that_is_trimmed_past_its_reader_stops_the_task_until_the_loss_is_allowed(kafka, job, throttle):
    for batch in range(30):  # small batches, so that the consumer cannot have prefetched them all
        job.seed([(f"k{batch * 10 + number}", long(1)) for number in range(10)])
    little = {"restore.consumer.queued.min.messages": 1, "restore.consumer.max.partition.fetch.bytes": 1}
    instance = job.start(little)
    wait_until(lambda: instance._worker.counters.restored_records > 0, interval=0.005)
    configure(kafka, job.changelog, {"cleanup.policy": "compact,delete"})
    trim(kafka, job.changelog, 290)
    problem(instance, "ChangelogLost", "which it has not read, are gone")
    instance.close()
    assert contents(job.start({"tailrace.allow.state.loss": True})) == {f"k{number}": 1 for number in range(290, 300)}


@pytest.mark.parametrize("recreate", [False, True], ids=["deleted", "recreated"])
def test_a_lost_changelog_stops_the_task_and_keeps_the_disk_until_a_reset(kafka, job, tmp_path, recreate):
    job.send("aaab")
    instance = job.start({"state.cleanup.delay.ms": 0})
    job.expect(a=3, b=1)
    kafka.delete_topic(job.changelog)
    if recreate:
        kafka.create_topic(job.changelog, config=COMPACT)
        kafka.produce(job.changelog, [("x", long(1))] * 20)
    lost = problem(instance, "ChangelogLost", job.changelog)
    assert "tailrace reset" in lost.message
    job.send("a")
    instance.close()

    instance = job.start({"state.cleanup.delay.ms": 0})
    problem(instance, "ChangelogLost")
    assert (job.changelog in kafka.topics()) == recreate
    assert on_disk(job, tmp_path) == kafka.counts(job.output) == {"a": 3, "b": 1}

    administration.reset(job.config, "again")
    job.expect(a=4, b=1)
    assert contents(instance) == {"a": 4, "b": 1}
    wait_for_value(lambda: instance.status().problems, [])


def test_a_disk_that_may_have_missed_tombstones_is_rebuilt(kafka, job, caplog):
    brief = {"topic.delete.retention.ms": 1}
    job.run("ab", brief, a=1, b=1)
    assert restored(job.run("a", brief, a=2, b=1)) == 0, "an old disk that is not behind can be trusted"
    job.run("b", brief, disk="other", a=2, b=2)
    assert restored(job.run("a", brief, a=3, b=2)) == 4
    assert "may have missed deletions" in caplog.text


@pytest.mark.parametrize("damage", ["manifest", "data block"])
def test_a_corrupt_store_is_rebuilt_from_its_changelog(job, tmp_path, caplog, damage):
    keys = [f"key{number:05}" for number in range(3000)]
    job.run(keys, **dict.fromkeys(keys, 1))
    store = tmp_path / "disk" / job.id / "0_0" / "@stores"
    file = max(store.glob("MANIFEST-*" if damage == "manifest" else "*.sst"), key=lambda path: path.stat().st_size)
    data = bytearray(file.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 64] = b"\xaa" * 64
    file.write_bytes(data)
    job.run(keys, **dict.fromkeys(keys, 2))
    assert "is damaged" in caplog.text
    assert "Rebuilding store counts" in caplog.text


def test_a_long_restoration_shows_progress_stops_no_task_and_survives_a_peer(kafka, instances, throttle):
    job = Counting(kafka, instances, partitions=2)
    job.seed([(f"k{number}", long(1)) for number in range(30_000)] + [("b", long(7))], partition=1)
    job.send("a", partition=0)
    job.send("b", partition=1)
    first = job.start()
    job.expect(a=1)

    def progress():
        (task,) = tasks(first, state="restoring")
        return task.restoration.done > 0 and task

    task = wait_until(progress, ignoring=(ValueError,))
    assert task.restoration.done + task.restoration.left == 30_001
    assert task.restoration.seconds_left == pytest.approx(task.restoration.left / task.restoration.rate)
    assert (first.state, task.inputs[0].lag) == ("restoring", 1)

    second = job.start(disk="second")
    wait_until(lambda: second.status().tasks, "the second instance to be given something")
    second.close()
    throttle.release()
    job.expect(a=1, b=8)


def test_a_locked_store_delays_only_its_own_task(kafka, instances, tmp_path):
    job = Counting(kafka, instances, partitions=2)
    directory = tmp_path / "disk" / job.id / "0_1"
    directory.mkdir(parents=True)
    job.send("a", partition=0)
    job.send("b", partition=1)
    with (directory / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        instance = job.start()
        job.expect(a=1)
        assert problem(instance, "StateDirectoryLocked").task == "0_1"
    job.expect(a=1, b=1)
    wait_for_value(lambda: instance.status().problems, [])
    assert instance.status().counters.handovers == {"gained": 2}


def test_a_standby_follows_and_takes_over_without_restoring(job):
    first = job.start({"num.standby.replicas": 1})
    assert problem(first, "StandbysMissing").severity == "warning"
    job.send("aab")
    job.expect(a=2, b=1)
    second = job.start({"num.standby.replicas": 1}, disk="second")
    job.send("a")
    job.expect(a=3, b=1)
    changes = len(job.kafka.read(job.changelog))
    wait_until(lambda: restored(second) == changes and [t.changelog_lag for t in tasks(second, "standby")] == [0])
    assert contents(second, local=True) == {}, "a standby's rows are not this instance's"

    first.close()
    job.send("b")
    job.expect(a=3, b=2)
    second.close()
    assert restored(second) == changes


def test_a_standby_that_wakes_after_tombstones_may_have_gone_is_rebuilt(job, monkeypatch, caplog):
    job.start({"num.standby.replicas": 1})
    job.send("a")
    job.expect(a=1)
    standby = job.start({"num.standby.replicas": 1}, disk="second")
    wait_until(lambda: restored(standby) == 1 and [t.changelog_lag for t in tasks(standby, "standby")] == [0])

    woken_at = int(time.time() * 1000) + 2 * 86_400_000
    stopped = SystemClock()
    stopped.wall_ms = lambda: woken_at
    held = standby._worker._session.tasks
    for part in (held.pipeline.restoring.reader, *(managed.state_manager for managed in held.held.values())):
        monkeypatch.setattr(part, "_clock", stopped)
    job.send("b")
    wait_until(lambda: "may have missed deletions" in caplog.text)
    wait_until(lambda: [t.changelog_lag for t in tasks(standby, "standby")] == [0] and restored(standby) >= 3)


def test_a_directory_goes_once_another_pod_has_the_task(kafka, instances, tmp_path):
    job = Counting(kafka, instances, partitions=2)
    job.send("abcd")
    job.start({"state.cleanup.delay.ms": 0})
    job.expect(a=1, b=1, c=1, d=1)
    second = job.start({"state.cleanup.delay.ms": 0}, disk="second")
    (moved,) = wait_until(lambda: tasks(second))
    kept = {"0_0", "0_1"} - {moved.id}
    wait_for_value(lambda: {path.name for path in (tmp_path / "disk" / job.id).glob("0_*")}, kept)
    job.send("abcd")
    job.expect(a=2, b=2, c=2, d=2)


def test_every_instance_loads_a_global_store_before_it_processes(kafka, instances, throttle):
    source, table, sink = kafka.create_topic(partitions=3), kafka.create_topic(partitions=3), kafka.create_topic()
    rows = {f"k{number}": "old" for number in range(60)}
    kafka.produce(table, rows.items())
    kafka.produce(source, [(key, "") for key in rows])

    class Look(Processor):
        def process(self, record):
            self.context.forward(record.replace(value=self.context.store("rows").get(record.key) or "absent"))

    topology = Topology().add_global_store(stores.key_value("rows", value=str), table)
    topology.add_source("in", source, value=str).add_processor("look", Look, parents=["in"])
    topology.add_sink("out", sink, parents=["look"], value=str)
    three = [instances(topology, disk=f"disk-{number}") for number in range(3)]
    wait_for_value(lambda: kafka.latest(sink, value=bytes.decode), rows)

    kafka.produce(table, [("k0", "new"), ("k1", None)])
    rows["k0"] = "new"
    del rows["k1"]
    wait_for_value(lambda: [contents(instance, "rows") for instance in three], [rows] * 3)


def test_tasks_go_on_with_a_global_store_that_was_opened_again_after_a_full_disk(kafka, instances, monkeypatch):
    source, table, sink = kafka.create_topic(partitions=2), kafka.create_topic(), kafka.create_topic()
    builder = StreamsBuilder()
    rows = builder.global_table(table, value=str)
    builder.stream(source, value=str).join(rows, lambda _left, right: right, on=lambda *_: "row").to(sink, value=str)
    instance = instances(builder)
    wait_until(lambda: len(tasks(instance)) == 2)

    def full(store, messages, *position, original=LoggedStore.restore):
        if messages:  # the end of the empty topic comes as a batch too, and may come this late
            raise DiskFullError("the disk is full")
        original(store, messages, *position)

    with monkeypatch.context() as patch:
        patch.setattr(state_manager, "RETRY_SECONDS", 0.1)
        patch.setattr(LoggedStore, "restore", full)
        kafka.produce(table, [("row", "new")])
        problem(instance, "DiskFull")
    wait_until(lambda: not instance.status().problems and restored(instance) > 1 and len(tasks(instance)) == 2)
    for partition in range(2):
        kafka.produce(source, [(f"k{partition}", "")], partition=partition)
    wait_for_value(lambda: kafka.latest(sink), {"k0": b"new", "k1": b"new"})
    assert instance.status().counters.aborts == 0


def test_a_preloaded_table_is_read_to_its_end_before_a_new_stream(kafka, instances):
    source, table, sink = (kafka.create_topic() for _ in range(3))
    kafka.produce(source, [("k", "first", 1000)])
    kafka.produce(table, [("k", f"v{number}", 2000 + number) for number in range(5000)])
    builder = StreamsBuilder()
    rows = builder.table(table, value=str, preload=True)
    builder.stream(source, value=str).left_join(rows, lambda left, right: f"{left} {right}").to(sink, value=str)
    instance = instances(builder)
    wait_for_value(lambda: [m.value() for m in kafka.read(sink)], [b"first v4999"])
    instance.close()

    # From then on, timestamps decide.
    kafka.produce(source, [("k", "second", 10_000)])
    kafka.produce(table, [("k", "later", 20_000)])
    instances(builder)
    wait_for_value(lambda: [m.value() for m in kafka.read(sink)], [b"first v4999", b"second v4999"])
