"""Kafka Streams is stopped with a backlog in a repartition topic, which it has written in no order of time."""

import time
from collections import Counter
from pathlib import Path

from benchmarks.java import java_command
from tailrace.dev.broker import QUICK_START
from tailrace.dev.child import Child
from tests.harness.waiting import wait_for_value, wait_until
from tests.harness.workers import app  # noqa: F401

HERE = Path(__file__).parent
PARTITIONS, PAGES = 2, [f"page{number}" for number in range(11)]
START = (int(time.time()) // 60 - 20) * 60_000
VIEWS = [(None, PAGES[number % len(PAGES)], START + 50 * number) for number in range(12_000)]
PREVIEWS = [(page, page, START + 15_000) for page in PAGES]


def test_python_takes_the_backlog_in_order_of_time_and_counts_every_view_once(kafka, app, tmp_path):  # noqa: F811
    site = kafka.unique("site")
    views, previews, counts = (
        kafka.create_topic(f"{site}.{n}", PARTITIONS) for n in ("views", "previews", "per-window")
    )

    def send(records, partitions):
        for partition in partitions:
            kafka.produce(views, records[partition::PARTITIONS], partition=partition)

    def wait_until_repartitioned():
        ends = {(views, partition): end for partition, end in kafka.end_offsets(views).items() if end > 0}
        wait_until(lambda: ends.items() <= kafka.committed(site).items(), "Java to pass the views on", timeout=120)

    kafka.produce(previews, PREVIEWS)
    send(VIEWS[:8000], [0])
    options = [*QUICK_START, f"-Djava.io.tmpdir={tmp_path}"]
    command = java_command(HERE / "Views.java", site, kafka.bootstrap, str(tmp_path / "java"), jvm_options=options)
    java = Child(command, tmp_path / "java.log")
    try:
        wait_until_repartitioned()
        send(VIEWS[:4000], [1])  # these land behind views that are minutes newer
        wait_until_repartitioned()
        wait_until(lambda: len(kafka.counts(counts)) == 2 * len(PAGES), "Java's first two windows")
    finally:
        java.stop()
        print(*java.last_lines(), sep="\n")
    assert sum(kafka.counts(counts).values()) < 200

    send(VIEWS[8000:], [0])
    send(VIEWS[4000:], [1])
    pod = app("views", {"application.id": site}, search_path=[HERE], VIEWS_ID=site).start()
    expected = Counter(f"{page}@{at - at % 10_000}" for _, page, at in VIEWS + PREVIEWS)
    wait_for_value(lambda: sum(kafka.counts(counts).values()), expected.total(), "every view to be counted")
    assert kafka.counts(counts) == expected
    assert pod.status().workers[0].counters.dropped == {}
