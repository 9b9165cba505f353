"""Jobs whose stores expire by stream time, each with a total that shows whether it still has all its records."""

import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

from tailrace import JoinWindows, SessionWindows, SlidingWindows, StreamsBuilder, TimeWindows, serdes
from tests.harness.waiting import wait_for_value, wait_until

HOUR, DAY = 3_600_000, 86_400_000
FOREVER = {"retention.ms": -1}
KINDS = ("tumbling", "sliding", "session", "join", "versioned")


def days_ago(days):
    """The start of an hour, so that what follows soon after lies in one window."""
    return (int(time.time() * 1000) - days * DAY) // HOUR * HOUR


@dataclass
class Timed:
    """On two partitions. `hold` gives it records to keep, and `expect` asks for them with a later one."""

    kafka: object
    instances: object
    kind: str
    grace: timedelta = timedelta(0)

    def __post_init__(self):
        self.input, self.questions = (self.kafka.create_topic(partitions=2, config=FOREVER) for _ in range(2))
        self.output = self.kafka.create_topic(config=FOREVER)
        self._held, self._asked = Counter(), 0

    def start(self, properties=None, **options):
        return self.instances(self._topology(), properties, **options)

    def hold(self, count, at):
        for partition in range(2):
            records = [(f"k{partition}", "x", at + self._held[at] + n) for n in range(count)]
            self.kafka.produce(self.input, records, partition=partition)
        self._held[at] += count

    def settle(self):
        ends = {(self.input, number): end for number, end in self.kafka.end_offsets(self.input).items()}
        wait_until(lambda: ends.items() <= self.kafka.committed(self.instances.id).items())

    def expect(self, count, at):
        """That each partition still has `count` records from the time `at`."""
        self._asked += 1
        if self.kind in ("join", "versioned"):
            self.settle()
            times = [at + count] if self.kind == "join" else range(at, at + count)
            for number in range(2):
                self.kafka.produce(
                    self.questions, [(f"k{number}", f"{self._asked}", t) for t in times], partition=number
                )
            wait_for_value(self._answers, {"k0": count, "k1": count})
        else:
            self.hold(1, at)
            wait_for_value(self._largest, {"k0": count + self._asked, "k1": count + self._asked})

    def changelog(self):
        name = {"join": "n-this-join-store"}.get(self.kind, "n")
        return f"{self.instances.id}-{name}-changelog"

    def _answers(self):
        keys = [m.key().decode() for m in self.kafka.read(self.output) if m.value() == b"%d" % self._asked]
        return {key: keys.count(key) for key in set(keys)}

    def _largest(self):
        totals = [(m.key().decode(), int.from_bytes(m.value())) for m in self.kafka.read(self.output) if m.value()]
        return dict(sorted(totals))

    def _topology(self):
        builder, hour = StreamsBuilder(), timedelta(hours=1)
        if self.kind == "versioned":
            rows = builder.table(self.input, value=str, name="n", versioned=hour)
            builder.stream(self.questions, value=str).join(rows, lambda asked, _: asked).to(self.output, value=str)
            return builder
        records = builder.stream(self.input, value=str)
        if self.kind == "join":
            window = JoinWindows(before=hour, after=hour, grace=self.grace)
            pairs = records.join(
                builder.stream(self.questions, value=str), lambda _, asked: asked, window=window, name="n"
            )
            pairs.to(self.output, value=str)
            return builder
        windows = {"tumbling": TimeWindows, "sliding": SlidingWindows, "session": SessionWindows}[self.kind]
        counts = records.group_by_key().windowed_by(windows(hour, grace=self.grace)).count(name="n")
        counts.to_stream().select_key(lambda window, _: window.key, key=str).to(self.output, key=str, value=serdes.Long)
        return builder
