"""Picks the one replica that acts.

No two clocks are compared. A candidate takes a Lease that it has seen unchanged for its duration, and the holder
stops sooner than that after the start of its last renewal.
"""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime

from tailrace.errors import TailraceError
from tailrace_operator.control.api import Api, ApiError
from tailrace_operator.names import Kind, Object

log = logging.getLogger(__name__)


class LeaseLostError(TailraceError):
    """Another replica may be acting by now."""


class Lease:
    def __init__(self, api: Api, namespace: str, name: str, identity: str, seconds: int) -> None:
        self.is_reachable = False
        self._api = api
        self._metadata = {"namespace": namespace, "name": name}
        self._identity = identity
        self._seconds = seconds
        self._period = seconds / 7.5
        self._renewed_at = 0.0
        self._last_seen: tuple[str, float] = ("", 0.0)

    async def acquire(self) -> None:
        while not await self._try():
            await asyncio.sleep(self._period)
        log.info("%s leads", self._identity)

    async def keep(self) -> None:
        """Until cancelled. Raises LeaseLostError."""
        while True:
            try:
                async with asyncio.timeout(self._renewed_at + self._seconds * 2 / 3 - time.monotonic()):
                    await asyncio.sleep(self._period)
                    with contextlib.suppress(TimeoutError):  # one lost request must leave time for another
                        await asyncio.wait_for(self._try(), self._seconds / 3)
            except TimeoutError:
                raise LeaseLostError("The Lease could not be renewed in time, so this replica stops.") from None

    async def release(self) -> None:
        """Spares the next leader the wait."""
        with contextlib.suppress(ApiError):
            lease = await self._read()
            if lease is not None and lease["spec"].get("holderIdentity") == self._identity:
                await self._api.replace({**lease, "spec": {**lease["spec"], "holderIdentity": ""}})

    async def _read(self) -> Object | None:
        return await self._api.get(Kind.LEASE, self._metadata["namespace"], self._metadata["name"])

    async def _try(self) -> bool:
        started = time.monotonic()
        try:
            lease = await self._read()
            self.is_reachable = True
            if lease is None:
                await self._api.create({**Kind.LEASE.header(), "metadata": self._metadata, "spec": self._claim({})})
            elif self._is_free(lease):
                await self._api.replace({**lease, "spec": self._claim(lease["spec"])})
            else:
                return False
        except ApiError as error:
            if error.code != 409:  # which is only another candidate being quicker
                self.is_reachable = False
                log.warning("The Lease is out of reach: %s", error)
            return False
        self._renewed_at = started
        return True

    def _is_free(self, lease: Object) -> bool:
        spec, version = lease["spec"], lease["metadata"]["resourceVersion"]
        if version != self._last_seen[0]:
            self._last_seen = version, time.monotonic()
        has_expired: bool = time.monotonic() - self._last_seen[1] > spec.get("leaseDurationSeconds", self._seconds)
        return has_expired or spec.get("holderIdentity") in (None, "", self._identity)

    def _claim(self, spec: Object) -> Object:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = {**spec, "holderIdentity": self._identity, "leaseDurationSeconds": self._seconds, "renewTime": now}
        if spec.get("holderIdentity") != self._identity:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        return claim
