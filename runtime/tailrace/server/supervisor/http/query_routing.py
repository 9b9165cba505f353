"""Getting a query to the workers that can answer it, in this pod or another.

The plan says only where to ask. A worker answers only for a task that it runs, has restored and holds a lease on, so a
stale plan costs a retry and never a wrong answer. And only the active copy of every partition that could hold a key may
call it absent.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from typing import TypeVar

import msgspec

from tailrace.errors import MALFORMED
from tailrace.server.protocol.queries import Locate, Location, Part, Query, Read
from tailrace.server.protocol.refusals import Refused, unavailable
from tailrace.server.supervisor.host import Host, WorkerHandle
from tailrace.server.supervisor.http.peers import Peers
from tailrace.spec.status import Placement

T = TypeVar("T")
C = TypeVar("C")

PEER_PATH = "/peer/read"
RAW_PEER_PATH = "/peer/read-raw"  # release 0.1.0 would take a raw key for text, and call it absent
ATTEMPT_SECONDS = 2.0
PATIENCE_SECONDS = 3.0  # a hand-over takes less; a restoration takes more, and the caller should hear of it
PARALLEL_READS = 16  # for one query
PARALLEL_SCANS = 2  # in this pod's workers, so that a lookup never waits behind more


class Router:
    def __init__(self, pod: Host, peers: Peers) -> None:
        self._pod = pod
        self._peers = peers
        self._turn = itertools.count()
        self._scanning = asyncio.Semaphore(PARALLEL_SCANS)

    async def locate(self, query: Query) -> Location:
        async def attempt() -> Location:
            turn = next(self._turn)
            slots = self._pod.slots
            order = [slots[(turn + step) % len(slots)] for step in range(len(slots))]
            return await _first(lambda slot: slot.query(Locate(query), Location, ATTEMPT_SECONDS), order)

        location = await self._patiently(attempt)
        if location.part is not None:
            location.part.source.pod = self._pod.name
        return location

    async def gather(self, query: Query, location: Location) -> list[Part]:
        """The answers of all the partitions that matter."""
        parts = []
        others: Iterable[int] = range(location.partitions)
        if location.home is not None:
            parts.append(location.part or await self._read(query, location, location.home))
            if location.only_home or (location.single and parts[0].rows):
                return parts
            # Another partitioner, or a processor that stores under other keys, may have put it anywhere.
            others = [partition for partition in others if partition != location.home]
        turnstile = asyncio.Semaphore(PARALLEL_READS)
        failures: list[Refused] = []

        async def read(partition: int) -> None:
            async with turnstile:
                if failures and not location.single:
                    return
                try:
                    parts.append(await self._read(query, location, partition, patient=not failures))
                except Refused as refused:
                    failures.append(refused)

        await asyncio.gather(*map(read, others))
        if failures and not (location.single and any(part.rows for part in parts)):
            raise failures[0]
        return parts

    async def read_here(self, read: Read) -> Part:
        if read.application_id != self._pod.identity.application_id:
            raise unavailable(f"The pod at {self._pod.identity.endpoint} now runs another app.")
        likeliest_first = sorted(self._pod.slots, key=lambda slot: not _holds(slot, read.task))
        try:
            async with asyncio.timeout(ATTEMPT_SECONDS), self._scanning if read.query.key is None else nullcontext():
                part = await _first(lambda slot: slot.query(read, Part, ATTEMPT_SECONDS / 2), likeliest_first)
        except TimeoutError:
            raise unavailable(f"{self._pod.name} is too busy to answer now.") from None
        part.source.pod = self._pod.name
        return part

    async def _read(self, query: Query, location: Location, partition: int, *, patient: bool = True) -> Part:
        task = f"{location.subtopology}_{partition}"
        read = Read(query, partition, self._pod.identity.application_id or "", task)
        fallback = msgspec.structs.replace(read, allow_stale=query.stale)

        async def attempt() -> Part:
            if location.subtopology is None:
                return await self.read_here(fallback)
            placement = self._pod.placement().get(task, Placement())
            # A standby is asked as an active copy too: it is the first to know that it has been promoted.
            choices = [(placement.active, read)] if placement.active is not None else []
            choices += [(standby, fallback) for standby in placement.standbys]
            if query.stale and placement.active is not None:
                choices.append((placement.active, fallback))  # it may be up, and only without its lease
            if not choices:
                message = f"Partition {partition} of {query.store} has no owner now"
                raise unavailable(f"{message}, or its owner is an Application that was given no listen=.")
            return await _first(lambda choice: self._read_at(*choice), choices)

        return await (self._patiently(attempt) if patient else attempt())

    async def _read_at(self, endpoint: str, read: Read) -> Part:
        if endpoint == self._pod.identity.endpoint:
            return await self.read_here(read)
        path = RAW_PEER_PATH if read.query.raw_keys or read.query.raw_values else PEER_PATH
        body = await self._peers.request(endpoint, path, msgspec.msgpack.encode(read), timeout=ATTEMPT_SECONDS)
        try:
            return msgspec.msgpack.decode(body, type=Part)
        except MALFORMED:
            raise unavailable(f"What answers at {endpoint} is not a pod of this app.") from None

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline = time.monotonic() + PATIENCE_SECONDS
        pause = 0.01
        while True:
            try:
                return await attempt()
            except Refused as refused:
                if not refused.retryable or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(pause)
            await self._pod.refresh()
            pause = min(2 * pause, 0.2)


def _holds(worker: WorkerHandle, task: str) -> bool:
    return any(each.id == task for each in worker.report.status.tasks)


async def _first(ask: Callable[[C], Awaitable[T]], candidates: Iterable[C]) -> T:
    """The first answer. If all are unavailable, the first of their excuses."""
    excuse = None
    for candidate in candidates:
        try:
            return await ask(candidate)
        except Refused as refused:
            if not refused.retryable:
                raise
            excuse = excuse or refused
    raise excuse or unavailable("The pod has no workers: see /status.")
