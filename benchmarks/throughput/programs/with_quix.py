"""The jobs, in Quix Streams. Runs in a virtual environment of its own: JOB APPLICATION_ID BOOTSTRAP STATE_DIR."""

import os
import sys
from datetime import timedelta

from quixstreams import Application
from quixstreams.models.serializers import Serializer
from quixstreams.state.rocksdb import RocksDBOptions

INPUT, SECOND_INPUT, OUTPUT = (os.environ[f"BENCH_{name}"] for name in ("INPUT", "SECOND_INPUT", "OUTPUT"))
GRACE = timedelta(seconds=1)


class Long(Serializer):
    def __call__(self, value, ctx):
        return value.to_bytes(8)


class WindowCount(Serializer):
    def __call__(self, value, ctx):
        return value[1].to_bytes(8)


def read(app, topic=INPUT, value="json"):
    return app.dataframe(app.topic(topic, value_deserializer=value))


def filter_map(app):
    orders = read(app).filter(lambda order: order["price"] >= 5000)
    invoices = orders.apply(lambda order: {"order": order["id"], "total": order["quantity"] * order["price"]})
    invoices.to_topic(app.topic(OUTPUT))


def aggregate(app):
    def add(order, state):
        totals = state.get("totals") or {"orders": 0, "spent": 0}
        totals["orders"] += 1
        totals["spent"] += order["quantity"] * order["price"]
        state.set("totals", totals)
        return totals

    read(app).apply(add, stateful=True).to_topic(app.topic(OUTPUT))


def send_counts(app, windows):
    counts = windows.count().current()
    rows = counts.apply(lambda window, key, *_: (b"%b@%d" % (key, window["start"]), window["value"]), metadata=True)
    rows.to_topic(app.topic(OUTPUT, value_serializer=WindowCount()), key=lambda row: row[0])


def windowed_count(app):
    send_counts(app, read(app).tumbling_window(timedelta(minutes=1), grace_ms=GRACE))


def session_count(app):
    send_counts(app, read(app).session_window(timedelta(seconds=10), grace_ms=GRACE))


def word_count(app):
    def count(_word, state):
        total = state.get("count", 0) + 1
        state.set("count", total)
        return total

    words = read(app, value="str").apply(lambda line: line.lower().split(), expand=True)
    serdes = {"key_serializer": "str", "key_deserializer": "bytes", "value_serializer": "str"}
    grouped = words.group_by(lambda word: word, name="word", value_deserializer="bytes", **serdes)
    grouped.apply(count, stateful=True).to_topic(app.topic(OUTPUT, value_serializer=Long()))


def table_join(app):
    def ship(order, customer):
        return {"order": order["id"], "name": customer["name"], "tier": customer["tier"]}

    read(app).join_asof(read(app, SECOND_INPUT), on_merge=ship).to_topic(app.topic(OUTPUT))


def stream_join(app):
    def receipt(order, payment):
        return {"order": order["id"], "customer": order["customer"], "paid": payment["amount"]}

    window = timedelta(seconds=10)
    receipts = read(app).join_interval(
        read(app, SECOND_INPUT), on_merge=receipt, backward_ms=window, forward_ms=window, grace_ms=2 * window + GRACE
    )
    receipts.to_topic(app.topic(OUTPUT))


if __name__ == "__main__":
    job, application_id, bootstrap, state_dir = sys.argv[1:]
    application = Application(
        bootstrap,
        consumer_group=application_id,
        processing_guarantee="exactly-once",
        commit_interval=0.1,
        consumer_poll_timeout=0.05,
        auto_offset_reset="earliest",
        state_dir=state_dir,
        rocksdb_options=RocksDBOptions(use_fsync=False),
        consumer_extra_config={"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 50},
        producer_extra_config={"retry.backoff.ms": 5, "linger.ms": 20, "compression.type": "lz4"},
        loglevel="WARNING",
    )
    globals()[job](application)
    application.run()
