"""One of a pod's places for a worker: it starts the process, asks it things, and starts it again if it dies."""

import asyncio
import contextlib
import logging
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import msgspec

from tailrace.server.protocol.messages import GetReport, LastWords, Launch, Report, Request
from tailrace.server.protocol.refusals import Refused, Reply, unavailable
from tailrace.server.supervisor.host import add_usage
from tailrace.server.supervisor.link import Link, NoAnswer
from tailrace.server.supervisor.spawning import Spawned, spawn
from tailrace.spec.status import STALE_SECONDS, Problem, Reason, Severity, Staleness, StaleReason, State, WorkerStatus

T = TypeVar("T")
log = logging.getLogger(__name__)

STEADY_SECONDS = 60.0  # a worker that has run this long is no longer in a crash loop
LONGEST_DELAY_SECONDS = 30.0
SLOW_IMPORT_SECONDS = 60.0
LONGEST_STUCK_SECONDS = 60.0  # once /healthz fails, which leaves whatever probes it the time to act first


class Slot:
    def __init__(self, launch: Launch, first: Spawned, stall_seconds: float) -> None:
        self.launch = launch
        self.report = self._blank_report()
        self._spawned = first
        self._stall_seconds = stall_seconds
        self._control: Link | None = None
        self._queries: Link | None = None
        self._stopping = asyncio.Event()
        self._restarts = 0
        self._last_words: LastWords | None = None
        self._plan_version: int | None = None  # the last that an earlier process saw, which decides on a rollback
        self._started_at = time.monotonic()
        self._silent_since: float | None = None
        self._stuck_since: float | None = None
        self._ended_for: Problem | None = None

    async def run(self, give_up: Callable[[LastWords], bool], failed_in_stopping: Callable[[LastWords], None]) -> bool:
        """Keep a worker running until `stop`, or until `give_up` says so. Returns whether the last one ended well."""
        delay = 0.0
        while True:
            words = await self._until_exit()
            if self._stopping.is_set():
                if words is not None:
                    failed_in_stopping(words)
                return words is None
            self._last_words = words = words or _unexplained(self.launch.slot, 0)
            self._plan_version = words.plan_version or self._plan_version
            if give_up(words):
                return False
            if time.monotonic() - self._started_at > STEADY_SECONDS:
                delay = 0.0
            if not words.crashed:
                delay = max(delay, 5.0)
            again = f"Starting it again in {delay:g} s." if delay > 0 else "Starting it again."
            log.error("%s %s\n%s", words.problem.message, again, words.details)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), delay)
            if self._stopping.is_set():
                return True
            delay = min(max(2 * delay, 0.5), LONGEST_DELAY_SECONDS)
            self._restarts += 1
            self._respawn()

    def stop(self) -> None:
        """Have the worker hand its tasks over and exit."""
        self._stopping.set()
        self._spawned.process.terminate()

    def kill(self) -> None:
        self._stopping.set()
        self._spawned.process.kill()

    def end_if_stuck(self, problem: Problem | None) -> None:
        """`problem` is one that only a restart mends. Outside Kubernetes nothing else would restart the worker."""
        if problem is None or self.report.status.id == "":
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = time.monotonic()
        elif time.monotonic() > self._stuck_since + min(2 * self._stall_seconds, LONGEST_STUCK_SECONDS):
            self._ended_for = problem
            self._spawned.process.kill()

    def reopen(self) -> None:
        """Undo `stop`, once `run` has returned."""
        self._stopping.clear()
        self._respawn()

    async def ask(self, request: Request, expected: type[T], timeout: float = 2.0) -> T:
        return await self._ask(self._control, request, expected, timeout)

    async def query(self, request: object, expected: type[T], timeout: float) -> T:
        return await self._ask(self._queries, request, expected, timeout)

    async def refresh(self) -> None:
        """Bring `report` up to date, if the worker answers."""
        if self._control is None:
            return
        if self._silent_since is None:
            self._silent_since = time.monotonic()
        with contextlib.suppress(NoAnswer, Refused):
            self.report = Reply.open(await self._control.ask(GetReport(), STALE_SECONDS), Report)
            self._silent_since = None

    def status(self) -> WorkerStatus:
        """The worker's last word on itself, corrected by what only its parent can know."""
        status = msgspec.structs.replace(self.report.status, restarts=self._restarts)
        status.problems = list(status.problems)
        status.plan_version = status.plan_version or self._plan_version
        if self._control is not None:
            add_usage(status, self._spawned.process.pid)
            self._add_silence(status)
        self._add_last_words(status)
        if self._stopping.is_set():
            status.state = State.STOPPED if self._control is None else State.DRAINING
        return status

    def _add_silence(self, status: WorkerStatus) -> None:
        silence = 0.0 if self._silent_since is None else time.monotonic() - self._silent_since
        importing = status.id == ""
        if silence <= min(SLOW_IMPORT_SECONDS if importing else STALE_SECONDS, self._stall_seconds):
            return
        status.tasks = [task.without_lags() for task in status.tasks]
        status.settled = None
        cause = f"still importing {self.launch.module}" if importing else "frozen, or in a call that holds the GIL"
        message = (
            f"Worker {self.launch.slot} has not answered for a while: it is {cause}. "
            f"After max.poll.interval.ms ({self._stall_seconds:g} s) it counts as dead."
        )
        severity = Severity.ERROR if silence > self._stall_seconds else Severity.WARNING
        status.problems.append(Problem(reason=Reason.STALLED, message=message, severity=severity))
        if not importing:
            status.stale = Staleness(reason=StaleReason.SILENT, message=message, seconds=silence)

    def _add_last_words(self, status: WorkerStatus) -> None:
        words = self._last_words
        if words is None:
            return
        # The verdict on the last process stands until the next has got further, so that it does not flicker.
        running_for = time.monotonic() - self._started_at
        if self._control is None or (status.state == State.STARTING and running_for < STEADY_SECONDS):
            status.problems.append(words.problem)
            status.state = State.STARTING if words.crashed else State.FAILED
        elif words.crashed and running_for < STEADY_SECONDS:
            status.problems.append(msgspec.structs.replace(words.problem, severity=Severity.WARNING))

    async def _ask(self, link: Link | None, request: object, expected: type[T], timeout: float) -> T:
        try:
            if link is None:
                raise NoAnswer("the worker is not running")
            return Reply.open(await link.ask(request, timeout), expected)
        except NoAnswer as error:
            raise unavailable(f"Worker {self.launch.slot} cannot answer now: {error}.") from None

    async def _until_exit(self) -> LastWords | None:
        process = self._spawned.process
        control = self._control = await Link.over(self._spawned.control, capacity=1024)
        queries = self._queries = await Link.over(self._spawned.queries, capacity=4096)
        with ThreadPoolExecutor(1, "wait") as waiter:
            try:
                code = await asyncio.get_running_loop().run_in_executor(waiter, process.wait)
            finally:
                process.kill()
        # Its last words may still be in the socket, which a process forked by the user's code could hold open.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(control.closed.wait(), 0.2)
        control.close()
        queries.close()
        self._control = self._queries = self._silent_since = None
        self._plan_version = self.report.status.plan_version or self._plan_version
        self.report = self._blank_report()
        stuck, self._ended_for = self._ended_for, None
        if stuck is not None:
            message = f"Worker {self.launch.slot} was killed, since it was stuck. {stuck.message}"
            return LastWords(Problem(reason=Reason.WORKER_CRASHED, message=message), crashed=True)
        if control.unasked is not None:
            return msgspec.msgpack.decode(control.unasked, type=LastWords)
        # A worker that is still importing holds nothing, and lets SIGTERM end it.
        asked_to = self._stopping.is_set() and code == -signal.SIGTERM
        return None if code == 0 or asked_to else _unexplained(self.launch.slot, code)

    def _respawn(self) -> None:
        self._spawned = spawn(self.launch)
        self._started_at = time.monotonic()

    def _blank_report(self) -> Report:
        return Report(WorkerStatus(id=""))


def _unexplained(slot: int, code: int) -> LastWords:
    if code == -signal.SIGKILL:
        how = "was killed (SIGKILL). If nobody did that, it ran out of memory: raise the limit."
    elif code < 0:
        how = f"was ended by a signal: {signal.strsignal(-code)}."
    else:
        how = f"exited with status {code}."
    return LastWords(Problem(reason=Reason.WORKER_CRASHED, message=f"Worker {slot} {how}"), crashed=True)
