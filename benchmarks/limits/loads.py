"""Each load: what is sent to the pod, and what must come of it. `programs.py` has their topologies."""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

import msgspec

from benchmarks.limits.trial import Trial
from benchmarks.throughput.data import Row
from benchmarks.throughput.jobs import Pair
from benchmarks.usage import MB
from tailrace.server.client import Client

HOUR = 3_600_000
START = 480_000 * HOUR


class Size(NamedTuple):
    name: str
    factor: int


class Load(NamedTuple):
    run: Callable[[Trial, int], None]
    title: str
    count: int
    """What a larger size multiplies."""
    budget_mb: int

    @property
    def name(self) -> str:
        return self.run.__name__


def large_total(trial: Trial, count: int) -> None:
    pieces = [f"{number:01000}" for number in range(900)]
    values = [*pieces, *["bad"] * count, "last"]
    trial.create_topics(1)
    trial.bench.write([trial.input], (Row(0, b"key", value.encode(), START) for value in values))
    trial.start()
    trial.wait_until_read(trial.input, len(values))
    trial.check_topic(f"{trial.id}-dead-letters", [(b"key", b"bad")] * count)
    if trial.bench.kafka.latest(trial.output, value=msgspec.json.decode) != {"key": [*pieces, "last"]}:
        raise trial.fail("wrong output: the total is not that of the good records")


def foreign_key(trial: Trial, count: int) -> None:
    first, update = b"small", b"".join(b"%04d" % number for number in range(250))
    trial.create_topics(1)
    trial.bench.write([trial.second_input], [Row(0, b"right", first, START)])
    trial.bench.write([trial.input], (Row(0, key, b"right", START + 1) for key in _keys(count)))
    trial.start()
    trial.wait_until_written(count)
    trial.bench.write([trial.second_input], [Row(0, b"right", update, START + 2)])
    trial.wait_until_written(2 * count)
    trial.check_topic(trial.output, ((key, row) for row in (first, update) for key in _keys(count)))


def windows(trial: Trial, count: int) -> None:
    rows = (Row(0, key, b"", START) for key in _keys(count))
    trial.create_topics(1)
    trial.bench.write([trial.input], chain(rows, [Row(0, b"later", b"", START + 2 * HOUR)]))
    trial.start()
    trial.wait_until_written(count)
    trial.check_topic(trial.output, ((key, b"1") for key in _keys(count)))


def packed(trial: Trial, count: int) -> None:
    lines = msgspec.json.encode([f"{number % 50:097}" for number in range(5000)])
    rows = (Row(0, key, b'{"id":"%s","lines":%s}' % (key, lines), START) for key in _keys(count))
    trial.create_topics(4)
    producer = trial.bench.producer({"compression.type": "zstd"})
    for number, row in enumerate(rows, 1):
        producer.produce(trial.input, row.value, row.key)
        if number % 100 == 0 or number == count:
            producer.flush()
    trial.start()
    trial.wait_until_written(count)
    trial.check_topic(trial.output, ((key, b'["%s",5000]' % key) for key in _keys(count)))


def clients(trial: Trial, count: int) -> None:
    table = {key.decode(): key.decode() * 2500 for key in _keys(200)}
    trial.create_topics(1)
    trial.bench.kafka.produce(trial.input, table.items())
    trial.start()
    trial.wait_until_read(trial.input, len(table))
    host, port = trial.pod.address.split(":")
    with ExitStack() as connections:
        for _ in range(count):
            connection = connections.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.connect((host, int(port)))
            # Several requests, since the kernel alone would take a page or two off the pod's hands.
            connection.sendall(b"GET /stores/rows/keys?limit=1000 HTTP/1.1\r\nHost: localhost\r\n\r\n" * 5)
            _pause_until_answered(connection)
        trial.pod.get("/healthz")
        trial.pod.get("/readyz")
        pages = Client(trial.pod.address).pages("rows", {})
        if {row["key"]: row["value"] for page in pages for row in page.rows} != table:
            raise trial.fail("wrong output: a client that reads its pages did not get the table")


def _pause_until_answered(connection: socket.socket) -> None:
    """Clients that came all at once would mostly be refused, which costs the pod nothing."""
    connection.settimeout(60)
    connection.recv(1, socket.MSG_PEEK)


def small_stores(trial: Trial, count: int) -> None:
    keys = list(_keys(count // 2))
    trial.create_topics(256)
    trial.bench.write([trial.input], (Row(0, key, b"", START) for key in keys * 2))
    trial.start()
    trial.wait_until_written(2 * len(keys))
    trial.limit("open_files", sum(process.num_fds() for process in trial.pod.processes()), 4096)
    trial.check_topic(trial.output, _counts(keys * 2, stores=10))


def flushes(trial: Trial, count: int) -> None:
    seconds, partitions, stores, bytes_a_row = 30, 16, 8, 64
    keys = [b"%08d" % (number % 100) for number in range(count)]
    trial.create_topics(partitions)
    trial.start()
    trial.wait_for(lambda status: status.ready and len(status.active_tasks) == partitions)
    # Idempotent, or a retry on a busy machine would repeat records.
    producer, began = trial.bench.producer({"enable.idempotence": True}), time.monotonic()
    for number, key in enumerate(keys):
        time.sleep(max(0, began + seconds * number / count - time.monotonic()))
        producer.produce(trial.input, b"", key)
    producer.flush()
    trial.wait_until_written(count)
    logs = [log.read_bytes() for log in trial.pod.state_dir.rglob("LOG*")]
    if not any(logs):
        raise trial.fail("RocksDB has left no log, in which its flushes could be counted")
    flushed = sum(log.count(b'"event": "flush_started"') for log in logs)
    trial.limit("flushes", flushed, partitions + count * stores * bytes_a_row / MB)
    trial.check_topic(trial.output, _counts(keys, stores))


def _keys(count: int) -> Iterator[bytes]:
    return (b"%08d" % number for number in range(count))


def _counts(keys: list[bytes], stores: int) -> Iterator[Pair]:
    seen: dict[bytes, int] = {}
    for key in keys:
        seen[key] = seen.get(key, 0) + 1
        yield key, msgspec.json.encode([seen[key]] * stores)


SIZES = {factor: Size(f"x{factor}", factor) for factor in (1, 10)}
LOADS = {
    load.name: load
    for load in [
        Load(large_total, "Records that make the aggregator of a 900 KB total raise, and are dead-lettered", 300, 256),
        Load(foreign_key, "Left rows that join one update of a 1 KB right row by foreign key", 300_000, 512),
        Load(windows, "Windows that one record closes", 1_000_000, 256),
        Load(packed, "A backlog of 500 KB JSON values that zstd packs tightly", 2000, 256),
        Load(clients, "HTTP clients that ask for pages of 1 MB and never read them", 300, 256),
        Load(small_stores, "Records for 256 partitions with 10 stores each", 10_000, 512),
        Load(flushes, "Records over 30 s for 16 partitions with 8 stores each", 6000, 512),
    ]
}
