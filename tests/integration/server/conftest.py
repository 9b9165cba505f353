import json
import time
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.harness.browser import chromium
from tests.harness.stepped import stepped  # noqa: F401
from tests.harness.waiting import wait_until
from tests.harness.workers import App

SHOP = """
    import os, time
    from datetime import timedelta
    from tailrace import Processor, StreamsBuilder, Windowed, serdes, stores

    HOUR = timedelta(hours=1)

    class Keep(Processor):
        def process(self, record):
            key, amount, time = record.key, record.value["amount"], record.timestamp
            self.context.store("by-minute").put(key, amount, time - time % 60_000)
            self.context.store("visits").put(Windowed(key, time, time + 30_000), amount)
            self.context.store("history").put(key, amount, time)
            self.context.store("by-number").put(amount, key)

    def split(line):
        if line.isspace():
            time.sleep(0.05)
        return line.split()

    builder = StreamsBuilder()
    builder.stream(os.environ["ORDERS"]).process(Keep, name="keep", stores=[
        stores.window("by-minute", timedelta(minutes=1), retention=HOUR),
        stores.session("visits", retention=HOUR),
        stores.versioned("history", HOUR),
        stores.key_value("by-number", key=serdes.Long, value=str),
    ])
    words = builder.stream(os.environ["TEXT"], value=str).flat_map_values(split, name="split")
    words.group_by(lambda _, word: word).count(name="counts")
    builder.table(os.environ["NOTES"], value=str, name="notes")
    builder.global_table(os.environ["RATES"], name="rates")
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def shop(kafka, tmp_path_factory):
    """Two pods with every kind of store between them, and all of their input processed."""
    directory = tmp_path_factory.mktemp("shop")
    topics = {name: kafka.create_topic(partitions=2) for name in ("ORDERS", "TEXT", "NOTES", "RATES")}
    start = (int(time.time()) // 60 - 10) * 60_000
    counts = {f"w{number:03}": number % 3 + 1 for number in range(120)}
    notes = {
        "<img src=x onerror=alert(1)>": "<script>alert(2)</script>",
        "a/b c?d#é%": "slashes",
        "..": "dots",
        "": "empty",
        "line\nbreak\x1b[2J": "\x1b[31mred",
    }
    orders = [("ann", 1, 0), ("ann", 2, 60_000), ("ann", 3, 120_000), ("bob", 2**60 + 1, 60_000), ("dee", 4, 120_000)]
    kafka.produce(topics["ORDERS"], [(key, json.dumps({"amount": n}), start + at) for key, n, at in orders])
    kafka.produce(topics["TEXT"], [(None, f"{word} " * count) for word, count in counts.items()])
    kafka.produce(topics["NOTES"], notes.items())
    for partition in (0, 1):  # as a producer with another partitioner might
        kafka.produce(topics["NOTES"], [(f"stray-{partition}-{n}", "found") for n in range(4)], partition=partition)
    kafka.produce(topics["RATES"], [("eur", "1.1"), ("gbp", "1.3")])
    (directory / "token").write_text("open-sesame\n")
    with App(kafka.bootstrap, directory, SHOP, TAILRACE_TOKEN_FILE=directory / "token", **topics) as app:
        pods = [app.start(), app.start()]

        def settled():
            statuses = [pod.status() for pod in pods]
            assert all(status.ready and status.lag == 0 and len(status.active_tasks) == 4 for status in statuses)
            committed = kafka.committed(app.id)
            for topic in {topic for topic, _ in committed} | {topics[name] for name in ("ORDERS", "TEXT", "NOTES")}:
                assert all(committed.get((topic, n), 0) >= end - 1 for n, end in kafka.end_offsets(topic).items())
            entries = Counter()
            for store in (store for status in statuses for task in status.active_tasks for store in task.stores):
                entries[store.name] += store.entries
            expected = {"history": 3, "counts": len(counts), "notes": len(notes) + 8}
            assert entries == dict.fromkeys(("by-minute", "by-number", "visits"), len(orders)) | expected
            return all(status.workers[0].settled for status in statuses)

        wait_until(settled, "the app to settle", ignoring=(OSError,), timeout=90)
        minutes = [f"{datetime.fromtimestamp(start / 1000 + 60 * n, UTC):%FT%TZ}" for n in range(3)]
        data = {"start": start, "minutes": minutes, "counts": counts, "notes": notes, "topics": topics}
        yield SimpleNamespace(app=app, pods=pods, token="open-sesame", **data)
