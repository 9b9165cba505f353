"""A changelog is whole, or nothing is restored from it; and it is no longer than its store needs."""

from datetime import timedelta

import pytest

from tailrace import StreamsBuilder, TimeWindows, serdes
from tailrace.engine.notes import changelogs
from tests.harness.waiting import wait_for_value, wait_until
from tests.integration.worker.counting import as_java_left_it, configure, problem, tasks, trim
from tests.integration.worker.timed import DAY, HOUR, KINDS, Timed, days_ago

QUICK_PURGE = {"repartition.purge.interval.ms": 200}


def lose_records(kafka, changelog, *, keep=0):
    """As a broker's retention would, under the settings that let it."""
    configure(kafka, changelog, {"cleanup.policy": "delete", "retention.ms": "90000000", "retention.bytes": "1000000"})
    for partition, end in kafka.end_offsets(changelog).items():
        trim(kafka, changelog, end - keep, partition)


def wait_for_repair(kafka, instance, changelog):
    wait_until(lambda: len({m.partition() for m in kafka.read(changelog)}) == kafka.partitions(changelog))
    wait_until(lambda: tasks(instance) and not instance.status().problems)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_disk_stops_and_an_intact_one_repairs_the_changelog(kafka, instances, monkeypatch, kind):
    monkeypatch.setattr(changelogs, "_PIECE_BYTES", 2000)  # so that it takes several commits
    job, then = Timed(kafka, instances, kind), days_ago(1)
    job.hold(100, then)
    first = job.start()
    job.settle()
    first.close()
    lose_records(kafka, job.changelog())

    empty = job.start(disk="empty")
    assert "this disk has no copy" in problem(empty, "ChangelogLost", job.changelog()).message
    assert tasks(empty) == []

    intact = job.start()
    wait_for_repair(kafka, intact, job.changelog())
    job.expect(100, then)
    intact.close()
    job.expect(100, then)
    wait_for_value(lambda: empty.status().problems, [])


def test_a_count_that_lost_its_first_records_is_repaired_while_it_runs(kafka, job):
    job.send(["a"] * 1000)
    running = job.start()
    job.expect(a=1000)
    job.send(["b"])
    job.expect(a=1000, b=1)
    lose_records(kafka, job.changelog, keep=2)
    wait_for_value(lambda: kafka.counts(job.changelog), {"a": 1000, "b": 1})
    running.close()

    job.run(["a"] * 100, disk="empty", a=1100, b=1)
    assert kafka.topic_config(job.changelog)["cleanup.policy"] == "compact"


@pytest.mark.parametrize("fault", ["behind", "damaged"])
def test_a_disk_that_will_not_do_is_kept_while_the_changelog_is_not_whole(kafka, job, tmp_path, fault):
    job.run("aa", a=2)
    if fault == "behind":
        job.run("b", disk="other", a=2, b=1)
    else:
        (manifest,) = (tmp_path / "disk").rglob("@stores/MANIFEST-*")
        manifest.write_bytes(b"damage" * 100)
    lose_records(kafka, job.changelog)
    job.send("a")

    stopped = job.start()
    problem(stopped, "ChangelogLost", "Nothing on disk was deleted")
    stopped.close()
    assert kafka.counts(job.output)["a"] == 2
    if fault == "behind":
        (directory,) = (tmp_path / "disk").rglob("@stores")
        assert b"a" in b"".join(file.read_bytes() for file in directory.glob("*.sst"))
        job.run("", disk="other", a=3, b=1)
        job.run("a", a=4, b=1)
    else:
        assert manifest.read_bytes() == b"damage" * 100
        job.start({"tailrace.allow.state.loss": True})
        job.expect(a=1)


def test_a_changelog_that_was_made_beforehand_is_put_right(kafka, job):
    wrong = {"cleanup.policy": "delete", "retention.bytes": 1000, "message.timestamp.type": "LogAppendTime"}
    kafka.create_topic(job.changelog, config=wrong)
    job.run("a", a=1)
    settings = kafka.topic_config(job.changelog)
    assert (settings["cleanup.policy"], settings["message.timestamp.type"]) == ("compact", "CreateTime")


