"""The soak's two pods. A leak needs a process that lasts, so only the `victim` is ever killed."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from benchmarks.soak.records import GROUPS, START, group_of
from benchmarks.throughput.bench import Bench
from benchmarks.throughput.report import ROOT
from benchmarks.usage import MB
from tailrace.spec.status import PodStatus, Reason, known_sum
from tests.harness.workers import App

BUDGET_MB = 256
PARTITIONS = 2
SESSION_SECONDS = 10
PROPERTIES = {
    "tailrace.memory.bytes": BUDGET_MB * MB,
    "session.timeout.ms": 1000 * SESSION_SECONDS,
    "num.standby.replicas": 1,  # so both pods hold every store all the time, and samples can be compared
    "commit.interval.ms": 500,
}


class Fleet:
    def __init__(self, bench: Bench, directory: Path) -> None:
        self.bench = bench
        self.input, self.output, names, groups = (bench.kafka.create_topic(partitions=PARTITIONS) for _ in range(4))
        for table in (names, groups):
            bench.kafka.produce(table, [(group_of(n), group_of(n).upper(), START - 1) for n in range(GROUPS)])
        topics = {"INPUT": self.input, "OUTPUT": self.output, "NAMES": names, "GROUPS": groups}
        app = App(bench.kafka.bootstrap, directory, "benchmarks.soak.program", PROPERTIES, search_path=[ROOT], **topics)
        self.dead_letters = f"{app.id}-dead-letters"
        self.pods = self.survivor, self.victim = app.pod(), app.pod()

    def __enter__(self) -> Self:
        try:
            for pod in self.pods:
                pod.start()
            self.survivor.wait_for(lambda status: status.ready and status.workers[0].settled, timeout=600)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for pod in self.pods:
            pod.kill()

    def troubles(self) -> list[str]:
        """What no fault should have caused, and no waiting would mend."""
        found = [f"{pod.name} has exited by itself" for pod in self.pods if not pod.running]
        for status in self._statuses():
            found += [problem.message for problem in status.problems if problem.reason == Reason.RECORD_FAILED]
            if status.pod == self.survivor.name and any(worker.restarts for worker in status.workers):
                found.append(f"The worker of {status.pod} has died by itself")
        return found

    def input_lag(self) -> int | None:
        """None while it is unknown, as when a task is moving."""
        statuses = self._statuses()
        lags = [
            each.lag for s in statuses for task in s.active_tasks for each in task.inputs if each.topic == self.input
        ]
        return known_sum(lags) if len(lags) == PARTITIONS else None

    def _statuses(self) -> list[PodStatus]:
        statuses = []
        for pod in self.pods:
            with suppress(OSError):  # it is starting, or the machine is busy
                statuses.append(pod.status())
        return statuses
