"""Text that flows into a word count, an independent count of it, and a watch on what comes out."""

import random
import threading
import time
from collections import Counter

from confluent_kafka import Consumer, TopicPartition

from tests.harness.cluster.installation import PATIENCE
from tests.harness.kafka import unique
from tests.harness.waiting import wait_for_value, wait_until

PARTITIONS = 6
_TICK = 0.05  # each partition gets a line this often
_VOCABULARY = 200  # words for each partition


class Traffic:
    """A context manager. The word `p3w17` is only ever sent to partition 3, so the output shows which input stalls."""

    def __init__(self, kafka, source, sink):
        self.kafka = kafka
        self.source, self.sink = source, sink
        for missing in {source, sink} - kafka.topics():
            kafka.create_topic(missing, PARTITIONS)
        self.counted = {}  # the last committed count of each word
        self._sent = []  # (timestamp, words) of each line
        self._counted_since = 0
        self._producer = kafka.producer({"compression.type": "lz4", "on_delivery": self._note_delivery})
        self._failures = []
        self._sending = threading.Lock()
        self._flowing, self._closed = threading.Event(), threading.Event()
        self._last_output, self._longest_gap = {}, 0.0
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._pour, self._watch)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        for thread in self._threads:
            thread.join()
        self._producer.purge()
        self._producer.flush(0)

    def flow(self):
        self._flowing.set()

    def pause(self):
        with self._sending:
            self._flowing.clear()
        assert self._producer.flush(PATIENCE) == 0

    def send(self, partition, words, *, line=None, key=None):
        """Send a line that should count as these words."""
        with self._sending:
            self._send(partition, words, line, key)

    def send_alone(self, partition, line):
        """Send a line that should count for nothing, and return its offset."""
        delivered = []
        with self._sending:
            self._producer.produce(
                self.source, line, None, partition, on_delivery=lambda _, sent: delivered.append(sent)
            )
        wait_until(lambda: delivered, "its delivery", timeout=PATIENCE)
        assert delivered[0].error() is None
        return delivered[0].offset()

    def add_new_words(self, count):
        """Grow the app's state by about this many keys."""
        prefix = unique("").strip("-")
        for line in range(count // 50):
            self.send(line % PARTITIONS, [f"n{prefix}x{line}x{word}" for word in range(50)])

    def backlog(self, application_id):
        """Input records that the app has not committed, by the broker's account."""
        committed = self.kafka.committed(application_id)
        ends = self.kafka.end_offsets(self.source)
        return sum(end - committed.get((self.source, partition), 0) for partition, end in ends.items())

    def expect_counts_since(self, timestamp):
        """After a reset to this time, in milliseconds, earlier lines count for nothing."""
        self._counted_since = timestamp

    def expected(self):
        return Counter(word for at, words in list(self._sent) if at >= self._counted_since for word in words)

    def assert_exact(self):
        """Pause, and wait until the output has the very counts of all that was sent. Then flow on, if it did."""
        __tracebackhide__ = True
        was_flowing = self._flowing.is_set()
        self.pause()
        # These take every path from an input to an output partition, so no duplicate can still be on its way.
        for partition in range(PARTITIONS):
            self.send(partition, [f"p{partition}last{word}" for word in range(10 * PARTITIONS)])
        self.pause()
        assert not self._failures
        expected, ever_sent = self.expected(), {word for _, words in self._sent for word in words}

        def mistakes():
            counted = dict(self.counted)
            wrong = {word: (counted.get(word), count) for word, count in expected.items() if counted.get(word) != count}
            wrong |= {word: (counted[word], None) for word in counted.keys() - ever_sent}
            return len(wrong), dict(list(wrong.items())[:5])

        wait_for_value(mistakes, (0, {}), "exact counts, shown as word: (output, sent)", timeout=PATIENCE, interval=0.2)
        if was_flowing:
            self.flow()

    def start_timing(self):
        self._last_output, self._longest_gap = {}, 0.0
        wait_for_value(lambda: len(self._last_output), 2 * PARTITIONS, "output on every path", timeout=PATIENCE)

    def longest_gap(self):
        """In seconds, since `start_timing`: the longest silence from any input partition or on any output one."""
        asked = time.monotonic()
        wait_until(lambda: min(self._last_output.copy().values()) > asked, "every silence to end", timeout=PATIENCE)
        return self._longest_gap

    def _send(self, partition, words, line, key):
        now = time.time_ns() // 1_000_000
        text = " ".join(words).capitalize() + "." if line is None else line
        self._producer.produce(self.source, text, key, partition, timestamp=now)
        self._sent.append((now, words))

    def _note_delivery(self, error, _message):
        if error is not None:
            self._failures.append(error)

    def _pour(self):
        choose = random.Random(1).randrange
        while not self._closed.wait(_TICK):
            with self._sending:
                for partition in range(PARTITIONS if self._flowing.is_set() else 0):
                    self._send(partition, [f"p{partition}w{choose(_VOCABULARY)}" for _ in range(5)], None, None)
            self._producer.poll(0)

    def _watch(self):
        settings = {"group.id": unique("watcher"), "isolation.level": "read_committed", "enable.auto.commit": False}
        consumer = Consumer(self.kafka.config | settings | {"fetch.wait.max.ms": 50})
        consumer.assign([TopicPartition(self.sink, partition, 0) for partition in range(PARTITIONS)])
        while not self._closed.is_set():
            messages = consumer.consume(10_000, _TICK)
            now = time.monotonic()
            for message in messages:
                if message.error() is not None:
                    continue  # librdkafka recovers by itself, and the counts show it if not
                word = message.key().decode()
                self.counted[word] = int.from_bytes(message.value())
                if word.startswith("p"):
                    for path in (word[:2], message.partition()):
                        self._longest_gap = max(self._longest_gap, now - self._last_output.get(path, now))
                        self._last_output[path] = now
        consumer.close()
