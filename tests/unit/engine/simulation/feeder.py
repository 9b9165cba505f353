"""Creates a program's topics, writes a case's inputs to them, and knows which of those are to be taken."""

import json
from collections import deque
from typing import NamedTuple
from unittest.mock import patch

from tailrace.partitioner import PARTITIONERS
from tailrace.testing.memory import SimulatedClock
from tailrace.times import DAY_MS, UNKNOWN
from tests.unit.engine.simulation.case import Input
from tests.unit.engine.simulation.flow import TICK_MS
from tests.unit.engine.simulation.program import FATAL_FLAWS, MAIN, SECOND

START_MS = 1_800_000_000_000
FIRST_TIMESTAMP = START_MS - 30 * DAY_MS
"""Older than a broker's default retention, which must not cost a changelog anything."""
FORGED = ("tailrace.weight", b"1000")

_SETTINGS = {
    "compacted": {"cleanup.policy": "compact"},
    "global": {"cleanup.policy": "compact"},
    "narrow": {"max.message.bytes": "100"},
}


class Sent(NamedTuple):
    """A record in the main topic."""

    partition: int
    offset: int
    id: int
    record: Input


class Feeder:
    def __init__(self, cluster, program, inputs):
        """The inputs come with their ids."""
        self._cluster, self._program, self._inputs = cluster, program, inputs
        self.is_backlog = "backlog" in program.topics.values()
        """A task takes two topics in an order that is certain only if both were written before it started."""
        self.has_moved = False
        self._unsent, self._sent = deque(inputs), []
        self.replayed = []
        """The mended records, each with the offset before which its letter was taken."""
        self._taken_before, self._starts = [], dict.fromkeys(range(program.partitions), 0)
        self._dated_by_broker = {MAIN, SECOND} if "ingestion" in program.case.source else set()
        for topic, kind in program.topics.items():
            settings = {"message.timestamp.type": "LogAppendTime"} if topic in self._dated_by_broker else {}
            cluster.create_topic(topic, program.partitions, {"retention.ms": "-1"} | settings | _SETTINGS.get(kind, {}))

    # Writing

    def send_tables(self):
        """Those that are read whole before anything else."""
        for id, record in self._inputs:
            if record.side:
                self._write_to({"global", "preloaded"}, id, record)

    def send_copies(self):
        """For steps that read a topic of their own. With `idle=`, a pause would make the records after it late."""
        for id, record in self._inputs:
            self._write_to({"idle", "copy", "spelt"}, id, record._replace(flaw=None))
            self._write_to({"undated"}, id, record._replace(flaw="undated"))

    def send(self, count=None):
        for _ in range(len(self._unsent) if count is None else min(count, len(self._unsent))):
            id, record = self._unsent.popleft()
            if record.side:
                self._write_to({"backlog", "compacted", "crc32"}, id, record)
            elif record.flaw not in FATAL_FLAWS or not self._program.is_reference or id in self._program.mended:
                message = self._write(MAIN, id, record)
                self._sent.append(Sent(message.partition(), message.offset(), id, record))

    def send_one_pass(self):
        """Up to where a reset went back to earlier records. Says whether any are left."""
        last = -1
        while self._unsent:
            id, record = self._unsent[0]
            if not record.side:
                if id <= last:
                    break
                last = id
            self.send(1)
        return bool(self._unsent)

    def _write_to(self, kinds, id, record):
        for topic, kind in self._program.topics.items():
            if kind in kinds and (record.key is not None or kind == "backlog"):
                self._write(topic, id, record)

    def _write(self, topic, id, record):
        key = None if record.key is None else record.key.encode()
        fields = {"n": record.n or 0, "id": id} | ({} if record.flaw is None else {"flaw": record.flaw})
        value = None if record.n is None and record.flaw is None else json.dumps(fields).encode()
        headers = [("tenant", key), ("trace", str(id).encode())]
        if record.flaw == "garbage":
            value = b"{"
        elif record.flaw == "forged" and not self._program.is_reference:
            headers.append(FORGED)
        kind = self._program.topics[topic]
        if kind == "spelt":
            key = self._spelt(record.key, id)
        place = PARTITIONERS["CRC32" if kind in ("crc32", "spelt") else "murmur2"]
        partition, timestamp = 0 if key is None else place(key, self._program.partitions), self._date(record)
        if topic not in self._dated_by_broker:
            return self._cluster.write(topic, key, value, timestamp, headers, partition)
        with patch.object(self._cluster, "clock", SimulatedClock(timestamp)):  # so that both runs get the same time
            return self._cluster.write(topic, key, value, START_MS, headers, partition)

    def _spelt(self, name, id):
        fields = [("id", name), ("shop", 1)]
        way = 0 if self._program.is_reference else id
        return json.dumps(dict(fields[:: -1 if way % 2 else 1]), indent=way % 3 or None).encode()

    def _date(self, record):
        if record.flaw in ("future", "ahead"):
            return START_MS + 1000 * DAY_MS
        if record.flaw == "undated":
            return UNKNOWN
        if record.flaw in FATAL_FLAWS and self.is_backlog:
            return FIRST_TIMESTAMP - 10 * TICK_MS  # or it would hold up the records behind it while it waits
        return FIRST_TIMESTAMP + record.tick * TICK_MS

    # What is to be taken

    def move(self, starts, committed=None):
        """The main topic is now read from these offsets. If state is kept, it holds all before the committed ones."""
        is_kept = committed is not None
        self._taken_before = self._taken(lambda each: each.offset < committed.get(each.partition, 0)) if is_kept else []
        self._starts = starts
        self.has_moved |= is_kept or any(starts.values())

    def take_again(self, sent, before):
        self.replayed.append((before, sent))

    def _taken(self, so_far=lambda _each: True):
        since = (each for each in self._sent if each.offset >= self._starts[each.partition] and so_far(each))
        return [*self._taken_before, *since]

    @property
    def taken(self):
        """The inputs, with their ids, that have the same effect as this run's if each is taken once."""
        if not self.has_moved and not self._program.mended:
            return self._inputs
        taken = [each for each in self._taken() if each.id not in self._program.mended]
        for before, sent in self.replayed:
            later = (at for at, each in enumerate(taken) if each.partition == sent.partition and each.offset >= before)
            taken.insert(next(later, len(taken)), sent._replace(offset=-1))
        return [*(each for each in self._inputs if each[1].side), *(each[2:] for each in taken)]

    @property
    def doomed(self):
        """The records that go to `on_error` whenever they are read."""
        return [each for each in self._sent if each.record.flaw in FATAL_FLAWS]

    @property
    def failures(self):
        """The same, as often as each is taken."""
        return [each for each in self._taken() if each.record.flaw in FATAL_FLAWS]
