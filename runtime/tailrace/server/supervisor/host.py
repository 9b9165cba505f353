"""The workers behind one HTTP port, asked and described together. A `Pod` runs them as processes of its own."""

import asyncio
import contextlib
import os
import shutil
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from importlib import metadata
from typing import Protocol, TypeVar

import msgspec
import psutil

from tailrace.config import Config
from tailrace.errors import ConfigError
from tailrace.metrics.families import Family, merge
from tailrace.server.protocol.messages import Report, Request, SetPaused
from tailrace.server.protocol.queries import Locate, Read
from tailrace.server.protocol.refusals import Refused, unavailable
from tailrace.server.supervisor import health
from tailrace.server.supervisor.credentials import CredentialWatch
from tailrace.spec.plan_version import PLAN_VERSION
from tailrace.spec.status import Disk, Histogram, Placement, PodStatus, Problem, Reason, WorkerStatus

T = TypeVar("T")

REFRESH_SECONDS = 1.0
FRESH_SECONDS = 0.1  # however many clients ask, workers are asked no more often than this


class WorkerHandle(Protocol):
    """One worker, wherever it runs."""

    report: Report
    """As of the last `refresh`."""

    async def refresh(self) -> None: ...

    def status(self) -> WorkerStatus: ...

    async def ask(self, request: Request, expected: type[T], timeout: float = 2.0) -> T: ...

    async def query(self, request: Locate | Read, expected: type[T], timeout: float) -> T: ...


class QueryCounts:
    def __init__(self) -> None:
        self.by_status: Counter[int] = Counter({HTTPStatus.OK.value: 0})
        self.latency = Histogram(bounds=(0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5))


class Host(ABC):
    slots: Sequence[WorkerHandle]
    """In the order of the workers' numbers."""

    def __init__(self, config: Config | ConfigError, application_id: str | None) -> None:
        self._config = config if isinstance(config, Config) else None
        self._problems = [] if self._config else [Problem(reason=Reason.INVALID_CONFIG, message=str(config))]
        self.identity = PodStatus(
            tailrace_version=metadata.version("tailrace"),
            highest_plan_version=PLAN_VERSION,
            application_id=application_id,
            pod=os.environ.get("TAILRACE_POD"),
            revision=os.environ.get("TAILRACE_REVISION"),
            zone=os.environ.get("TAILRACE_ZONE") or None,
            endpoint=self._config.endpoint if self._config else None,
            started_at=int(time.time() * 1000),
        )
        self.queries = QueryCounts()
        self._credentials = CredentialWatch(self._config.credential_files if self._config else ())
        self._rates = health.Rates()
        self._refreshing: asyncio.Future[list[None]] | None = None
        self._refreshed_at = 0.0

    @property
    def name(self) -> str:
        return self.identity.pod or self.identity.endpoint or ""

    @abstractmethod
    async def rebuild(self) -> None:
        """Hand the tasks over, delete the local state, and start again, to restore it from the changelogs."""

    async def set_paused(self, paused: bool) -> None:
        await asyncio.gather(*(slot.ask(SetPaused(paused), bool) for slot in self.slots))

    async def ask_any(self, request: Request, expected: type[T], timeout: float = 2.0) -> T:
        """The answer of the first worker that can give one."""
        refused = unavailable("The pod has no workers: see /status.")
        for slot in self.slots:
            try:
                return await slot.ask(request, expected, timeout)
            except Refused as error:
                if not error.retryable:
                    raise
                refused = error
        raise refused

    def placement(self) -> dict[str, Placement]:
        """Who holds each task, by the latest plan that a worker here has seen."""
        reports = [slot.report for slot in self.slots if slot.report.status.plan is not None]
        return max(reports, key=lambda report: report.status.plan or 0).placement if reports else {}

    async def refresh(self) -> None:
        """Ask the workers for reports, and wait a little for them. One that is silent does not hold a probe up."""
        now = time.monotonic()
        if self._refreshing is None or now - self._refreshed_at > FRESH_SECONDS:
            self._refreshed_at = now
            self._refreshing = asyncio.gather(*(slot.refresh() for slot in self.slots))
        await asyncio.wait([self._refreshing], timeout=0.5)

    async def status(self) -> PodStatus:
        await self.refresh()
        return self.describe()

    def describe(self) -> PodStatus:
        """By what is known without asking."""
        workers = [slot.status() for slot in self.slots]
        disk = self._disk(workers)
        identity = msgspec.structs.replace(
            self.identity,
            input_rate=self._rates.input_rate,
            busy_fraction=self._rates.busy_fraction,
            credentials_changed=self._credentials.changed(),
            disk=disk,
        )
        return health.summarize(identity, workers, [*self._problems, *health.disk_problems(disk)])

    def metrics(self, users_own: Iterable[list[Family]]) -> bytes:
        """In Prometheus' text format, with what each worker has of the user's own."""
        from tailrace.metrics import exposition  # a pod that nobody scrapes is spared prometheus_client

        others = merge(enumerate(users_own), self.identity.application_id or "")
        return exposition.render(self.describe(), self.queries.by_status.copy(), self.queries.latency, others)

    def _disk(self, workers: Sequence[WorkerStatus]) -> Disk | None:
        if self._config is None:
            return None
        try:
            usage = shutil.disk_usage(self._config.state_dir)
        except OSError:
            return None
        # Not `usage.total`, which counts blocks that only root may use.
        capacity = usage.used + usage.free
        return Disk(capacity_bytes=capacity, available_bytes=usage.free, largest_stores=health.largest_stores(workers))


def add_usage(status: WorkerStatus, pid: int) -> None:
    status.pid = pid
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        status.memory_bytes = process.memory_info().rss
        status.memory = None if status.memory is None else status.memory.within(status.memory_bytes)
        status.cpu_seconds = sum(process.cpu_times()[:2])
