import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tailrace.server.protocol.refusals import Refused
from tailrace.server.supervisor.http.access import Access
from tailrace.server.supervisor.http.peers import Peers


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"detail": "Not Found"}, "is not Tailrace's server. If it is a service with an Application in it, give"),
        ({"reason": "UnknownRoute", "message": ""}, "runs an earlier release"),
        ({"reason": "UnknownStore", "message": ""}, "does not hold this store"),
    ],
)
def test_a_peers_404_is_explained_and_never_says_that_a_key_is_absent(body, cause):
    async def not_found(_):
        return web.json_response(body, status=404)

    async def scenario():
        application, peers = web.Application(), Peers(Access(None))
        application.router.add_post("/peer/read", not_found)
        async with TestServer(application) as server:
            with pytest.raises(Refused, match=cause) as raised:
                await peers.request(f"{server.host}:{server.port}", "/peer/read", b"", timeout=60)
        await peers.close()
        assert raised.value.retryable

    asyncio.run(scenario())
