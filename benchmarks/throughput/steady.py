"""Input at a steady rate, for next to no CPU.

A producer in Python costs half of what the engine does, and they share the machine. So the input is written once, read
back as the broker's own batches, and those are sent again as they are. It needs a cluster of one broker.
"""

import socket
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import cycle
from typing import NamedTuple

from benchmarks.throughput.bench import Bench
from benchmarks.throughput.data import Row
from benchmarks.throughput.jobs import Job

BATCH_SECONDS = 0.01
_PRODUCE, _FETCH, _API_VERSIONS = (0, 3), (1, 4), (18, 0)  # a request's key and version
_COUNT_AT = 57  # where a batch says how many records it has


class Batch(NamedTuple):
    place: float  # in its partition, from 0 to 1
    input: int
    partition: int
    data: bytes

    @property
    def records(self) -> int:
        return int.from_bytes(self.data[_COUNT_AT : _COUNT_AT + 4])


class Steady:
    """Sends `rows` over and over, to topics that date their records themselves."""

    def __init__(self, bench: Bench, job: Job, rows: Sequence[Row], rate: float) -> None:
        host, _, port = bench.kafka.bootstrap.rpartition(":")
        self._socket = socket.create_connection((host, int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._rate, self._sent = rate, 0
        self._began: float | None = None
        staged = bench.empty_inputs(job)
        size = max(1, round(rate * BATCH_SECONDS / job.partitions / len(staged)))
        bench.write(staged, rows, {"batch.num.messages": size})
        batches = []
        for number, topic in enumerate(staged):
            for partition in range(job.partitions):
                found = list(self._read(topic, partition))
                batches += [Batch(place / len(found), number, partition, data) for place, data in enumerate(found)]
        self._batches = cycle(sorted(batches))

    def send_what_is_due(self, topics: Sequence[str]) -> None:
        self._began = self._began or time.monotonic()
        due = (time.monotonic() - self._began) * self._rate
        while self._sent < due:
            batch = next(self._batches)
            records = struct.pack(">i", len(batch.data)) + batch.data
            no_transaction_no_answer = struct.pack(">hhi", -1, 0, 10_000)
            self._send(_PRODUCE, no_transaction_no_answer + _address(topics[batch.input], batch.partition) + records)
            self._sent += batch.records

    def flush(self) -> None:
        """Batches get no answer, but a broker takes one connection's requests in order."""
        self._send(_API_VERSIONS, b"")
        self._receive()

    def close(self) -> None:
        self._socket.close()

    def _read(self, topic: str, partition: int) -> Iterator[bytes]:
        everything, address = 2**30, _address(topic, partition)
        at_once = struct.pack(">iiiib", -1, 0, 0, everything, 0)
        self._send(_FETCH, at_once + address + struct.pack(">qi", 0, everything))
        answer = self._receive()
        start = 8 + len(address)
        error, end, *_ = struct.unpack_from(">hqqii", answer, start)
        at, records = start + 26, 0
        while at < len(answer):
            size = 12 + int.from_bytes(answer[at + 8 : at + 12])
            records += int.from_bytes(answer[at + _COUNT_AT : at + _COUNT_AT + 4])
            yield bytes(8) + answer[at + 8 : at + size]  # a batch to be written starts at offset 0
            at += size
        assert (error, records) == (0, end), f"read {records} of {end} records of {topic}, with error {error}"

    def _receive(self) -> bytes:
        with closing(self._socket.makefile("rb")) as stream:
            return stream.read(int.from_bytes(stream.read(4)))

    def _send(self, kind: tuple[int, int], body: bytes) -> None:
        header = struct.pack(">hhih", *kind, 0, -1)
        self._socket.sendall(struct.pack(">i", len(header) + len(body)) + header + body)


def _address(topic: str, partition: int) -> bytes:
    """A list of one topic, with a list of one partition."""
    return struct.pack(">ih", 1, len(topic)) + topic.encode() + struct.pack(">ii", 1, partition)
