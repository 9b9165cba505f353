import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tailrace.server.queries.allowance import SHARE, Allowance
from tailrace.server.queries.handlers import MOST_SCANS, QueryHandlers
from tailrace.server.queries.model import Location


def test_endless_queries_get_their_share_of_a_worker_and_no_more():
    allowance, now = Allowance(), 100.0
    for _ in range(1000):
        now += 0.01
        now += allowance.rest_after(0.01, now)
    assert 10 / (now - 100) == pytest.approx(SHARE, rel=0.01)


def test_a_modest_rate_never_waits():
    allowance = Allowance()
    assert {allowance.rest_after(0.0002, 100 + number / 500) for number in range(1000)} == {0}


class StuckOnScans:
    def __init__(self):
        self.release = asyncio.Event()

    async def locate(self, query):
        if query.key is None:
            await self.release.wait()
        return Location(subtopology=0, partitions=1, single=False)

    async def gather(self, query, location):
        return []


def test_one_scan_too_many_is_told_to_retry_while_lookups_go_on():
    async def scenario():
        router, application = StuckOnScans(), web.Application()
        application.router.add_get("/{store}", QueryHandlers(router).keys)
        async with TestClient(TestServer(application)) as client:
            scans = [asyncio.ensure_future(client.get("/s")) for _ in range(MOST_SCANS + 1)]
            refused = await next(asyncio.as_completed(scans))
            assert (refused.status, (await refused.json())["retryable"]) == (429, True)
            assert (await client.get("/s?key=k")).status == 200
            router.release.set()
            assert [each.status for each in await asyncio.gather(*scans)].count(200) == MOST_SCANS
            assert (await client.get("/s")).status == 200

    asyncio.run(scenario())
