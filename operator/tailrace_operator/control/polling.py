"""Reads `/status` from an app's pods, apart from the work queue, so that a pod that hangs delays no pass."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import aiohttp

from tailrace.spec import status
from tailrace_operator import names
from tailrace_operator.plan.load import Sample
from tailrace_operator.plan.pods import Pod

TIME_LIMIT = 4.0
SIZE_LIMIT = 8 * 1024 * 1024

log = logging.getLogger(__name__)


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=TIME_LIMIT),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )


async def fetch_status(session: aiohttp.ClientSession, host: str, port: int = names.PORT) -> status.PodStatus | None:
    """None unless a valid document arrives within the limits. A pod runs user code, so it is trusted with nothing."""
    url = f"http://[{host}]:{port}/status" if ":" in host else f"http://{host}:{port}/status"
    try:
        async with session.get(url, allow_redirects=False, headers={"Accept-Encoding": "identity"}) as response:
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > SIZE_LIMIT:
                    return None
            return status.decode(bytes(body)) if response.status == 200 else None
    except (aiohttp.ClientError, TimeoutError, ValueError, RecursionError) as error:
        log.debug("No status from %s: %r", url, error)
        return None


class Poller:
    """One app's latest reports, and its load since it was last disturbed."""

    def __init__(self, session: aiohttp.ClientSession, on_round: Callable[[], None]) -> None:
        self.reports: dict[str, status.PodStatus] = {}
        self.samples: deque[Sample] = deque()
        self.has_polled = False
        self._session = session
        self._on_round = on_round
        self._round: asyncio.Task[None] | None = None
        self._asked: list[tuple[str, str | None, bool]] = []
        self._ended = 0.0

    def poll(self, pods: Sequence[Pod], *, interval: float, window: float) -> None:
        """Starts a round if a pod has changed, or the last is `interval` seconds old. Samples last for `window`."""
        asked = [(pod.uid, pod.address, replace(pod, report=None).ready) for pod in pods]
        is_due = asked != self._asked or time.monotonic() - self._ended >= interval
        if all(pod.address is None for pod in pods):
            self.reports, self.has_polled = {}, True
        elif is_due and (self._round is None or self._round.done()):
            self._asked = asked
            self._round = asyncio.create_task(self._run(pods, window))

    def close(self) -> None:
        if self._round is not None:
            self._round.cancel()

    async def _run(self, pods: Sequence[Pod], window: float) -> None:
        async def read(pod: Pod) -> Pod:
            report = None if pod.address is None else await fetch_status(self._session, pod.address)
            is_another = report is not None and report.pod not in (None, pod.name)  # addresses are reused
            return replace(pod, report=None if is_another else report)

        pods = await asyncio.gather(*map(read, pods))
        self.reports = {pod.uid: pod.report for pod in pods if pod.report is not None}
        self.has_polled, self._ended = True, time.monotonic()
        if (sample := Sample.take(pods, datetime.now(UTC))) is None:
            self.samples.clear()
        else:
            self.samples.append(sample)
            while len(self.samples) > 1 and (sample.time - self.samples[1].time).total_seconds() >= window:
                self.samples.popleft()
        self._on_round()
