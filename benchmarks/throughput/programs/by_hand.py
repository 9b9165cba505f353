"""Four jobs, each fused by hand into one loop over the same libraries: JOB APPLICATION_ID BOOTSTRAP STATE_DIR.

This is near the limit for Python. It is exactly-once, with changelogs and RocksDB, and has nothing else: no timestamp
order, no bound on memory, no restoration, no failover, no metrics. A job is a pair of functions: one takes a batch of
messages, and the other writes what has changed, just before a commit.
"""

import gc
import os
import sys
import time
from collections import Counter

import msgspec
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from rocksdict import Options, Rdict, WriteBatch, WriteOptions

JOB, APPLICATION_ID, BOOTSTRAP, STATE_DIR = sys.argv[1:]
INPUT, OUTPUT = os.environ["BENCH_INPUT"], os.environ["BENCH_OUTPUT"]
CHANGELOG, REPARTITION = f"{APPLICATION_ID}-changelog", f"{APPLICATION_ID}-repartition"
PARTITIONS = 4


class Order(msgspec.Struct, gc=False):
    id: int
    customer: str
    product: str
    quantity: int
    price: int
    country: str


class Invoice(msgspec.Struct, gc=False):
    order: int
    total: int


class Totals(msgspec.Struct, gc=False):
    orders: int = 0
    spent: int = 0


decode_order = msgspec.json.Decoder(Order).decode
decode_totals = msgspec.json.Decoder(Totals).decode
encode = msgspec.json.Encoder().encode


def filter_map(produce, _store):
    def take(messages):
        for message in messages:
            order = decode_order(message.value())
            if order.price >= 5000:
                invoice = encode(Invoice(order.id, order.quantity * order.price))
                produce(OUTPUT, invoice, message.key(), -1, None, None, message.timestamp()[1])

    return take, lambda _batch: None


def aggregate(produce, store):
    cache, changed = {}, {}

    def take(messages):
        for message in messages:
            key, order = message.key(), decode_order(message.value())
            totals = cache.get(key)
            if totals is None:
                stored = store.get(key)
                totals = cache[key] = Totals() if stored is None else decode_totals(stored)
            totals.orders += 1
            totals.spent += order.quantity * order.price
            changed[key] = message

    def flush(batch):
        for key, message in changed.items():
            data, timestamp = encode(cache[key]), message.timestamp()[1]
            produce(CHANGELOG, data, key, message.partition(), None, None, timestamp)
            produce(OUTPUT, data, key, -1, None, None, timestamp)
            batch.put(key, data)
        changed.clear()

    return take, flush


def windowed_count(produce, store):
    cache, changed = {}, {}

    def take(messages):
        for message in messages:
            decode_order(message.value())
            timestamp = message.timestamp()[1]
            window = (message.key(), timestamp - timestamp % 60_000)
            count = cache.get(window)
            if count is None:
                count = int.from_bytes(store.get(b"%b@%d" % window, b""))
            cache[window] = count + 1
            changed[window] = message

    def flush(batch):
        for window, message in changed.items():
            key, data, timestamp = b"%b@%d" % window, cache[window].to_bytes(8), message.timestamp()[1]
            produce(CHANGELOG, data, key, message.partition(), None, None, timestamp)
            produce(OUTPUT, data, key, -1, None, None, timestamp)
            batch.put(key, data)
        changed.clear()

    return take, flush


def word_count(produce, store):
    unsent, cache, changed = Counter(), {}, {}

    def take(messages):
        for message in messages:
            if message.topic() == INPUT:
                unsent.update(message.value().decode().lower().split())
                continue
            word = message.key()
            count = cache.get(word)
            if count is None:
                count = int.from_bytes(store.get(word, b""))
            cache[word] = count + int.from_bytes(message.value())
            changed[word] = message

    def flush(batch):
        for word, count in unsent.items():
            produce(REPARTITION, count.to_bytes(8), word.encode())
        for word, message in changed.items():
            data = cache[word].to_bytes(8)
            produce(CHANGELOG, data, word, message.partition())
            produce(OUTPUT, data, word)
            batch.put(word, data)
        unsent.clear()
        changed.clear()

    return take, flush


def main():
    gc.disable()
    common = {"bootstrap.servers": BOOTSTRAP, "retry.backoff.ms": 5}
    admin = AdminClient(common)
    for created in admin.create_topics([NewTopic(topic, PARTITIONS) for topic in (CHANGELOG, REPARTITION)]).values():
        created.result()
    sending = {"linger.ms": 20, "compression.type": "lz4", "partitioner": "murmur2_random"}
    producer = Producer({**common, **sending, "transactional.id": APPLICATION_ID, "queue.buffering.max.messages": 0})
    fetching = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 20, "enable.auto.commit": False}
    consumer = Consumer({**common, **fetching, "group.id": APPLICATION_ID})
    topics = [INPUT, REPARTITION] if JOB == "word_count" else [INPUT]
    consumer.assign([TopicPartition(topic, partition, 0) for topic in topics for partition in range(PARTITIONS)])
    store = Rdict(STATE_DIR, Options(raw_mode=True))
    unlogged = WriteOptions()
    unlogged.disable_wal = True
    take, flush = globals()[JOB](producer.produce, store)
    producer.init_transactions()
    while True:
        producer.begin_transaction()
        taken, deadline = 0, time.monotonic() + 0.1
        while taken == 0 or time.monotonic() < deadline:
            messages = consumer.consume(2000, 0.01)
            take(messages)
            taken += len(messages)
        batch = WriteBatch(raw_mode=True)
        flush(batch)
        positions = [each for each in consumer.position(consumer.assignment()) if each.offset >= 0]
        producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
        producer.commit_transaction()
        store.write(batch, unlogged)


if __name__ == "__main__":
    main()
