"""An `Application`'s worker, as the routes of a pod expect to find one."""

import asyncio
import os
import time
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import TypeVar

import msgspec

from tailrace.engine.worker import Worker
from tailrace.server.protocol.messages import Report, Request
from tailrace.server.protocol.queries import Locate, Read
from tailrace.server.protocol.refusals import Refused, Reply, unavailable
from tailrace.server.supervisor.host import REFRESH_SECONDS, Host, add_usage
from tailrace.server.worker.answering import reply_with, report_on, serve
from tailrace.server.worker.queries.allowance import Allowance
from tailrace.server.worker.queries.reading import Reader
from tailrace.spec.status import State, WorkerStatus

T = TypeVar("T")


class WorkerThread:
    """A `WorkerHandle` that calls the worker where a `Slot` would write to its socket."""

    def __init__(self, worker: Worker) -> None:
        self.report = Report(WorkerStatus(id=""))
        self._worker = worker
        self._reader = Reader(worker)
        self._allowance = Allowance()
        self._queries = ThreadPoolExecutor(1, "tailrace-queries")
        self._rest = 0.0

    async def refresh(self) -> None:
        self.report = report_on(self._worker)

    def status(self) -> WorkerStatus:
        status = msgspec.structs.replace(self._worker.status())
        add_usage(status, os.getpid())
        if self._worker.has_failed:
            status.state = State.FAILED
        return status

    async def ask(self, request: Request, expected: type[T], timeout: float = 2.0) -> T:
        return await _call(None, partial(serve, request, self._worker, self._worker.config), expected, timeout)

    async def query(self, request: Locate | Read, expected: type[T], timeout: float) -> T:
        return await _call(self._queries, partial(self._read, request), expected, timeout)

    def close(self) -> None:
        self._queries.shutdown(cancel_futures=True)

    def _read(self, request: Locate | Read) -> object:
        if self._rest > 0:
            time.sleep(self._rest)
        started = time.thread_time()
        try:
            return self._reader.answer(request)
        finally:
            self._rest = self._allowance.rest_after(time.thread_time() - started, time.monotonic())


async def _call(executor: Executor | None, work: Callable[[], object], expected: type[T], timeout: float) -> T:
    try:
        async with asyncio.timeout(timeout):
            reply = await asyncio.get_running_loop().run_in_executor(executor, reply_with, work)
    except TimeoutError:
        raise unavailable(f"The worker did not answer in {timeout:g} s.") from None
    return Reply.open(msgspec.msgpack.encode(reply), expected)


class EmbeddedHost(Host):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.config, worker.config.application_id)
        self._thread = WorkerThread(worker)
        self.slots = [self._thread]

    async def watch(self) -> None:
        """Keep the placement and the rates up to date, until cancelled."""
        while True:
            self._rates.observe(time.monotonic(), (await self.status()).workers)
            await asyncio.sleep(REFRESH_SECONDS)

    def close(self) -> None:
        self._thread.close()

    async def rebuild(self) -> None:
        message = "An Application cannot restart itself. Close it, and call clean_up() on a new one before start()."
        raise Refused(HTTPStatus.CONFLICT, "RebuildRefused", message)
