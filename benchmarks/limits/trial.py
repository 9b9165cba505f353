"""One load's run: its topics, its pod, and the limits that the pod must keep."""

import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import reduce
from pathlib import Path
from typing import Self

from benchmarks.throughput.bench import KEEP_FOREVER, Bench, Digest, RunFailed, pairs_of
from benchmarks.throughput.jobs import Pair
from benchmarks.throughput.report import ROOT
from benchmarks.usage import MB, Usage
from tailrace.spec.status import PodStatus
from tests.harness.workers import App, Pod

PATIENCE = 600
"""Seconds without progress, after which a pod counts as stalled."""


class Trial:
    pod: Pod
    _usage: Usage

    def __init__(self, bench: Bench, program: str, budget_mb: int) -> None:
        self.bench = bench
        self.id = bench.new_name()
        self.input, self.second_input, self.output = (f"{self.id}-{name}" for name in ("in", "second-in", "out"))
        self._program = program
        self._budget_mb = budget_mb
        self._figures: dict[str, float] = {}
        self._excesses: list[str] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.callback(self.bench.delete_topics, self.id)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def create_topics(self, partitions: int) -> None:
        self.bench.kafka.create_topic(self.input, partitions, KEEP_FOREVER)
        for topic in (self.second_input, self.output):
            self.bench.kafka.create_topic(topic, 1, KEEP_FOREVER)

    def start(self) -> None:
        """Starts a pod of one worker, with default settings but for its memory."""
        app = App(
            self.bench.kafka.bootstrap,
            Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tailrace-bench-"))),
            f"benchmarks.limits.programs:{self._program}",
            {"application.id": self.id, "tailrace.memory.bytes": self._budget_mb * MB},
            search_path=[ROOT],
            BENCH_INPUT=self.input,
            BENCH_SECOND_INPUT=self.second_input,
            BENCH_OUTPUT=self.output,
        )
        self.pod = app.start()
        self._cleanup.callback(self.pod.kill)
        self._usage = Usage(self.pod.processes()[0].pid)

    def wait_for(self, condition: Callable[[PodStatus], bool]) -> None:
        """Fails as soon as the pod has lost its worker, parked a task or stalled."""
        progress, deadline = 0, time.monotonic() + PATIENCE
        while self.pod.running and time.monotonic() < deadline:
            self._usage.sample()
            with suppress(OSError):  # it is not listening yet
                status = self.pod.status()
                if any(worker.restarts for worker in status.workers):
                    raise self.fail("the worker died")
                if status.state == "failed" or any(task.state == "parked" for task in status.tasks):
                    raise self.fail(" ".join(problem.message for problem in status.problems))
                if condition(status):
                    return
                # The commits of a release move no offset, so `commits` leaves them out.
                written = sum(count for worker in status.workers for count in worker.counters.records_out.values())
                if status.commits + written > progress:
                    progress, deadline = status.commits + written, time.monotonic() + PATIENCE
            time.sleep(0.5)
        raise self.fail("the pod stalled" if self.pod.running else "the pod ended")

    def wait_until_read(self, topic: str, records: int) -> None:
        self.wait_for(lambda status: sum(w.counters.records_in.get(topic, 0) for w in status.workers) >= records)

    def wait_until_written(self, records: int) -> None:
        self.wait_for(lambda status: sum(w.counters.records_out.get(self.output, 0) for w in status.workers) >= records)

    def check_topic(self, topic: str, expected: Iterable[Pair]) -> None:
        """The topic must have just these records, in any order."""
        found = reduce(Digest.plus, map(pairs_of, self.bench.read(topic)), Digest())
        if found != (wanted := Digest().plus(expected)):
            raise self.fail(f"wrong output: {found.count:,} results, which are not the {wanted.count:,} expected")

    def limit(self, name: str, value: float, most: float) -> None:
        """Records a figure. The trial goes on if it is too high, and fails at its end."""
        self._figures[name] = value
        if value > most:
            self._excesses.append(f"{name} is {value:,.0f}, over {most:,.0f}")

    def figures(self) -> dict[str, float]:
        self.limit("peak_mb", self._usage.peak_mb(), self._budget_mb)
        if self._excesses:
            raise RunFailed("; ".join(self._excesses))
        return {**self._figures, "cpu_seconds": self._usage.cpu_seconds()}

    def fail(self, what: str) -> RunFailed:
        return RunFailed("\n    ".join([what, *self.pod.log.splitlines()[-10:]]))
