"""Steady input, and steady queries whose answers are checked."""

import http.client
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http import HTTPStatus

from benchmarks.soak.fleet import Fleet
from benchmarks.soak.records import count_at, is_good, key_of, time_of, value_of
from tests.harness.web import call


@contextmanager
def repeating(work: Callable[[], None], seconds: float) -> Iterator[None]:
    """On a thread of its own. What it raises is raised at the end."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            work()

    with ThreadPoolExecutor(1) as thread:
        repeated = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        repeated.result()


class Feeder:
    def __init__(self, fleet: Fleet, rate: float) -> None:
        self._topic, self._rate = fleet.input, rate
        self._producer = fleet.bench.kafka.producer({"message.timeout.ms": 0, "log_level": 0})
        self._began, self._sent = time.monotonic(), 0

    def send(self) -> None:
        due = round((time.monotonic() - self._began) * self._rate)
        for number in range(self._sent, due):
            self._producer.produce(self._topic, value_of(number), key_of(number), timestamp=time_of(number))
        self._sent = due
        self._producer.poll(0)

    def finish(self) -> int:
        """How many records it has sent."""
        self._producer.flush()
        return self._sent


class Querier:
    """A pod may be down or ask for a retry. What it does answer must be right."""

    def __init__(self, fleet: Fleet) -> None:
        self.answered = 0
        self._pods = fleet.pods
        self._turns = itertools.count()
        self._known: set[str] = set()
        self._wrong: list[str] = []

    def ask(self) -> None:
        turn = next(self._turns)
        pod, key = self._pods[turn % 2], None if turn % 9 == 0 else key_of(turn)
        with suppress(OSError, http.client.HTTPException):
            if turn % 61 == 0:
                call(pod, "/metrics")
            answer = call(pod, "/stores/disk/keys" if key is None else f"/stores/disk/keys/{key}")
            if answer.status == HTTPStatus.OK:
                self.answered += 1
                for row in answer.json["rows"] if key is None else [answer.json]:
                    self._check(row)
            elif not answer.json["retryable"] and (answer.status != HTTPStatus.NOT_FOUND or key in self._known):
                self._wrong.append(answer.text)

    def failures(self) -> list[str]:
        if self._wrong:
            return [f"{len(self._wrong):,} answers to queries were wrong, such as {self._wrong[0]}"]
        return [] if self.answered else ["No query was answered"]

    def _check(self, row: dict) -> None:
        count, number = row["value"]
        self._known.add(row["key"])
        if not is_good(number) or (row["key"], count) != (key_of(number), count_at(number)):
            self._wrong.append(str(row))
