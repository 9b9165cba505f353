"""Creates a program's topics, and writes a case's inputs to them."""

import json
from collections import deque

from tailrace.partitioner import partition_of
from tailrace.times import DAY_MS
from tests.unit.engine.simulation.flow import TICK_MS
from tests.unit.engine.simulation.program import FATAL_FLAWS, MAIN

START_MS = 1_800_000_000_000
FIRST_TIMESTAMP = START_MS - 30 * DAY_MS
"""Older than a broker's default retention, which must not cost a changelog anything."""
FORGED = ("tailrace.weight", b"1000")

_SETTINGS = {
    "compacted": {"cleanup.policy": "compact"},
    "global": {"cleanup.policy": "compact"},
    "narrow": {"max.message.bytes": "100"},
}


class Feeder:
    def __init__(self, cluster, program):
        self._cluster, self._program = cluster, program
        self.is_backlog = "backlog" in program.topics.values()
        """A task takes two topics in an order that is certain only if both were written before it started."""
        self.doomed = []
        """The partition, offset and flaw of each record that must go to `on_error`."""
        self._unsent = deque(enumerate(program.case.inputs))
        for topic, kind in program.topics.items():
            cluster.create_topic(topic, program.partitions, {"retention.ms": "-1"} | _SETTINGS.get(kind, {}))

    def send_tables(self):
        """Those that are read whole before anything else."""
        for id, record in self._unsent:
            if record.side:
                self._write_to({"global", "preloaded"}, id, record)

    def send_idle_inputs(self):
        """These too are written at once: time moves on in a pause, and would make the records after it late."""
        for id, record in enumerate(self._program.case.inputs):
            self._write_to({"idle"}, id, record._replace(flaw=None))

    def send(self, count=None):
        for _ in range(len(self._unsent) if count is None else min(count, len(self._unsent))):
            id, record = self._unsent.popleft()
            if record.side:
                self._write_to({"backlog", "compacted"}, id, record)
            elif record.flaw not in FATAL_FLAWS:
                self._write(MAIN, id, record)
            elif not self._program.is_reference:
                message = self._write(MAIN, id, record)
                self.doomed.append((message.partition(), message.offset(), record.flaw))

    def _write_to(self, kinds, id, record):
        for topic, kind in self._program.topics.items():
            if kind in kinds and (record.key is not None or kind == "backlog"):
                self._write(topic, id, record)

    def _write(self, topic, id, record):
        key = None if record.key is None else record.key.encode()
        fields = {"n": record.n or 0, "id": id} | ({} if record.flaw is None else {"flaw": record.flaw})
        value = None if record.n is None and record.flaw is None else json.dumps(fields).encode()
        headers = [("tenant", key), ("trace", str(id).encode())]
        timestamp = FIRST_TIMESTAMP + record.tick * TICK_MS
        if record.flaw == "garbage":
            value = b"{"
        elif record.flaw == "forged" and not self._program.is_reference:
            headers.append(FORGED)
        if record.flaw == "future":
            timestamp = START_MS + 1000 * DAY_MS
        elif record.flaw in FATAL_FLAWS and self.is_backlog:
            timestamp = FIRST_TIMESTAMP - 10 * TICK_MS  # or it would hold up the records behind it while it waits
        partition = 0 if key is None else partition_of(key, self._program.partitions)
        return self._cluster.write(topic, key, value, timestamp, headers, partition)