@pytest.mark.parametrize("kind", KINDS)
def test_a_busy_changelog_is_trimmed_by_stream_time_and_still_restores(kafka, instances, monkeypatch, kind):
    monkeypatch.setattr(changelogs, "_LEAST_GROWTH", 50)
    monkeypatch.setattr(changelogs, "_GROWTH_PER_ROW", 0)  # RocksDB's estimate counts rows that it has yet to drop
    job, then = Timed(kafka, instances, kind), days_ago(30)
    running = job.start(QUICK_PURGE)
    early = None
    for day in range(0, 10, 2):
        job.hold(20, then + day * DAY)
        job.settle()
        early = early or kafka.end_offsets(job.changelog())
    last = then + 10 * DAY
    job.hold(30, last)
    job.settle()
    wait_until(lambda: all(start >= early[p] - 1 > 0 for p, start in kafka.start_offsets(job.changelog()).items()))
    running.close()

    other = job.start(disk="empty")
    job.expect(30, last)
    assert other.status().problems == []


def test_a_standby_that_joins_late_follows_a_trimmed_changelog(kafka, instances):
    job, then, settings = Timed(kafka, instances, "tumbling"), days_ago(30), QUICK_PURGE | {"num.standby.replicas": 1}
    first = job.start(settings)
    for day in (0, 2, 4, 6):
        job.hold(20, then + day * DAY)
        job.settle()
    wait_until(lambda: all(kafka.start_offsets(job.changelog()).values()))
    second = job.start(settings, disk="other")
    wait_until(lambda: len(tasks(second)) + len(tasks(second, "standby")) == 2)
    first.close()
    job.expect(20, then + 6 * DAY)


def hourly(source, sink, grace, emit):
    builder = StreamsBuilder()
    windows = TimeWindows(timedelta(hours=1), grace=grace)
    counts = builder.stream(source, value=str).group_by_key().windowed_by(windows).count(name="n", emit=emit)
    counts.to_stream().select_key(lambda w, _: f"{w.key} {w.start // HOUR}", key=str).to(sink, value=serdes.Long)
    return builder


@pytest.mark.parametrize("emit", ["update", "close"])
def test_a_raised_grace_keeps_new_windows_for_as_long_and_reopens_no_old_one(kafka, instances, emit):
    source, sink = kafka.create_topic(), kafka.create_topic()

    def send(*records):
        for key, day in records:
            kafka.produce(source, [(key, "", day * DAY + 1)])
            wait_until(lambda: kafka.committed(instances.id) == {(source, 0): kafka.end_offsets(source)[0]})

    short = instances(hourly(source, sink, timedelta(0), emit), QUICK_PURGE)
    send(("closed", 1), ("closed", 1), ("x", 3), ("x", 5), ("open", 6))
    wait_until(lambda: kafka.start_offsets(f"{instances.id}-n-changelog")[0] > 0)
    short.close()

    longer = instances(hourly(source, sink, timedelta(days=7), emit), QUICK_PURGE)
    send(("closed", 1), ("x", 8), ("x", 10), ("x", 12))
    wait_for_value(lambda: longer.status().counters.dropped, {"late": 1})
    longer.close()

    instances(hourly(source, sink, timedelta(days=7), emit), disk="empty")
    send(("open", 6), ("x", 30))
    counts = kafka.counts(sink)
    assert (counts["closed 24"], counts["open 144"]) == (2, 2)


@pytest.mark.parametrize("lost", ["expired", "live"])
def test_a_window_changelog_with_no_notes_is_judged_by_its_records(kafka, instances, lost):
    """As Kafka Streams leaves one, after the broker's retention has been at it."""
    job, then = Timed(kafka, instances, "tumbling"), days_ago(30)
    first = job.start()
    for day in (0, 2, 4):
        job.hold(20, then + day * DAY)
        job.settle()
    first.close()
    for number in range(2):
        offsets = [m.offset() for m in kafka.read(job.changelog()) if m.partition() == number]
        trim(kafka, job.changelog(), offsets[1 if lost == "expired" else -1], number)
    as_java_left_it(kafka, instances.id)

    second = job.start(disk="empty")
    if lost == "expired":
        job.expect(20, then + 4 * DAY)
    else:
        problem(second, "ChangelogLost", job.changelog())


def test_a_worker_does_not_load_a_global_store_that_would_differ_from_the_others(kafka, instances):
    source, table, sink = kafka.create_topic(partitions=2), kafka.create_topic(), kafka.create_topic()
    builder = StreamsBuilder()
    rows = builder.global_table(table, value=str)
    builder.stream(source, value=str).join(rows, lambda _, row: row, on=lambda key, _: key).to(sink, value=str)
    kafka.produce(table, [(f"k{n}", "row") for n in range(200)])
    first = instances(builder)
    wait_until(lambda: len(tasks(first)) == 2)
    trim(kafka, table, 150)

    problem(instances(builder, disk="other"), "ChangelogLost", "Workers would disagree")
    kafka.produce(source, [(f"k{n}", "") for n in range(200)])
    wait_for_value(lambda: len(kafka.read(sink)), 200)
