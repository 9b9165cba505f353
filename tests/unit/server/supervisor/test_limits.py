import asyncio
import socket
from contextlib import ExitStack

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from tailrace.server.protocol.queries import Location
from tailrace.server.supervisor.host import QueryCounts
from tailrace.server.supervisor.http import deliveries
from tailrace.server.supervisor.http.query_handlers import MOST_SCANS, QueryHandlers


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
        application.router.add_get("/{store}", QueryHandlers(router, QueryCounts()).keys)
        async with TestClient(TestServer(application)) as client:
            scans = [asyncio.ensure_future(client.get("/s")) for _ in range(MOST_SCANS + 1)]
            refused = await next(asyncio.as_completed(scans))
            assert (refused.status, (await refused.json())["retryable"]) == (429, True)
            assert (await client.get("/s?key=k")).status == 200
            router.release.set()
            assert [each.status for each in await asyncio.gather(*scans)].count(200) == MOST_SCANS
            assert (await client.get("/s")).status == 200

    asyncio.run(scenario())


def test_clients_that_never_read_lose_their_connections_oldest_first_and_one_that_reads_is_answered(monkeypatch):
    page, served = b"x" * (1 << 20), []
    monkeypatch.setattr(deliveries, "MOST_UNTAKEN_BYTES", 4 << 20)

    async def answer(request):
        deliveries.limit_kernel_buffers(request.transport.get_extra_info("socket"))
        served.append((request.transport, web.Response(body=page)))
        return served[-1][1]

    async def scenario(connections):
        application = web.Application(middlewares=[deliveries.delivering()])
        application.router.add_get("/", answer)
        async with TestClient(TestServer(application)) as client:
            for _ in range(8):
                idle = connections.enter_context(socket.socket())
                idle.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                idle.connect((client.host, client.port))
                idle.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
                idle.setblocking(False)
                await asyncio.get_running_loop().sock_recv(idle, 1)
            assert [transport.is_closing() for transport, _ in served] == [True] * 5 + [False] * 3
            assert await (await client.get("/")).read() == page
            assert served[-1][1].body is None  # or its connection would keep it
            connections.close()

    with ExitStack() as connections:
        asyncio.run(scenario(connections))
