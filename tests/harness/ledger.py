"""An application whose output shows every lost or doubled record, steady input for it, and the audit.

Each input record has a number of its own. One branch repartitions it to an account and emits, for every record, that
number beside the account's running count. The other counts by account with all folding on.
"""

import json
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.harness.waiting import wait_until

ACCOUNTS = 101

TOPOLOGY = f"""
import os

from tailrace import StreamsBuilder, serdes

def account(_key, number):
    return f"account-{{number % {ACCOUNTS}}}"

builder = StreamsBuilder()
numbers = builder.stream(os.environ["INPUT"], value=int)
(numbers.group_by(account)
    .aggregate(lambda: [0, 0], lambda _key, number, total: [total[0] + 1, number], name="entries", cache=False)
    .to_stream()
    .to(os.environ["ENTRIES"]))
numbers.group_by(account).count(name="totals").to_stream().to(os.environ["TOTALS"], value=serdes.Long)
"""


@dataclass(frozen=True)
class Audit:
    records: int
    lost: int
    doubled: int
    """Entries for a number beyond the times that the input holds it."""
    miscounted: int
    """Entries whose count is not one more than the account's last: its state was wrong."""
    wrong_totals: int

    @property
    def exact(self):
        return not (self.lost or self.doubled or self.miscounted or self.wrong_totals)


def audit(sent, entries, totals, repeats=()):
    """`sent` records were numbered from 0. `entries` are `(account, count, number)`, each account's in order.

    `repeats` has a number once for each further copy of it in the input.
    """
    seen, last, miscounted = Counter(), defaultdict(int), 0
    for account, count, number in entries:
        seen[number] += 1
        miscounted += count != last[account] + 1
        last[account] = count
    numbers = Counter([*range(sent), *repeats])
    expected = Counter(f"account-{number % ACCOUNTS}" for number in numbers.elements())
    wrong = sum(totals.get(account) != expected.get(account) for account in expected.keys() | totals.keys())
    return Audit(sent, (numbers - seen).total(), (seen - numbers).total(), miscounted, wrong)


class Ledger:
    """The application's topics. While it is entered as a context manager, records flow in."""

    def __init__(self, kafka, partitions=4, rate=200):
        self.kafka = kafka
        self.rate = rate
        self.sent = 0
        self.topics = {name: kafka.create_topic(partitions=partitions) for name in ("INPUT", "ENTRIES", "TOTALS")}
        self._failures = []
        self._producer = kafka.producer({"message.timeout.ms": 0, "linger.ms": 10, "log_level": 0})
        self._stop = threading.Event()

    def send(self, count):
        for number in range(self.sent, self.sent + count):
            self._producer.produce(self.topics["INPUT"], str(number), str(number), on_delivery=self._delivered)
        self.sent += count
        self._producer.poll(0)

    def __enter__(self):
        self._stop.clear()
        self._thread = threading.Thread(target=self._flow, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def audit(self):
        """What a read_committed consumer finds now."""
        messages = self.kafka.read(self.topics["ENTRIES"])
        entries = [(message.key().decode(), *json.loads(message.value())) for message in messages]
        totals = self.kafka.counts(self.topics["TOTALS"])
        found = audit(self.sent, entries, totals)
        return audit(self.sent, entries, totals, self._repeats()) if found.doubled else found

    def final_audit(self, timeout=90):
        """Wait until all that was sent has come out, or should have."""
        assert self._producer.flush(timeout) == 0, "the input was not delivered"
        assert not self._failures, self._failures[0]
        deadline = time.monotonic() + timeout

        def finished():
            found = self.audit()
            hopeless = found.doubled or found.miscounted or time.monotonic() > deadline
            return found if found.exact or hopeless else None

        return wait_until(finished, "the output", timeout=2 * timeout, interval=0.3)

    def wait_until_nothing_is_lost(self):
        wait_until(lambda: self.audit().lost == 0, "every record to come out at least once", interval=0.3)

    def _repeats(self):
        """Outside a transaction, librdkafka can write a batch twice as a leader changes (its issue 4953)."""
        written = Counter(int(message.value()) for message in self.kafka.read(self.topics["INPUT"]))
        return list((written - Counter(written.keys())).elements())

    def _flow(self):
        while not self._stop.wait(0.02):
            self.send(max(1, self.rate // 50))

    def _delivered(self, error, _message):
        if error is not None:
            self._failures.append(error)
